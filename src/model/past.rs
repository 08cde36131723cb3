//! Requests and pauses as the history has them.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use super::ids::{Class, DeviceId};
use super::need::Need;
use super::request::{Priority, Wait};
use super::time::Timestamp;

pub struct PastRequest {
    /// Most requests have the same needs, and share them.
    pub needs: Rc<[Need]>,
    /// False for a claim whose request is not on record. It stands as a plain request for its class.
    pub has_known_needs: bool,
    pub priority: Priority,
    pub passed_others: bool,
    pub limit: Wait,
    pub arrived: Timestamp,
    /// When it was granted or gave up. For one that is still waiting, this is now.
    pub left_queue: Timestamp,
    /// One for each need, or none if it was not granted.
    pub holds: Vec<PastHold>,
}

pub struct PastHold {
    pub device: DeviceId,
    pub length: Duration,
    pub is_live: bool,
}

pub struct PastPause {
    /// `None` is the whole machine.
    pub class: Option<Class>,
    pub during: Range<Timestamp>,
}

impl PastRequest {
    pub fn was_granted(&self) -> bool {
        !self.holds.is_empty()
    }

    pub fn asks_for(&self, class: &Class) -> bool {
        self.needs.iter().any(|need| need.class == *class)
    }

    /// When it stopped holding, or waiting for, the device of one of its needs.
    pub fn end_of(&self, need: usize) -> Timestamp {
        self.left_queue + self.holds.get(need).map_or(Duration::ZERO, |hold| hold.length)
    }
}
