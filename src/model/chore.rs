//! Slow work on a device, recorded before it starts so that any process can finish it.

use std::time::Duration;

use strum::{Display, EnumString};

use super::{Awake, ChoreToken, ClaimId, Class, DeviceId, Port, Process};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum ChoreKind {
    Boot,
    Erase,
    /// Stop the device, if it turns out to be running and ours.
    Stop,
    /// End the command of a revoked `simbroker run`.
    Evict,
}

impl ChoreKind {
    /// How long the device gets to do it.
    pub const fn limit(self) -> Duration {
        match self {
            // A first boot can spend over four minutes migrating data, and an emulator erases by booting.
            Self::Boot | Self::Erase => Duration::from_mins(10),
            // An emulator takes up to 20 s to save its snapshot.
            Self::Stop => Duration::from_secs(30),
            Self::Evict => Duration::from_secs(5),
        }
    }

    /// How long a worker gets before another may take over: the limit, and time to look before and after.
    pub fn allowance(self) -> Duration {
        self.limit() + Duration::from_secs(30)
    }
}

/// While a device has a chore, nobody is granted it. A device's chores are done in order.
#[derive(Clone, Debug)]
pub struct Chore {
    pub token: ChoreToken,
    pub device: DeviceId,
    pub class: Class,
    pub task: ChoreKind,
    /// The claim that gave rise to it, for the history.
    pub claim: Option<ClaimId>,
    pub worker: Option<Process>,
    /// A program that can still act on the device. It must be gone before the chore is done.
    pub tool: Option<Process>,
    /// Kept for an emulator that is about to start.
    pub port: Option<Port>,
    /// From then on, anybody may take it.
    pub due: Awake,
}

impl Chore {
    /// A chore for whoever comes first.
    pub fn owed(task: ChoreKind, class: &Class, device: &DeviceId, now: Awake) -> Self {
        Self {
            token: ChoreToken::random(),
            device: device.clone(),
            class: class.clone(),
            task,
            claim: None,
            worker: None,
            tool: None,
            port: None,
            due: now,
        }
    }

    pub fn is_due(&self, now: Awake) -> bool {
        // A time further ahead than any that is ever set comes from before a reboot.
        self.due <= now || self.due > now + self.task.allowance()
    }

    /// Its tool outlived a worker's attempt to kill it, so waiting a moment won't free the device.
    pub fn is_stalled(&self, now: Awake) -> bool {
        self.worker.is_none() && !self.is_due(now)
    }
}
