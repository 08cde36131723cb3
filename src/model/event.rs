//! Entries in the event log.

use serde_json::Value;
use strum::Display;

use super::chore::Chore;
use super::claim::Claim;
use super::device::Device;
use super::ids::{ClaimId, Class, DeviceId};
use super::need::Need;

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
