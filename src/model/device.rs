//! Devices, and the rule for whose boot a running one is.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::{Awake, Class, DeviceId, Label, Process, Timestamp, Version, same_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, Serialize)]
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

/// What sort of thing a device imitates. A plain request prefers them in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
    /// A simulator's type, such as `com.apple.CoreSimulator.SimDeviceType.iPhone-16`.
    pub type_id: Option<String>,
    /// The same as Xcode shows it, such as `iPhone 16`.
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

/// The time during which a claim was on a device. A boot that began in it is ours.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClaimPeriod {
    pub since: Timestamp,
    /// Open while the claim lives.
    pub until: Option<Timestamp>,
    /// The device was known to be down or ours in this time, so no stranger's boot reaches into it.
    pub adopts: bool,
}

impl ClaimPeriod {
    /// File and process times are coarser than the clock.
    const SLACK: Duration = Duration::from_millis(10);

    fn takes_in(self, boot: &Boot) -> bool {
        // The listing behind `adopts` may have been a little old, so the boot's own time must agree.
        let may_lie_within = boot.not_after + Self::SLACK >= self.since
            && self.until.is_none_or(|until| boot.not_after <= until);
        may_lie_within && (self.adopts || boot.not_before.is_some_and(|began| began >= self.since))
    }
}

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
    pub last_used: Option<Timestamp>,
    pub status: Status,
    /// Whether the present boot is ours, and so ours to stop.
    pub ours: bool,
    pub cover: Option<ClaimPeriod>,
    /// When its last claim ended.
    pub idle_since: Option<Awake>,
    /// When its status was last seen alone, which a listing begun earlier must not undo.
    pub noted_at: Option<Awake>,
    pub trouble: Option<Trouble>,
    /// The reason, if somebody took it out of the pool.
    pub disabled: Option<Label>,
    /// The last listing left it out. It is remembered only while it is held or ours, in case it comes back.
    pub has_vanished: bool,
}

impl Device {
    pub fn first_seen(class: Class, listed_as: ListedDevice) -> Self {
        let ListedDevice { id, name, os, version, hardware, last_used, status } = listed_as;
        Self {
            id,
            class,
            name,
            os,
            version,
            hardware,
            last_used,
            status,
            ours: false,
            cover: None,
            idle_since: None,
            noted_at: None,
            trouble: None,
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

    pub fn is_started_outside(&self) -> bool {
        self.is_running() && !self.ours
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

    /// Takes in a status that was read no earlier than `at`, and judges a boot not met before.
    pub fn observe(&mut self, status: Status, at: Timestamp) {
        match (&self.status.boot, &status.boot) {
            (Some(known), Some(seen)) if known.mark == seen.mark => {
                let port = seen.port.or(known.port);
                self.status = Status { boot: Some(Boot { port, ..known.clone() }), ..status };
            }
            // Shutting down rewrites what a boot is known by, but it is still that boot.
            (Some(_), Some(_)) if status.state == State::ShuttingDown => self.status.state = status.state,
            (_, seen) => {
                self.ours = seen.as_ref().zip(self.cover).is_some_and(|(boot, cover)| cover.takes_in(boot));
                self.trouble.take_if(|trouble| *trouble == Trouble::StopFailed);
                self.status = status;
            }
        }
        let is_down = self.status.state == State::Shutdown;
        self.cover.take_if(|cover| cover.until.is_some_and(|until| until < at));
        if let Some(cover) = &mut self.cover {
            cover.adopts |= is_down;
        }
    }

    /// With no time, no boot that has yet to be seen is ours.
    pub fn close_cover(&mut self, until: Option<Timestamp>) {
        self.cover = self.cover.filter(|_| until.is_some()).map(|cover| ClaimPeriod { until, ..cover });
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
