//! The last hour of one device, as a row of cells.

use std::hash::{DefaultHasher, Hash, Hasher};

use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};

use super::news::{SPAN, Update};
use crate::model::{DeviceId, Label, Timestamp};

pub fn axis(cells: usize) -> String {
    let half = cells / 2;
    format!("{:half$}{:rest$}now", "-1h", "-30m", rest = (cells - half).saturating_sub(3))
}

/// A claim shows in every cell that it touched, however short it was.
pub fn of(device: &DeviceId, snapshot: &Update, cells: usize) -> Line<'static> {
    let cell_of = |time: Timestamp| {
        let back = snapshot.now.since(time).div_duration_f64(SPAN) * cells as f64;
        cells.saturating_sub(1 + back as usize)
    };
    let mut row = vec!["·".dim(); cells];
    for claim in snapshot.history.claims.iter().rev().filter(|claim| claim.udid == *device) {
        let mark = Span::from(if claim.ended_at.is_some() { "▄" } else { "▇" }).fg(colour(&claim.label));
        let touched = cell_of(claim.created_at)..=cell_of(claim.ended_at.unwrap_or(snapshot.now));
        row.get_mut(touched).unwrap_or_default().fill(mark);
    }
    row.into()
}

/// A holder has the same colour everywhere.
pub fn colour(label: &Label) -> Color {
    const COLOURS: [Color; 5] = [Color::Cyan, Color::Magenta, Color::Green, Color::Yellow, Color::Blue];
    let mut hasher = DefaultHasher::new();
    label.hash(&mut hasher);
    COLOURS[hasher.finish() as usize % COLOURS.len()]
}
