//! A device as the database knows it: the last listing, its present boot, and its record.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::ids::{Class, DeviceId, Label};
use super::ownership::Ownership;
use super::process::Process;
use super::record::{DeviceRecord, SetAside, UsedBy, WorkspaceId};
use super::text::same_name;
use super::time::{Awake, Now, Timestamp};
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
    pub record: DeviceRecord,
    /// When its last claim ended.
    pub idle_since: Option<Awake>,
    /// It was running for its present claim, and has been seen down since.
    pub went_down: bool,
    pub trouble: Option<Trouble>,
    /// The reason, if somebody took it out of the pool.
    pub disabled: Option<Label>,
    /// The last listing left it out. It is still here because it is held, ours or made.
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
            record: DeviceRecord::default(),
            idle_since: None,
            went_down: false,
            trouble: None,
            disabled: None,
            has_vanished: false,
        }
    }

    /// A device of which nothing is known but its id.
    pub fn unlisted(class: Class, id: DeviceId) -> Self {
        let (name, hardware, status) = (id.to_string(), Hardware::default(), Status::DOWN);
        Self::first_seen(
            class,
            ListedDevice { id, name, os: None, version: None, hardware, last_used: None, status },
        )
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

    /// Its number, if it is one of a declared class called `port`.
    pub fn port_number(&self) -> Option<u16> {
        self.id.as_str().parse().ok().filter(|_| self.class.as_str() == "port")
    }

    pub fn is_started_outside(&self) -> bool {
        self.is_running() && !self.is_ours()
    }

    pub fn is_set_aside(&self, now: Timestamp) -> bool {
        self.record.set_aside.is_some_and(|set_aside| set_aside.is_in_force(now))
    }

    pub fn model(&self) -> Option<&str> {
        self.hardware.type_name.as_deref()
    }

    /// As `iPhone 17 on iOS 26.0`. The name of a made device says only whom it is for.
    pub fn kind_if_made(&self) -> Option<String> {
        self.record.made().and_then(|_| self.kind())
    }

    pub fn kind(&self) -> Option<String> {
        Some(format!("{} on {}", self.model()?, self.runtime()?))
    }

    /// The workspace that it was made for, or else the one that had it last. That may be gone by now.
    pub fn workspace(&self) -> Option<&WorkspaceId> {
        match self.record.made() {
            Some(made) => made.workspace.as_ref(),
            None => self.record.recipient.as_ref()?.workspace.as_ref(),
        }
    }

    /// When it last ran or was last claimed.
    pub fn used_at(&self) -> Option<Timestamp> {
        self.last_used.max(self.record.claimed_at)
    }

    /// Its platform can't say that it is up or down, as with an AVD whose system image has been deleted.
    pub fn is_broken(&self) -> bool {
        self.class.can_boot() && self.status.state == State::Unknown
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
        let was_claimed = self.ownership.is_claimed();
        // A record of use is lost only by an erase.
        if self.last_used.is_some() && listed.last_used.is_none() && !was_claimed {
            self.record.note_disturbed();
        }
        if listed.hardware.type_id.is_some() || self.hardware.type_id.is_none() {
            // An AVD's id is only its name, which a person may give to a new one once ours is gone.
            if self
                .hardware
                .type_id
                .as_ref()
                .is_some_and(|known| listed.hardware.type_id.as_ref() != Some(known))
            {
                self.record = DeviceRecord::default();
            }
            self.hardware = listed.hardware;
        }
        (self.name, self.os, self.version) = (listed.name, listed.os, listed.version);
        (self.last_used, self.has_vanished) = (listed.last_used, false);

        if was_claimed || self.is_ours() {
            self.record.explained_until = self.record.explained_until.max(self.last_used);
        } else if self.last_used > self.record.explained_until {
            self.record.note_use_by_person();
        }
        if self.last_used.is_some() && self.record.used_by == UsedBy::Nobody {
            self.record.used_by = UsedBy::Claims;
        }
    }

    /// Takes in a status that was read no earlier than `at`, and judges a boot not met before.
    pub fn observe(&mut self, status: Status, at: Timestamp) {
        let was_running = self.is_running();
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
            self.record.note_use_by_person();
        } else if self.is_running() && self.record.used_by == UsedBy::Nobody {
            self.record.used_by = UsedBy::Claims;
        }
    }

    /// `is_listing_fresh` says whether the status can be trusted to be that of this moment.
    pub fn begin_claim(&mut self, is_listing_fresh: bool, now: Timestamp) {
        let was_clear = is_listing_fresh && (self.is_ours() || self.status.state == State::Shutdown);
        self.ownership.begin_claim(now, was_clear);
        self.record.claimed_at = Some(now);
        self.went_down = false;
        self.trouble.take_if(|trouble| *trouble == Trouble::StopFailed);
    }

    /// `may_boot_until` is as for [`Ownership::end_claim`]. The holder's use ended by `used_until`.
    pub fn end_claim(&mut self, may_boot_until: Option<Timestamp>, used_until: Timestamp, now: &Now) {
        self.ownership.end_claim(may_boot_until);
        self.idle_since = Some(now.awake);
        self.record.explained_until = self.record.explained_until.max(Some(used_until));
        self.record.claimed_at = Some(now.wall);
        self.went_down = false;
    }

    /// A boot or an erase has failed. The workspace that it was for will get another device.
    pub fn note_failure(&mut self, now: Timestamp) {
        self.trouble = Some(Trouble::BootFailed);
        self.record.set_aside = Some(SetAside::after_failure(self.record.set_aside, now));
        if self.record.made().is_none() {
            self.record.recipient = None;
        }
    }

    /// It has booted well, or somebody has said that it is mended.
    pub fn forget_failures(&mut self) {
        self.trouble.take_if(|trouble| *trouble == Trouble::BootFailed);
        self.record.set_aside = None;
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, Serialize)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum State {
    Booted,
    Booting,
    Shutdown,
    ShuttingDown,
    #[default]
    Unknown,
}

