//! `config.json`: capacities, the pool, and housekeeping.

mod file;
mod parse;

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::sync::OnceLock;
use std::time::Duration;

use serde::Serialize;

pub use self::file::ProjectDefaults;
#[cfg(test)]
pub use self::parse::parse;
use crate::model::{
    Class, ClassKind, Creator, Device, DeviceId, Hardware, MachineMemory, Megabytes, NameGlob, OsRange, Ttl,
    UsedBy, Version, is_named_like_made, same_name,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub(super) capacity: BTreeMap<Class, usize>,
    pub(super) max_devices: BTreeMap<Class, usize>,
    pub(super) models: BTreeMap<Class, Vec<String>>,
    /// Those of the models that can be read as a glob, each with its position.
    pub(super) globs: BTreeMap<Class, Vec<(usize, NameGlob)>>,
    pub(super) declared: BTreeMap<Class, DeclaredIds>,
    pub(super) os: BTreeMap<Class, OsRange>,
    pub default_ttl: Ttl,
    pub grace: Duration,
    pub keep_emulator: bool,
    pub emulator_arguments: Vec<String>,
    pub max_hold: Option<Duration>,
    pub max_idle: Option<Duration>,
    pub memory: Memory,
    pub idle_shutdown: Option<Duration>,
    pub keep_devices: Duration,
    pub history: Option<Duration>,
    pub provision: Vec<Provision>,
    /// A sentence for each key or class that means nothing to this version.
    pub unknown: Vec<String>,
}

/// One budget for simulators and emulators together, and what each one costs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Memory {
    pub budget: Budget,
    pub ios: Megabytes,
    pub android: Megabytes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Budget {
    /// A share of the RAM. It gives way to a caller that is alone on the machine.
    Default,
    Off,
    Set(Megabytes),
}

impl Budget {
    /// The rest is for the system and the builds.
    const SHARE_OF_RAM: f64 = 0.6;

    pub fn on(self, machine: MachineMemory) -> Option<Megabytes> {
        match self {
            Self::Default => machine.ram.map(|ram| Megabytes::from_gb(ram.as_gb() * Self::SHARE_OF_RAM)),
            Self::Off => None,
            Self::Set(budget) => Some(budget),
        }
    }
}

impl Memory {
    pub fn cost(&self, class: &Class) -> Megabytes {
        match class.kind() {
            ClassKind::Simulator => self.ios,
            ClassKind::Emulator => self.android,
            ClassKind::Declared => Megabytes::ZERO,
        }
    }
}

/// Simulators that `simbroker provision` makes.
#[derive(Clone, Debug, PartialEq)]
pub struct Provision {
    pub names: Vec<String>,
    pub device_type: String,
    pub os: Option<OsRange>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            capacity: BTreeMap::new(),
            max_devices: BTreeMap::from([(Class::IOS, 12), (Class::ANDROID, 6)]),
            models: BTreeMap::new(),
            globs: BTreeMap::new(),
            declared: BTreeMap::new(),
            os: BTreeMap::new(),
            default_ttl: Ttl::DEFAULT,
            grace: Duration::from_secs(5),
            keep_emulator: false,
            emulator_arguments: Vec::new(),
            max_hold: None,
            max_idle: Some(Duration::from_mins(10)),
            memory: Memory {
                budget: Budget::Default,
                ios: Megabytes::from_gb(3.0),
                android: Megabytes::from_gb(5.0),
            },
            idle_shutdown: Some(Duration::from_mins(15)),
            keep_devices: Duration::from_hours(1),
            history: None,
            provision: Vec::new(),
            unknown: Vec::new(),
        }
    }
}

impl Config {
    /// `ios`, `android`, then the declared classes.
    pub fn classes(&self) -> Vec<Class> {
        [Class::IOS, Class::ANDROID].into_iter().chain(self.declared.keys().cloned()).collect()
    }

    pub fn has_class(&self, class: &Class) -> bool {
        !class.is_declared() || self.declared.contains_key(class)
    }

    pub fn declared(&self, class: &Class) -> &[DeviceId] {
        self.declared.get(class).map_or(&[], DeclaredIds::ids)
    }

    /// Where the device stands among those of its declared class. It takes constant time.
    pub fn declared_position(&self, device: &Device) -> Option<usize> {
        self.declared.get(&device.class)?.position(&device.id)
    }

    /// The declared class that has a device with this id.
    pub fn class_declaring(&self, id: &DeviceId) -> Option<&Class> {
        self.declared.iter().find(|(_, devices)| devices.position(id).is_some()).map(|(class, _)| class)
    }

    pub fn has_declared_classes(&self) -> bool {
        !self.declared.is_empty()
    }

