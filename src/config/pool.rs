//! Which devices the settings put in the pool.

use super::settings::{Config, Provision};
use crate::model::{Class, ClassKind, Device, Hardware, Os, Version, same_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Exclusion {
    #[strum(to_string = "it is no longer there")]
    Gone,
    #[strum(to_string = "it is disabled")]
    Disabled,
    #[strum(to_string = "its type or OS is not what \"provision\" in config.json asks for")]
    Outdated,
    #[strum(to_string = "\"os\" in config.json rules it out")]
    Os,
    #[strum(to_string = "\"models\" in config.json does not name it")]
    Unnamed,
    #[strum(to_string = "the pool is the simulators that `simbroker provision` makes")]
    Unprovisioned,
}

impl Config {
    /// The position of the first entry of `models` that names the device.
    pub fn preference(&self, device: &Device) -> Option<usize> {
        let by_name = self.models(&device.class).iter().position(|model| same_name(model, &device.name));
        let mut globs = self.globs.get(&device.class).into_iter().flatten();
        let by_glob = globs.find(|(_, glob)| glob.matches(&device.name)).map(|&(position, _)| position);
        by_name.into_iter().chain(by_glob).min()
    }

    /// Whether the entry of `models` at this position names the device, be it the first to do so or not.
    pub fn model_names(&self, position: usize, device: &Device) -> bool {
        let mut globs = self.globs.get(&device.class).into_iter().flatten();
        self.models(&device.class).get(position).is_some_and(|model| same_name(model, &device.name))
            || globs.any(|(at, glob)| *at == position && glob.matches(&device.name))
    }

    /// The entry of `provision` that has this name for one of its simulators.
    pub fn provision_entry(&self, name: &str) -> Option<&Provision> {
        self.provision.iter().find(|entry| entry.names.iter().any(|listed| same_name(listed, name)))
    }

    fn provision_entry_of(&self, device: &Device) -> Option<&Provision> {
        (device.class.kind() == ClassKind::Simulator).then(|| self.provision_entry(&device.name))?
    }

    /// Whether the device is one that `provision` asks for, and so holds nothing of a person's.
    pub fn is_provisioned(&self, device: &Device) -> bool {
        self.provision_entry_of(device).is_some_and(|entry| entry.accepts(&device.hardware, device.version))
    }

    /// Whether the device has the name of an entry of `provision`, but another type or OS.
    pub fn is_outdated(&self, device: &Device) -> bool {
        self.provision_entry_of(device).is_some_and(|entry| !entry.accepts(&device.hardware, device.version))
    }

    /// Why the device is not in the pool, if it is not.
    pub fn exclusion(&self, device: &Device) -> Option<Exclusion> {
        let class = &device.class;
        if device.has_vanished || !self.has_class(class) {
            Some(Exclusion::Gone)
        } else if device.disabled.is_some() {
            Some(Exclusion::Disabled)
        } else if self.is_outdated(device) {
            Some(Exclusion::Outdated)
        } else if self.os(class).is_some_and(|range| !range.contains(device.version)) {
            Some(Exclusion::Os)
        } else if self.takes_unnamed(class, device.os) || self.preference(device).is_some() {
            None
        } else if self.models(class).iter().all(|model| self.provision_entry(model).is_some())
            && !self.models(class).is_empty()
        {
            Some(Exclusion::Unprovisioned)
        } else {
            Some(Exclusion::Unnamed)
        }
    }

    pub fn in_pool(&self, device: &Device) -> bool {
        self.exclusion(device).is_none()
    }

    /// With no `models`, the pool is everything but the simulators of watchOS, tvOS and visionOS.
    fn takes_unnamed(&self, class: &Class, os: Option<Os>) -> bool {
        self.models(class).is_empty() && (class.is_declared() || matches!(os, Some(Os::Ios | Os::Android)))
    }
}

impl Provision {
    /// Whether a simulator has this entry's type and OS. A type that simctl did not name can't be faulted.
    pub fn accepts(&self, hardware: &Hardware, version: Option<Version>) -> bool {
        let has_type = match (&hardware.type_id, &hardware.type_name) {
            (Some(id), _) if self.device_type.starts_with("com.apple.") => *id == self.device_type,
            (_, Some(name)) => same_name(name, &self.device_type),
            _ => true,
        };
        has_type && self.os.is_none_or(|range| range.contains(version))
    }
}
