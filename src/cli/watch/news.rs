//! What the threads of the live view tell the one that draws.

use std::time::{Duration, Instant};

use ratatui::crossterm::event::KeyEvent;

use crate::broker::{History, Overview};
use crate::error::Error;
use crate::model::Timestamp;

/// How far back a snapshot's history goes.
pub const SPAN: Duration = Duration::from_hours(1);

pub enum News {
    Key(KeyEvent),
    Snapshot(Box<Update>),
    Warning(String),
    Failure(Error),
}

pub struct Update {
    pub overview: Overview,
    pub history: History,
    pub now: Timestamp,
    pub taken: Instant,
}