    pub fn capacity(&self, class: &Class) -> usize {
        self.capacity.get(class).copied().unwrap_or_else(|| match class.kind() {
            ClassKind::Simulator => 3,
            ClassKind::Emulator => 1,
            ClassKind::Declared => self.declared.get(class).map_or(0, DeclaredIds::count),
        })
    }

    pub fn sets_capacity(&self, class: &Class) -> bool {
        self.capacity.contains_key(class)
    }

    /// How many devices of the class may have been made on demand.
    pub fn max_devices(&self, class: &Class) -> usize {
        self.max_devices.get(class).copied().unwrap_or(0).max(self.capacity(class))
    }

    pub fn is_closed(&self, class: &Class) -> bool {
        self.capacity(class) == 0
    }

    /// Closing a class is how a machine that lacks its tool says to leave that tool alone.
    pub fn may_ask_tool(&self, class: &Class) -> bool {
        !(class.has_intrusive_tool() && self.is_closed(class))
    }

    /// For asking what would happen with another capacity.
    pub fn set_capacity(&mut self, class: Class, capacity: usize) {
        self.capacity.insert(class, capacity);
    }

    /// For asking what would happen if the class had a fixed pool.
    pub fn lend_all(&mut self, class: Class) {
        self.globs.insert(class.clone(), "*".parse().into_iter().map(|glob| (0, glob)).collect());
        self.models.insert(class, vec!["*".to_owned()]);
    }

    /// The names and globs of the devices that are lent, best first.
    pub fn models(&self, class: &Class) -> &[String] {
        self.models.get(class).map_or(&[], Vec::as_slice)
    }

    pub fn os(&self, class: &Class) -> Option<OsRange> {
        self.os.get(class).copied()
    }
}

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
        } else if device.record.creator.is_none() && is_named_like_made(device) && !self.names_exactly(device)
        {
            // It may be the self-test's, which will delete it, so no pattern lends it.
            Some(Exclusion::Unnamed)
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

/// The devices of a declared class. The config is read many times, so a range of ports stays two numbers.
#[derive(Clone, Debug)]
pub enum DeclaredIds {
    List { ids: Vec<DeviceId>, positions: HashMap<DeviceId, usize> },
    Range { numbers: RangeInclusive<usize>, ids: OnceLock<Vec<DeviceId>> },
}

impl DeclaredIds {
    pub fn list(ids: Vec<DeviceId>) -> Self {
        Self::List { positions: ids.iter().cloned().zip(0..).collect(), ids }
    }

    pub fn range(numbers: RangeInclusive<usize>) -> Self {
        Self::Range { numbers, ids: OnceLock::new() }
    }

    pub fn ids(&self) -> &[DeviceId] {
        match self {
            Self::List { ids, .. } => ids,
            Self::Range { numbers, ids } => ids.get_or_init(|| {
                numbers.clone().map(|number| DeviceId::trusted(number.to_string())).collect()
            }),
        }
    }

    pub fn count(&self) -> usize {
        match self {
            Self::List { ids, .. } => ids.len(),
            Self::Range { numbers, .. } => numbers.end() - numbers.start() + 1,
        }
    }

    pub fn position(&self, id: &DeviceId) -> Option<usize> {
        match self {
            Self::List { positions, .. } => positions.get(id).copied(),
            Self::Range { numbers, .. } => {
                as_number(id).filter(|number| numbers.contains(number)).map(|number| number - numbers.start())
            }
        }
    }

    /// An id that this range shares with `other`.
    pub fn overlap_of_range(&self, other: &Self) -> Option<DeviceId> {
        match (self, other) {
            (Self::List { .. }, _) => None,
            (Self::Range { .. }, Self::List { ids, .. }) => {
                ids.iter().find(|id| self.position(id).is_some()).cloned()
            }
            (Self::Range { numbers, .. }, Self::Range { numbers: others, .. }) => {
                let first = *numbers.start().max(others.start());
                (numbers.contains(&first) && others.contains(&first))
                    .then(|| DeviceId::trusted(first.to_string()))
            }
        }
    }
}

/// Only the spelling that a range gives: `08082` and `+8082` are other ids.
fn as_number(id: &DeviceId) -> Option<usize> {
    let id = id.as_str();
    id.parse().ok().filter(|_| id == "0" || !id.starts_with(['0', '+']))
}

/// Whether a range's ids have been written out yet makes no difference.
impl PartialEq for DeclaredIds {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::List { ids, .. }, Self::List { ids: others, .. }) => ids == others,
            (Self::Range { numbers, .. }, Self::Range { numbers: others, .. }) => numbers == others,
            _ => false,
        }
    }
}
