//! The layout: the held devices by class, the queue, the other devices, and a footer.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Cell, Paragraph, Row, Table, Wrap};

use super::{SPAN, Update};
use crate::broker::{ClaimView, ClassView, DeviceView, WaiterView};
use crate::cli::list::{class_summary, is_persons_and_off};
use crate::cli::output::{Cut, cell};
use crate::config::DeviceOrigin;
use crate::model::{DeviceId, Keep, Label, Priority, State, Timestamp, brief, listed, printable, shorten};

/// After this long a warning that was not repeated goes, and a snapshot counts as old.
const FRESH: Duration = Duration::from_secs(5);
const TIME_WIDTH: u16 = 11;

#[derive(Default)]
pub struct Screen {
    snapshot: Option<Update>,
    warning: Option<(String, Instant)>,
    first_row: usize,
}

impl Screen {
    pub fn is_blank(&self) -> bool {
        self.snapshot.is_none()
    }

    pub fn update(&mut self, snapshot: Update) {
        self.snapshot = Some(snapshot);
    }

    pub fn warn(&mut self, text: String) {
        self.warning = Some((text, Instant::now()));
    }

    pub fn scroll(&mut self, rows: isize) {
        self.first_row = self.first_row.saturating_add_signed(rows);
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        let area = frame.area();
        let Some(snapshot) = &self.snapshot else {
            return frame.render_widget("Looking for devices… q quits", area);
        };
        let grid = Grid::fitting(area.width);
        let (mut rows, mut queue) = (grid.held_devices(snapshot), grid.queue(&snapshot.overview.waiters));
        let warning = self.warning.as_ref().filter(|(_, at)| at.elapsed() < FRESH);
        // The queue follows the held devices, unless so many are held that it would be out of sight.
        let queue_limit = usize::from(area.height) / 3;
        if rows.len() + queue.len().min(queue_limit) + 2 <= usize::from(area.height) {
            rows.append(&mut queue);
        }
        rows.extend(grid.other_devices(snapshot));
        if rows.is_empty() {
            rows.push(heading("No devices.", "`simbroker doctor` says what is missing.".to_owned()));
        }
        let queue_height = queue.len().min(queue_limit) as u16;
        let heights =
            [Fill(1), Length(queue_height), Length(if warning.is_some() { 2 } else { 0 }), Length(1)];
        let [top, middle, notice, bottom] = Layout::vertical(heights).areas(area);

        let room = usize::from(top.height.saturating_sub(1));
        self.first_row = self.first_row.min(rows.len().saturating_sub(room));
        let below = rows.len().saturating_sub(self.first_row + room);
        let header = Row::new(["DEVICE", "HOLDER", "HELD", &axis(grid.timeline.into())].map(String::from));
        frame.render_widget(grid.table(rows.into_iter().skip(self.first_row)).header(header.dim()), top);
        frame.render_widget(grid.table(queue), middle);
        if let Some((text, _)) = warning {
            frame.render_widget(Paragraph::new(printable(text)).yellow().wrap(Wrap { trim: true }), notice);
        }
        draw_footer(frame, bottom, below, snapshot.taken.elapsed());
    }
}

fn draw_footer(frame: &mut Frame, area: Rect, rows_below: usize, age: Duration) {
    let mut left = Line::from("q quits".dim());
    if rows_below > 0 {
        left.push_span(format!("  ↓ {rows_below} more"));
    }
    if age > FRESH {
        left.push_span(format!("  as of {} ago", brief(age)).yellow());
    }
    frame.render_widget(Line::from("● running  ▇ held  ▄ held earlier").dim().right_aligned(), area);
    frame.render_widget(left, area);
}

/// The widths of the columns, which the devices and the queue share.
struct Grid {
    name: u16,
    holder: u16,
    timeline: u16,
}

impl Grid {
    fn fitting(width: u16) -> Self {
        let timeline = match width {
            0..72 => 15,
            72..130 => 30,
            _ => 60,
        };
        let rest = width.saturating_sub(timeline + TIME_WIDTH + 3);
        let name = (rest - rest * 9 / 20).min(40);
        Self { name, holder: (rest - name).min(60), timeline }
    }

