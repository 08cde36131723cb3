//! What the devices of a class can do. Code asks this, and never compares the names of classes.

use super::ids::Class;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClassKind {
    Simulator,
    Emulator,
    /// Listed in `config.json`: a name for anything scarce.
    Declared,
}

impl Class {
    pub fn kind(&self) -> ClassKind {
        if *self == Self::IOS {
            ClassKind::Simulator
        } else if *self == Self::ANDROID {
            ClassKind::Emulator
        } else {
            ClassKind::Declared
        }
    }

    pub fn is_declared(&self) -> bool {
        self.kind() == ClassKind::Declared
    }

    /// Whether its devices are booted, erased and stopped, and take memory while they run.
    pub fn can_boot(&self) -> bool {
        !self.is_declared()
    }

    /// Whether a device is stopped when its claim ends, unless the config keeps it warm.
    pub fn stops_on_release(&self) -> bool {
        self.kind() == ClassKind::Emulator
    }

    /// Whether its tool is on machines that have no use for it, and opens a dialog there, as `xcrun` does.
    pub fn has_intrusive_tool(&self) -> bool {
        self.kind() == ClassKind::Simulator
    }

    /// Whether a booted device has an adb serial.
    pub fn has_serials(&self) -> bool {
        self.kind() == ClassKind::Emulator
    }
}
