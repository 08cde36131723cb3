//! A device as the database knows it: the last listing, and what simbroker has learnt of it since.

use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;
use strum::{Display, EnumString};

use super::ids::{Class, DeviceId, Label, Workspace};
use super::listing::{Hardware, ListedDevice, Os};
use super::ownership::Ownership;
use super::status::{Boot, Port, State, Status};
use super::text::same_name;
use super::time::{Awake, Now, Timestamp};
use super::usage::{LastClaim, SetAside, UsedBy};
use super::version::Version;

/// Why a device is a last resort.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, Serialize, JsonSchema)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Trouble {
    BootFailed,
    StopFailed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    pub id: DeviceId,
    pub class: Class,
    pub name: String,
    pub os: Option<Os>,
    pub version: Option<Version>,
    pub hardware: Hardware,
    /// When it last ran, by the platform's own record.
    pub last_used: Option<Timestamp>,
    pub status: Status,
    /// When its status was last read on its own. A listing that began earlier must not undo that.
    pub status_read: Option<Awake>,
    pub ownership: Ownership,
    pub used_by: UsedBy,
    /// Claims, and boots of ours, explain any use up to this time. Later use was a person's.
    pub explained_until: Option<Timestamp>,
    pub last_claim: Option<LastClaim>,
    /// When its last claim ended.
    pub idle_since: Option<Awake>,
    /// It was running for its present claim, and has been seen down since.
    pub went_down: bool,
    pub trouble: Option<Trouble>,
    pub set_aside: Option<SetAside>,
    /// The reason, if somebody took it out of the pool.
    pub disabled: Option<Label>,
    /// The last listing left it out. It is remembered only while it is held or ours, in case it comes back.
    pub has_vanished: bool,
}

impl Device {
    pub fn first_seen(class: Class, listed: ListedDevice) -> Self {
        let ListedDevice { id, name, os, version, hardware, last_used, status } = listed;
        Self {
            id,
            class,
            name,
            os,
            version,
            hardware,
            last_used,
            status,
            status_read: None,
            ownership: Ownership::default(),
            used_by: UsedBy::Nobody,
            explained_until: None,
            last_claim: None,
            idle_since: None,
            went_down: false,
            trouble: None,
            set_aside: None,
            disabled: None,
            has_vanished: false,
        }
    }

    pub fn listed_as(&self) -> ListedDevice {
        let Self { id, name, os, version, hardware, last_used, status, .. } = self.clone();
        ListedDevice { id, name, os, version, hardware, last_used, status }
    }

    pub fn is_running(&self) -> bool {
        self.status.boot.is_some()
    }

    /// Whether the present boot is ours, and so ours to stop.
    pub fn is_ours(&self) -> bool {
        self.ownership.is_ours()
    }

    pub fn is_started_outside(&self) -> bool {
        self.is_running() && !self.is_ours()
    }

    pub fn is_set_aside(&self, now: Timestamp) -> bool {
        self.set_aside.is_some_and(|set_aside| set_aside.is_in_force(now))
    }

    /// The workspace that claimed it last, whether or not that folder still exists.
    pub fn workspace(&self) -> Option<&Workspace> {
        self.last_claim.as_ref()?.workspace.as_ref()
    }

    /// Whether what `workspace` installed in its last claim is still on the device.
    pub fn is_as_left_by(&self, workspace: &Workspace) -> bool {
        self.last_claim.as_ref().is_some_and(|last| last.is_as_left) && self.workspace() == Some(workspace)
    }

    pub fn port(&self) -> Option<Port> {
        self.status.boot.as_ref()?.port
    }

    /// The adb serial of a booted emulator.
    pub fn serial(&self) -> Option<String> {
        self.port().filter(|_| self.status.state == State::Booted).map(Port::serial)
    }

    pub fn is_called(&self, id_or_name: &DeviceId) -> bool {
        same_name(self.id.as_str(), id_or_name.as_str()) || same_name(&self.name, id_or_name.as_str())
    }