    fn table<'a>(&self, rows: impl IntoIterator<Item = Row<'a>>) -> Table<'a> {
        Table::new(rows, [self.name, self.holder, TIME_WIDTH, self.timeline])
    }

    fn held_devices(&self, snapshot: &Update) -> Vec<Row<'static>> {
        let mut rows = Vec::new();
        for summary in snapshot.overview.classes.iter().filter(|summary| summary.held > 0) {
            rows.push(class_heading(summary));
            let claims = snapshot.overview.claims.iter().filter(|claim| claim.class == summary.class);
            rows.extend(claims.map(|claim| self.held(claim, snapshot)));
        }
        rows
    }

    fn other_devices(&self, snapshot: &Update) -> Vec<Row<'static>> {
        let Update { overview, history, .. } = snapshot;
        let was_used = |id: &DeviceId| history.claims.iter().any(|claim| claim.udid == *id);
        let mut rows = Vec::new();
        for summary @ ClassView { class, held, can_make, .. } in &overview.classes {
            let devices = overview.devices.iter().filter(|device| device.class == *class);
            let mut unheld: Vec<_> = devices.filter(|device| device.claim_id.is_none()).collect();
            unheld.retain(|device| {
                device.in_pool || device.disabled.is_some() || is_running(device) || was_used(&device.id)
            });
            unheld.sort_by_key(|device| (!is_running(device), !was_used(&device.id)));
            if unheld.is_empty() && (*held > 0 || !can_make) {
                continue;
            }
            rows.push(if *held == 0 {
                class_heading(summary)
            } else {
                heading(class.as_str(), "not held".to_owned())
            });
            // Lent devices are the person's too, and those that nobody has used have nothing to show.
            let is_unused = |device: &DeviceView| {
                device.origin == DeviceOrigin::Lent
                    && device.state == State::Shutdown
                    && device.disabled.is_none()
                    && device.housekeeping.is_none()
                    && !was_used(&device.id)
            };
            let (folded, shown): (Vec<_>, Vec<_>) =
                unheld.into_iter().partition(|device| is_persons_and_off(device) || is_unused(device));
            rows.extend(shown.into_iter().map(|device| self.unheld(device, snapshot)));
            match folded[..] {
                [] => {}
                [device] => rows.push(self.unheld(device, snapshot)),
                _ => {
                    let names = listed(folded.iter().map(|device| &device.name));
                    let line = printable(&format!("○ {} shut down: {names}", folded.len()));
                    rows.push(Row::new([Cell::new(line).column_span(4)]).dim());
                }
            }
        }
        rows
    }

    fn held(&self, claim: &ClaimView, snapshot: &Update) -> Row<'static> {
        // A claim may outlive its device.
        let device = snapshot.overview.devices.iter().find(|device| device.id == claim.udid);
        let name = device
            .map_or_else(|| printable(&claim.device).into(), |device| name(device, snapshot, self.name));
        let seconds = |span: Duration| brief(Duration::from_secs(span.as_secs()));
        let time = match claim.idle {
            _ if claim.kept_by.is_some() => "kept".yellow(),
            _ if claim.overdue && claim.expires => "overdue".red(),
            Some(idle) => format!("idle {}", seconds(idle)).yellow(),
            None => seconds(claim.held).into(),
        };
        let timeline = of(&claim.udid, snapshot, self.timeline.into());
        let keeper = claim.kept_by.as_ref().map(|it| format!("{} (pid {}) for ", it.program, it.pid));
        let holder = self.holder(&(keeper.unwrap_or_default() + &claim.origin), &claim.label);
        Row::new([name, holder, time.into(), timeline])
    }

    fn unheld(&self, device: &DeviceView, snapshot: &Update) -> Row<'static> {
        let status = match &device.housekeeping {
            Some(task) => task.in_words().to_owned(),
            None if device.disabled.is_some() => "disabled".to_owned(),
            None if device.started_outside => "started outside".to_owned(),
            None if !device.in_pool => "not in the pool".to_owned(),
            None => "-".to_owned(),
        };
        let timeline = of(&device.id, snapshot, self.timeline.into());
        Row::new([name(device, snapshot, self.name), status.dim().into(), Line::default(), timeline])
    }

    fn queue(&self, waiters: &[WaiterView]) -> Vec<Row<'static>> {
        if waiters.is_empty() {
            return Vec::new();
        }
        let row = |waiter: &WaiterView| {
            let needs = printable(&format!("{} {}", waiter.position, waiter.needs.join(" + ")));
            let mut waiting = format!("waiting {}", brief(Duration::from_secs(waiter.waited.as_secs())));
            if waiter.priority != Priority::Normal {
                waiting += &format!(", {} priority", waiter.priority);
            }
            Row::new([
                needs.into(),
                self.holder(&waiter.origin, &waiter.label),
                Line::default(),
                waiting.into(),
            ])
        };
        let heading = heading("queue", format!("{} waiting", waiters.len()));
        std::iter::once(heading).chain(waiters.iter().map(row)).collect()
    }

    fn holder(&self, origin: &str, label: &Label) -> Line<'static> {
        Cut::Origin.shorten(&printable(origin), self.holder.into()).fg(colour(label)).into()
    }
}

fn class_heading(summary: &ClassView) -> Row<'static> {
    heading(summary.class.as_str(), printable(&class_summary(summary)))
}

fn heading(title: &str, summary: String) -> Row<'static> {
    let line = Line::from_iter([printable(title).bold(), Span::from("  "), summary.into()]);
    Row::new([Cell::new(line).column_span(4)])
}

/// With its version, where several runtimes have a device of that name.
fn name(device: &DeviceView, snapshot: &Update, width: u16) -> Line<'static> {
    let lamp = if is_running(device) { "● ".green() } else { "○ ".dim() };
    let has_namesake =
        snapshot.overview.devices.iter().any(|other| other.name == device.name && other.id != device.id);
    let version = cell(device.version.filter(|_| has_namesake).map(|version| format!(" {version}")));
    // Models differ at the end of their names.
    let room = usize::from(width).saturating_sub(lamp.width() + version.len());
    Line::from_iter([lamp, shorten(&printable(&device.name), room, Keep::End).into(), version.dim()])
}

fn is_running(device: &DeviceView) -> bool {
    matches!(device.state, State::Booted | State::Booting)
}

fn axis(cells: usize) -> String {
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
fn colour(label: &Label) -> Color {
    const COLOURS: [Color; 5] = [Color::Cyan, Color::Magenta, Color::Green, Color::Yellow, Color::Blue];
    let mut hasher = DefaultHasher::new();
    label.hash(&mut hasher);
    COLOURS[hasher.finish() as usize % COLOURS.len()]
}
