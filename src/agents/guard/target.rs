//! The ways in which a device tool's command line names what it will drive.

use crate::model::{DeviceId, OsRange};

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// By UDID or by name. simctl may take any of those that share a name.
    Simulator(DeviceId),
    /// xcodebuild's `name=` and `OS=`. With no version it takes the newest.
    Destination {
        name: DeviceId,
        os: Option<OsRange>,
    },
    /// Whichever running simulator simctl picks.
    BootedSimulator,
    AllSimulators,
    Avd(DeviceId),
    /// A UDID or an adb serial, which may also be that of a declared device.
    Id(DeviceId),
}
