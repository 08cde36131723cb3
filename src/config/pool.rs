//! Which devices the settings put in the pool, and what may be done to each.

use serde::Serialize;

use super::settings::{Config, Provision};
use crate::model::{Class, ClassKind, Creator, Device, Hardware, UsedBy, Version, same_name};

/// How a device came to be there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DeviceOrigin {
    Made,
    /// `models` matches it, or it is one of `provision`'s.
    Lent,
    Personal,
    Declared,
}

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
    /// It still goes to a request that names it.
    #[strum(to_string = "simbroker did not make it")]
    Personal,
}

impl Config {
    /// Whether the class has no fixed pool, so that its devices are made as they are needed.
    pub fn makes_devices(&self, class: &Class) -> bool {
        class.can_boot() && self.models(class).is_empty() && self.provisioned_names(class).next().is_none()
    }

    pub fn origin(&self, device: &Device) -> DeviceOrigin {
        match device.record.creator {
            _ if device.class.is_declared() => DeviceOrigin::Declared,
            Some(Creator::OnDemand(_)) => DeviceOrigin::Made,
            Some(Creator::Provision) => DeviceOrigin::Lent,
            None if self.preference(device).is_some() => DeviceOrigin::Lent,
            None => DeviceOrigin::Personal,
        }
    }

    /// The position of the first entry of `models` that names the device. Those of `provision` come after.
    pub fn preference(&self, device: &Device) -> Option<usize> {
        let models = self.models(&device.class);
        let by_name = models.iter().position(|model| same_name(model, &device.name));
        let mut globs = self.globs.get(&device.class).into_iter().flatten();
        let by_glob = globs.find(|(_, glob)| glob.matches(&device.name)).map(|&(position, _)| position);
        let by_provision = || {
            self.provision_entry_of(device)?;
            Some(
                models.len()
                    + self.provisioned_names(&device.class).position(|it| same_name(it, &device.name))?,
            )
        };
        by_name.into_iter().chain(by_glob).min().or_else(by_provision)
    }

    /// Whether an entry of `models` is the device's very name. A glob may take in devices that its author forgot.
    pub fn names_exactly(&self, device: &Device) -> bool {
        self.models(&device.class).iter().any(|model| same_name(model, &device.name))
    }

    /// Whether an erase would destroy nothing of a person's.
    pub fn has_nothing_to_lose(&self, device: &Device) -> bool {
        matches!(device.record.used_by, UsedBy::Nobody | UsedBy::ClaimsSinceErase)
            || device.record.made().is_some()
            || self.is_provisioned(device)
    }

    pub fn may_erase(&self, device: &Device) -> bool {
        self.has_nothing_to_lose(device) || self.names_exactly(device) || device.class.is_declared()
    }

    pub fn provisioned_names(&self, class: &Class) -> impl Iterator<Item = &String> {
        let entries = if class.kind() == ClassKind::Simulator { &self.provision[..] } else { &[] };
        entries.iter().flat_map(|entry| &entry.names)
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

    /// The entry that the device belongs to. A name alone doesn't make a person's simulator one of `provision`'s.
    pub fn provision_entry_of(&self, device: &Device) -> Option<&Provision> {
        let is_eligible = match device.record.creator {
            Some(Creator::Provision) => true,
            Some(Creator::OnDemand(_)) => false,
            None => device.class.kind() == ClassKind::Simulator && device.record.used_by != UsedBy::Person,
        };
        is_eligible.then(|| self.provision_entry(&device.name))?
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
        } else if self.makes_devices(class) {
            device.record.made().is_none().then_some(Exclusion::Personal)
        } else if self.preference(device).is_some() || (class.is_declared() && self.models(class).is_empty())
        {
            None
        } else if self.models(class).is_empty() {
            Some(Exclusion::Unprovisioned)
        } else {
            Some(Exclusion::Unnamed)
        }
    }

    pub fn in_pool(&self, device: &Device) -> bool {
        self.exclusion(device).is_none()
    }

    /// Whether some request could have the device, if only by naming it.
    pub fn is_in_reach(&self, device: &Device) -> bool {
        matches!(self.exclusion(device), None | Some(Exclusion::Personal))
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