/// An emulator's console port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port(pub u16);

impl Port {
    pub fn serial(self) -> String {
        format!("emulator-{}", self.0)
    }
}

/// One run of a device, from its start to its stop.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Boot {
    /// Differs from one boot of the device to the next.
    pub mark: String,
    /// The boot began between these two times.
    pub not_before: Option<Timestamp>,
    pub not_after: Timestamp,
    pub process: Option<Process>,
    pub port: Option<Port>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    pub state: State,
    /// Present while the device uses memory.
    pub boot: Option<Boot>,
}

impl Status {
    pub const DOWN: Self = Self { state: State::Shutdown, boot: None };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, Serialize, Deserialize)]
pub enum Os {
    #[strum(to_string = "iOS")]
    #[serde(rename = "iOS")]
    Ios,
    #[strum(to_string = "watchOS")]
    #[serde(rename = "watchOS")]
    Watch,
    #[strum(to_string = "tvOS")]
    #[serde(rename = "tvOS")]
    Tv,
    #[strum(to_string = "visionOS", serialize = "xrOS")]
    #[serde(rename = "visionOS")]
    Vision,
    Android,
}

impl Os {
    /// As `iOS 18.2`.
    pub fn at(self, version: Option<Version>) -> String {
        version.map_or_else(|| self.to_string(), |version| format!("{self} {version}"))
    }
}

/// What sort of thing a device imitates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, Serialize, Deserialize)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Form {
    Phone,
    Tablet,
    Watch,
    Tv,
    Headset,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hardware {
    pub form: Form,
    /// A simulator's type, such as `com.apple.CoreSimulator.SimDeviceType.iPhone-16`. For an AVD, it is the one
    /// that simbroker took its settings from, or else the AVD itself.
    pub type_id: Option<String>,
    /// The same as people know it, such as `iPhone 16`.
    pub type_name: Option<String>,
}

/// A device as its platform reports it.
#[derive(Clone, Debug, PartialEq)]
pub struct ListedDevice {
    pub id: DeviceId,
    pub name: String,
    pub os: Option<Os>,
    pub version: Option<Version>,
    pub hardware: Hardware,
    /// When it last ran, by the platform's own record. `None` if it has never been booted.
    pub last_used: Option<Timestamp>,
    pub status: Status,
}

/// What a platform wants to remember between listings. Only it can read this.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ListingCache(pub String);
