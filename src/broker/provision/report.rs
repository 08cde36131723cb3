//! What `provision` did, or in a dry run would do.

use std::fmt;

use serde::Serialize;

use crate::model::{DeviceId, ListedDevice};

#[derive(Default, Serialize)]
pub struct Provisioned {
    pub created: Vec<Simulator>,
    pub existing: Vec<Simulator>,
    pub deleted: Vec<Simulator>,
    /// Those that `--prune` would have deleted, if they had not been in use.
    pub kept: Vec<Kept>,
}

#[derive(Serialize)]
pub struct Simulator {
    pub name: String,
    /// None in a dry run, for one that would be made.
    pub udid: Option<DeviceId>,
    pub runtime: String,
}

#[derive(Serialize)]
pub struct Kept {
    #[serde(flatten)]
    pub simulator: Simulator,
    pub reason: InUse,
}

#[derive(Clone, Copy, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum InUse {
    Held,
    Running,
    /// It has a chore, such as a stop, that is not over.
    Busy,
}

impl Provisioned {
    pub(super) fn note_pruned(&mut self, device: &ListedDevice, in_use: Option<InUse>) {
        let simulator = Simulator::of(device);
        match in_use {
            Some(reason) => self.kept.push(Kept { simulator, reason }),
            None => self.deleted.push(simulator),
        }
    }
}

impl Simulator {
    pub fn of(device: &ListedDevice) -> Self {
        let runtime = device.os.map(|os| os.at(device.version)).unwrap_or_default();
        Self { name: device.name.clone(), udid: Some(device.id.clone()), runtime }
    }
}

impl fmt::Display for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name, self.runtime)
    }
}
