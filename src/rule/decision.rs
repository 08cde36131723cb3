//! What the rule can say about a request.

use std::fmt;

use super::capacity::Shortage;
use super::deadlock::Deadlock;
use super::order::Withheld;
use super::snapshot::Snapshot;
use crate::model::{Awake, Chore, Claim, ClaimId, Device, DeviceId, Waiter, listed};

pub enum Decision<'a> {
    Grant(Grant<'a>),
    /// Let a `run --claim` use this claim.
    Lend(&'a Claim),
    /// Earlier waiters have their devices too, and may take them first.
    Defer {
        until: Awake,
    },
    /// Stop these idle devices to make room, and ask again.
    Stop(Vec<&'a Device>),
    /// Make a device of this name for one of the needs, and ask again.
    Make {
        need: usize,
        name: DeviceId,
    },
    /// Delete this device to make room for a new one, and ask again.
    Delete {
        need: usize,
        device: &'a Device,
    },
    /// The class is at `max_devices`, and none of them may be deleted.
    CannotMake {
        need: usize,
    },
    /// Do this chore, and ask again.
    DoChore(&'a Chore),
    /// Others are doing these chores. Ask again when one is done.
    AwaitChores(Vec<&'a Chore>),
    /// End this claim, which has been idle for too long, and ask again.
    EndIdle(&'a Claim),
    /// Revoke this claim, which has been held for too long, and ask again.
    EndOverheld(&'a Claim),
    /// Revoke this claim, which is on the device that a `take` is for, and ask again.
    EndForTake(&'a Claim),
    Wait(Obstacles<'a>),
    Busy(Obstacles<'a>),
    Never(Never<'a>),
}

pub struct Grant<'a> {
    /// In the order of the needs.
    pub devices: Vec<&'a Device>,
    pub passes_others: bool,
    pub takes_slots: bool,
}

impl<'a> Decision<'a> {
    /// Sees to the chores: does one if it can, and otherwise waits for those who are doing them.
    pub(super) fn after(chores: Vec<&'a Chore>, snapshot: &Snapshot) -> Self {
        match chores.iter().find(|chore| chore.can_start(snapshot.chores)) {
            Some(chore) => Self::DoChore(chore),
            None => Self::AwaitChores(chores),
        }
    }
}

/// Why a request can't be granted now.
pub struct Obstacles<'a> {
    pub shortage: Shortage,
    /// The claims in its way, oldest first.
    pub claims: Vec<&'a Claim>,
    /// The earlier waiters that reserve something that it could use.
    pub reservers: Vec<Waiter>,
    pub withheld: Vec<(&'a Device, Withheld)>,
    pub deadlock: Option<Deadlock<'a>>,
}

impl Obstacles<'_> {
    /// A shortage that no claim or waiter is to blame for.
    pub(super) fn of(shortage: Shortage) -> Self {
        Self { shortage, claims: Vec::new(), reservers: Vec::new(), withheld: Vec::new(), deadlock: None }
    }
}

/// Why waiting can't help.
#[derive(Debug)]
pub enum Never<'a> {
    /// Only these claims, of the `run` that the caller is part of, could free what it asks for.
    EnclosingRun(Vec<&'a Claim>),
    /// The `run --claim` that the caller is part of is using the claim that it asks to use.
    EnclosingLoan(&'a Claim),
    /// The claim that it asks to use is no longer live.
    ClaimEnded(ClaimId),
    /// It would not be granted on an empty machine.
    TooLittle(Shortage),
}

/// The decision with its reason, for the log.
impl fmt::Display for Decision<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ids = |devices: &[&Device]| listed(devices.iter().map(|device| &device.id));
        let work = |chore: &&Chore| format!("the {} of {}", chore.kind, chore.device);
        match self {
            Self::Grant(grant) if grant.passes_others => {
                write!(f, "grant {}, passing waiters that its own claims block", ids(&grant.devices))
            }
            Self::Grant(grant) if !grant.takes_slots => {
                write!(f, "grant {}, which is running already and takes no slot", ids(&grant.devices))
            }
            Self::Grant(grant) => write!(f, "grant {}: the best that is free and fits", ids(&grant.devices)),
            Self::Lend(claim) => write!(f, "lend the claim on {}", claim.device),
            Self::Defer { .. } => f.write_str("defer: earlier waiters have their devices too"),
            Self::Stop(devices) => write!(f, "stop {} to make room", ids(devices)),
            Self::Make { name, .. } => write!(f, "make {name}"),
            Self::Delete { device, .. } => write!(f, "delete {} to stay within max_devices", device.id),
            Self::CannotMake { .. } => f.write_str("make nothing: at max_devices, and none can be deleted"),
            Self::DoChore(chore) => write!(f, "do {}, which is in the way", work(chore)),
            Self::AwaitChores(chores) => write!(f, "await {}", listed(chores.iter().map(work))),
            Self::EndIdle(claim) => write!(f, "end the claim on {}: it is idle", claim.device),
            Self::EndOverheld(claim) => {
                write!(f, "end the claim on {}: it is past max_hold_seconds", claim.device)
            }
            Self::EndForTake(claim) => write!(f, "end the claim on {}: it is being taken", claim.device),
            Self::Wait(obstacles) => write!(f, "wait: {obstacles}"),
            Self::Busy(obstacles) => write!(f, "busy: {obstacles}"),
            Self::Never(Never::EnclosingRun(_) | Never::EnclosingLoan(_)) => {
                f.write_str("never: the enclosing run is in the way")
            }
            Self::Never(Never::ClaimEnded(_)) => f.write_str("never: the claim has ended"),
            Self::Never(Never::TooLittle(shortage)) => write!(f, "never: {shortage}"),
        }
    }
}

impl fmt::Display for Obstacles<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.shortage)?;
        for claim in &self.claims {
            write!(f, "; {} holds {}", claim.label, claim.device)?;
        }
        for reserver in &self.reservers {
            write!(f, "; {} came first", reserver.label)?;
        }
        for (device, why) in &self.withheld {
            write!(f, "; {} is withheld ({why:?})", device.id)?;
        }
        if self.deadlock.is_some() { f.write_str("; deadlock") } else { Ok(()) }
    }
}
