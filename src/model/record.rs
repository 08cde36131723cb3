//! What simbroker has learnt of a device: who made it, whose data is on it, and whether it fails to boot.
//!
//! No listing can tell any of this, so it is stored apart, and outlasts a listing that leaves the device out.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::ids::{FileStamp, Workspace};
use super::time::Timestamp;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceRecord {
    /// `None` for a device that simbroker did not create.
    pub creator: Option<Creator>,
    pub used_by: UsedBy,
    /// Claims, and boots of ours, explain any use up to this time. Later use was a person's.
    pub explained_until: Option<Timestamp>,
    /// When it was last granted or given back, or else when it was made.
    pub claimed_at: Option<Timestamp>,
    pub recipient: Option<Recipient>,
    pub stamps: DataStamps,
    pub set_aside: Option<SetAside>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Creator {
    Provision,
    OnDemand(Made),
}

/// A device that was made on demand.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Made {
    /// The only workspace that it serves. With none, it serves the requests that have none.
    pub workspace: Option<WorkspaceId>,
    /// The mount point under which the workspace's folder is. A folder on an unplugged disk is not gone.
    pub volume: Option<PathBuf>,
    pub workspace_gone_since: Option<Timestamp>,
    /// Where its files are. Whoever deletes it may look for devices elsewhere, as with another `ANDROID_AVD_HOME`.
    #[serde(default)]
    pub folder: Option<PathBuf>,
}

/// Tells a worktree from an earlier one at the same path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WorkspaceId {
    pub name: Workspace,
    /// A key that names no folder has none.
    pub stamp: Option<FileStamp>,
}

/// Whom a device was last handed over to. A request that was cancelled before that doesn't count.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recipient {
    pub workspace: Option<WorkspaceId>,
    /// What it asked for, in the form of `--need`.
    #[serde(default)]
    pub need: String,
    /// Whether nobody else has booted, wiped or used the device since, as far as is known.
    pub is_as_left: bool,
}

/// Whose data an erase would destroy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum UsedBy {
    /// As far as is known, it has never been booted.
    #[default]
    Nobody,
    /// It has been erased for a claim, and no person has used it since.
    ClaimsSinceErase,
    Claims,
    /// It has run outside a claim.
    Person,
}

/// What a device's own files show of its use.
#[derive(Clone, Debug)]
pub struct Traces {
    pub last_used: Option<Timestamp>,
    pub stamps: DataStamps,
}

/// The files that an erase replaces. A tool that wipes a device tells nobody.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DataStamps {
    /// It lasts until the device is wiped.
    pub data: Option<FileStamp>,
    /// It is there while the device is down, and lasts until anything is done to it.
    pub while_down: Option<FileStamp>,
}

/// A device that failed to boot or erase is kept from requests that have another choice.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SetAside {
    pub until: Timestamp,
    /// How many times in a row it has failed.
    pub failures: u32,
}

impl DeviceRecord {
    pub fn made(&self) -> Option<&Made> {
        match &self.creator {
            Some(Creator::OnDemand(made)) => Some(made),
            Some(Creator::Provision) | None => None,
        }
    }

    /// Whether the device is as this workspace left it, or as the requests with no workspace did.
    pub fn is_as_left_by(&self, workspace: Option<&WorkspaceId>) -> bool {
        self.recipient.as_ref().is_some_and(|it| it.is_as_left && it.workspace.as_ref() == workspace)
    }

    /// The last recipient's data can no longer be counted on.
    pub fn note_disturbed(&mut self) {
        if let Some(recipient) = &mut self.recipient {
            recipient.is_as_left = false;
        }
    }

    pub fn note_use_by_person(&mut self) {
        self.used_by = UsedBy::Person;
        self.note_disturbed();
    }

    /// Takes in what a claim, or simbroker itself, has just left behind. Any change to that is a person's.
    pub fn note_own_traces(&mut self, traces: Traces) {
        if traces.last_used.is_some() && self.used_by == UsedBy::Nobody {
            self.used_by = UsedBy::Claims;
        }
        (self.explained_until, self.stamps) = (traces.last_used, traces.stamps);
    }
}

impl Traces {
    /// For a device that has just run, and whose files can't be read.
    pub fn unknown(now: Timestamp) -> Self {
        Self { last_used: Some(now), stamps: DataStamps::default() }
    }
}

impl DataStamps {
    /// Whether each of these stamps is still among those that are there `now`. Data that was never
    /// stamped, as after a holder that died, can't be vouched for.
    pub fn are_kept_in(&self, now: &Self) -> bool {
        self.data == now.data && (self.while_down.is_none() || self.while_down == now.while_down)
    }
}

impl SetAside {
    const FIRST: Duration = Duration::from_mins(5);
    const LONGEST: Duration = Duration::from_hours(1);

    pub fn after_failure(before: Option<Self>, now: Timestamp) -> Self {
        let earlier_failures = before.map_or(0, |before| before.failures);
        let span = Self::FIRST.saturating_mul(2_u32.saturating_pow(earlier_failures)).min(Self::LONGEST);
        Self { until: now + span, failures: earlier_failures.saturating_add(1) }
    }

    /// A time further ahead than any that is ever set means that the clock has been set back.
    pub fn is_in_force(self, now: Timestamp) -> bool {
        now < self.until && self.until <= now + Self::LONGEST
    }
}
