//! Whether a device is running, and as which boot.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::process::Process;
use super::time::Timestamp;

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
