//! What a platform reports of its devices.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::ids::DeviceId;
use super::status::Status;
use super::time::Timestamp;
use super::version::Version;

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
