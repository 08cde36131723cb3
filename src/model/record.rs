//! What simbroker has learnt of a device, and what it knows of one that has yet to be made.
//!
//! No listing can tell any of this, so it is stored apart, and outlasts a listing that leaves the device out.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::device::{Device, Os};
use super::ids::{Class, ClassKind, DeviceId, FileStamp, Workspace};
use super::request::NameGlob;
use super::time::Timestamp;
use super::version::{OsRange, Version};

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

const NAME_PREFIX: &str = "simbroker";
const MAX_WORKSPACE_CHARS: usize = 32;

/// One model on one OS.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceModel {
    /// A simulator's type, or the AVD whose settings an emulator gets.
    pub id: String,
    pub name: String,
    pub os: Option<Os>,
    pub version: Option<Version>,
    /// The identifier of a simulator's runtime.
    pub runtime: Option<String>,
}

/// The conditions by which a platform chooses a model.
pub struct ModelQuery {
    pub name: Option<NameGlob>,
    /// The request's range, and the config's.
    pub os: Vec<OsRange>,
}

/// The model that a query resolves to, or why there is none.
pub type ModelChoice = Result<DeviceModel, String>;

/// What a chore is making. The chore's device is the new one's name, since its id is not known yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Blueprint {
    pub model: DeviceModel,
    pub creator: Creator,
    /// The making was cut short, and one listing since has not shown the device.
    pub was_looked_for: bool,
}

impl DeviceModel {
    /// A runtime's patch releases replace each other under its simulators, so they don't count.
    pub fn is_model_of(&self, device: &Device) -> bool {
        device.hardware.type_id.as_ref() == Some(&self.id)
            && device.version.map(Version::release) == self.version.map(Version::release)
    }
}

impl fmt::Display for DeviceModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.os.iter().try_for_each(|os| write!(f, " on {}", os.at(self.version)))
    }
}

impl ModelQuery {
    pub fn admits(&self, version: Option<Version>) -> bool {
        self.os.iter().all(|range| range.contains(version))
    }
}

/// Completes "no model…". It is empty for a query with no conditions.
impl fmt::Display for ModelQuery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.iter().try_for_each(|name| write!(f, " named like \"{name}\""))?;
        for (range, joint) in self.os.iter().zip(["with an OS", "and"]) {
            write!(f, " {joint} in the range {range}")?;
        }
        Ok(())
    }
}

/// `simbroker login 1`, or for an AVD `simbroker_login_1`.
///
/// Tools that read simctl's listing as text trip over brackets and commas in a name, and fastlane skips one
/// that holds "unavailable" or "5s".
pub fn made_name(class: &Class, workspace: Option<&Workspace>, number: usize) -> DeviceId {
    let written = workspace.map_or_else(|| "shared".to_owned(), |it| it.name_on(None).to_lowercase());
    let words: Vec<_> =
        written.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty()).collect();
    let mut short = words.join("-").replace("unavailable", "unavail").replace("5s", "5-s");
    short.truncate(MAX_WORKSPACE_CHARS);
    let short = Some(short.trim_end_matches('-')).filter(|it| !it.is_empty()).unwrap_or("worktree");
    DeviceId::trusted([NAME_PREFIX, short, &number.to_string()].join(name_divider(class)))
}

/// Whether [`made_name`] could have given this name. That proves nothing about who made the device.
pub fn is_named_like_made(device: &Device) -> bool {
    let parts: Vec<_> = device.name.split(name_divider(&device.class)).collect();
    matches!(parts[..], [NAME_PREFIX, _, number] if number.parse::<usize>().is_ok())
}

fn name_divider(class: &Class) -> &'static str {
    if class.kind() == ClassKind::Emulator { "_" } else { " " }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_only_what_every_tool_can_read() {
        for (workspace, name) in [
            (Some("/src/login"), "simbroker login 2"),
            (Some("/src/My App (iPhone, SE)"), "simbroker my-app-iphone-se 2"),
            (Some("feature/unavailable-in-15s"), "simbroker feature-unavail-in-15-s 2"),
            (Some("/src/ログイン"), "simbroker worktree 2"),
            (
                Some("/src/abcdefghij-abcdefghij-abcdefghi-jklmn"),
                "simbroker abcdefghij-abcdefghij-abcdefghi 2",
            ),
            (None, "simbroker shared 2"),
        ] {
            let workspace = workspace.map(Workspace::trusted);
            assert_eq!(made_name(&Class::IOS, workspace.as_ref(), 2).as_str(), name);
            assert_eq!(made_name(&Class::ANDROID, workspace.as_ref(), 2).as_str(), name.replace(' ', "_"));
        }
    }
}
