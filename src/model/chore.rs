//! Slow work on a device, recorded before it starts so that any process can finish it.

use std::time::Duration;

use strum::{Display, EnumString};

use super::claim::Claim;
use super::device::Port;
use super::ids::{ChoreToken, ClaimId, Class, DeviceId};
use super::process::{Job, Process};
use super::record::{Blueprint, Creator, DeviceModel};
use super::time::Awake;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, serde::Serialize)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum ChoreKind {
    Boot,
    Erase,
    /// Stop the device, if it turns out to be running and ours.
    Stop,
    /// End what is left of a job whose claim has ended.
    Evict,
    Make,
    /// Delete the device, unless it turns out to be running for somebody else.
    Delete,
}

impl ChoreKind {
    /// What a person is told of a device that has such a chore.
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Boot => "booting",
            Self::Erase => "being erased",
            Self::Stop => "stopping",
            Self::Evict => "its last job is being ended",
            Self::Make => "being made",
            Self::Delete => "being deleted",
        }
    }

    /// How long the device gets to do it.
    pub const fn limit(self) -> Duration {
        match self {
            // A first boot can spend over four minutes migrating data, and an emulator erases by booting.
            Self::Boot | Self::Erase => Duration::from_mins(10),
            // An emulator takes up to 20 s to save its snapshot.
            Self::Stop => Duration::from_secs(30),
            Self::Evict => Duration::from_secs(5),
            Self::Make => Duration::from_mins(2),
            // A used simulator has gigabytes of small files.
            Self::Delete => Duration::from_mins(10),
        }
    }

    /// How long a worker gets before another may take over: the limit, and time to look before and after.
    pub fn allowance(self) -> Duration {
        self.limit() + Duration::from_secs(30)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChoreState {
    /// Nobody is doing it, and anybody may.
    Owed,
    /// It is owed again when the worker dies, or at `until`.
    Underway { worker: Process, until: Awake },
    /// It can't be finished yet, as when a program would not die. It is owed again at `until`.
    Stalled { until: Awake },
}

/// While a device has a chore, nobody is granted it. A device's chores are done in order.
#[derive(Clone, Debug)]
pub struct Chore {
    pub token: ChoreToken,
    pub device: DeviceId,
    pub class: Class,
    pub kind: ChoreKind,
    pub state: ChoreState,
    /// The claim that gave rise to it, for the history.
    pub claim: Option<ClaimId>,
    /// A program that can still act on the device. It must be gone before the chore is done.
    pub tool: Option<Process>,
    /// The job that an eviction ends.
    pub job: Option<Job>,
    /// Kept for an emulator that is about to start.
    pub port: Option<Port>,
    pub blueprint: Option<Box<Blueprint>>,
}

impl Chore {
    pub fn owed(kind: ChoreKind, class: &Class, device: &DeviceId) -> Self {
        Self {
            token: ChoreToken::random(),
            device: device.clone(),
            class: class.clone(),
            kind,
            state: ChoreState::Owed,
            claim: None,
            tool: None,
            job: None,
            port: None,
            blueprint: None,
        }
    }

    pub fn making(class: &Class, name: &DeviceId, model: DeviceModel, creator: Creator) -> Self {
        let blueprint = Blueprint { model, creator, was_looked_for: false };
        Self { blueprint: Some(Box::new(blueprint)), ..Self::owed(ChoreKind::Make, class, name) }
    }

    pub fn for_claim(kind: ChoreKind, claim: &Claim) -> Self {
        Self { claim: Some(claim.id.clone()), ..Self::owed(kind, &claim.class, &claim.device) }
    }

    /// Ending a job that may still be driving the claim's device.
    pub fn eviction(claim: &Claim, job: Job) -> Self {
        Self { job: Some(job), tool: Some(job.command), ..Self::for_claim(ChoreKind::Evict, claim) }
    }

    pub fn worker(&self) -> Option<Process> {
        match self.state {
            ChoreState::Underway { worker, .. } => Some(worker),
            ChoreState::Owed | ChoreState::Stalled { .. } => None,
        }
    }

    pub fn is_stalled(&self) -> bool {
        matches!(self.state, ChoreState::Stalled { .. })
    }

    /// Whether it is owed, and no earlier one of `all` the chores is on its device.
    pub fn can_start(&self, all: &[Self]) -> bool {
        let first = all.iter().find(|other| other.device == self.device);
        self.state == ChoreState::Owed && first.is_some_and(|first| first.token == self.token)
    }
}