    /// Takes in all of a listing but the status, which may be out of date.
    pub fn update_from(&mut self, listed: ListedDevice) {
        // A record of use is lost only by an erase.
        if self.last_used.is_some()
            && listed.last_used.is_none()
            && !self.ownership.is_claimed()
            && let Some(last_claim) = &mut self.last_claim
        {
            last_claim.is_as_left = false;
        }
        (self.name, self.os, self.version) = (listed.name, listed.os, listed.version);
        (self.hardware, self.last_used) = (listed.hardware, listed.last_used);
        self.has_vanished = false;
        if self.last_used.is_none() || self.ownership.is_claimed() || self.is_ours() {
            return;
        }
        if self.last_used > self.explained_until {
            self.used_by = UsedBy::Person;
        } else if self.used_by == UsedBy::Nobody {
            self.used_by = UsedBy::Claims;
        }
    }

    /// Takes in a status that was read no earlier than `at`, and judges a boot not met before.
    pub fn observe(&mut self, status: Status, at: Timestamp) {
        let (was_running, was_ours) = (self.is_running(), self.is_ours());
        match (&self.status.boot, &status.boot) {
            (Some(known), Some(seen)) if known.mark == seen.mark => {
                let port = seen.port.or(known.port);
                self.status = Status { boot: Some(Boot { port, ..known.clone() }), ..status };
            }
            // Shutting down rewrites what a boot is known by, but it is still that boot.
            (Some(_), Some(_)) if status.state == State::ShuttingDown => self.status.state = status.state,
            (_, seen) => {
                self.ownership.judge(seen.as_ref());
                self.trouble.take_if(|trouble| *trouble == Trouble::StopFailed);
                self.status = status;
            }
        }
        self.ownership.note_seen(at, self.status.state == State::Shutdown);
        self.went_down = self.ownership.is_claimed() && !self.is_running() && (was_running || self.went_down);

        if self.is_started_outside() {
            self.used_by = UsedBy::Person;
        } else if self.is_running() && self.used_by == UsedBy::Nobody {
            self.used_by = UsedBy::Claims;
        } else if was_ours && !self.is_running() {
            self.explained_until = Some(at);
        }
    }

    /// `is_listing_fresh` says whether the status can be trusted to be that of this moment.
    pub fn begin_claim(&mut self, workspace: Option<Workspace>, is_listing_fresh: bool, now: Timestamp) {
        let was_clear = is_listing_fresh && (self.is_ours() || self.status.state == State::Shutdown);
        self.ownership.begin_claim(now, was_clear);
        self.last_claim = Some(LastClaim { workspace, at: now, is_as_left: true });
        self.went_down = false;
        self.trouble.take_if(|trouble| *trouble == Trouble::StopFailed);
    }

    /// `may_boot_until` is as for [`Ownership::end_claim`].
    pub fn end_claim(&mut self, may_boot_until: Option<Timestamp>, now: &Now) {
        self.ownership.end_claim(may_boot_until);
        self.idle_since = Some(now.awake);
        self.explained_until = Some(now.wall);
        self.went_down = false;
        if let Some(last_claim) = &mut self.last_claim {
            last_claim.at = now.wall;
        }
    }

    /// A boot or an erase has failed. The workspace that it was for will get another device.
    pub fn note_failure(&mut self, now: Timestamp) {
        self.trouble = Some(Trouble::BootFailed);
        self.set_aside = Some(SetAside::after_failure(self.set_aside, now));
        self.last_claim = None;
    }

    /// It has booted well, or somebody has said that it is mended.
    pub fn forget_failures(&mut self) {
        self.trouble.take_if(|trouble| *trouble == Trouble::BootFailed);
        self.set_aside = None;
    }

    pub fn runtime(&self) -> Option<String> {
        self.os.map(|os| os.at(self.version))
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.runtime() {
            Some(runtime) => write!(f, "{} ({runtime})", self.name),
            None => f.write_str(&self.name),
        }
    }
}
