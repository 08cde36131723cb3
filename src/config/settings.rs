//! The settings, and their defaults.

use std::collections::BTreeMap;
use std::time::Duration;

use super::declared::DeclaredIds;
use crate::model::{Class, ClassKind, Device, DeviceId, Megabytes, NameGlob, OsRange, Ttl};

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
    pub budget: Option<Megabytes>,
    pub ios: Megabytes,
    pub android: Megabytes,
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
            capacity: BTreeMap::from([(Class::IOS, 3), (Class::ANDROID, 1)]),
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
            memory: Memory { budget: None, ios: Megabytes::from_gb(3.0), android: Megabytes::from_gb(5.0) },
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
        self.capacity
            .get(class)
            .copied()
            .unwrap_or_else(|| self.declared.get(class).map_or(0, DeclaredIds::count))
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
