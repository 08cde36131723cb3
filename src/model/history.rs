//! Entries in the event log, and requests and pauses as the history has them.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;
use strum::Display;

use super::chore::Chore;
use super::claim::Claim;
use super::device::Device;
use super::ids::{ClaimId, Class, DeviceId};
use super::request::{Need, Priority, Wait};
use super::time::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[strum(serialize_all = "snake_case")]
pub enum EventKind {
    Claimed,
    Renewed,
    Ended,
    Refused,
    Queued,
    GaveUp,
    Booted,
    Stopped,
    StopFailed,
    Erased,
    Made,
    Deleted,
    Disabled,
    Enabled,
    Paused,
    Resumed,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub kind: EventKind,
    pub claim: Option<ClaimId>,
    pub device: Option<DeviceId>,
    pub class: Option<Class>,
    pub detail: Value,
}

impl EventKind {
    pub fn of_claim(self, claim: &Claim, detail: Value) -> Event {
        Event { claim: Some(claim.id.clone()), ..self.at(&claim.class, &claim.device, detail) }
    }

    pub fn of_chore(self, chore: &Chore, detail: Value) -> Event {
        Event { claim: chore.claim.clone(), ..self.at(&chore.class, &chore.device, detail) }
    }

    pub fn of_device(self, device: &Device, detail: Value) -> Event {
        self.at(&device.class, &device.id, detail)
    }

    /// An event about a request that has no device. It is filed under the class of `need`.
    pub fn of_need(self, need: Option<&Need>, detail: Value) -> Event {
        self.of_class(need.map(|need| &need.class), detail)
    }

    pub fn of_class(self, class: Option<&Class>, detail: Value) -> Event {
        Event { kind: self, claim: None, device: None, class: class.cloned(), detail }
    }

    fn at(self, class: &Class, device: &DeviceId, detail: Value) -> Event {
        Event { kind: self, claim: None, device: Some(device.clone()), class: Some(class.clone()), detail }
    }
}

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
