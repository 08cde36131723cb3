//! `config.json`: capacities, the pool, and housekeeping.

mod parse;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use crate::error::{Code, Result};
use crate::model::{Class, ClassKind, Device, DeviceId, Megabytes, Os, OsRange, Ttl, same_name};

const MAX_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    capacity: BTreeMap<Class, usize>,
    /// With the names that `provision` makes.
    models: BTreeMap<Class, Vec<String>>,
    declared: BTreeMap<Class, Vec<DeviceId>>,
    os: BTreeMap<Class, OsRange>,
    pub default_ttl: Ttl,
    pub grace: Duration,
    pub keep_emulator: bool,
    pub emulator_arguments: Vec<String>,
    pub max_hold: Option<Duration>,
    pub max_idle: Option<Duration>,
    pub memory: Memory,
    pub idle_shutdown: Option<Duration>,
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
            models: BTreeMap::new(),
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
            history: None,
            provision: Vec::new(),
            unknown: Vec::new(),
        }
    }
}

impl Config {
    /// Reads the file. Only a file that is absent gives the defaults, since they may widen the pool.
    pub fn load(path: &Path) -> Result<Self> {
        let refuse = |cause: String| {
            Code::Config
                .because(format!("{}{cause}", path.display()))
                .hint("fix the file, then check it with `simbroker doctor`")
        };
        let mut bytes = Vec::new();
        match File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)) {
            Ok(length) if length as u64 > MAX_BYTES => {
                return Err(refuse(": larger than the limit of 1 MiB".into()));
            }
            Ok(_) => {}
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && !path.is_symlink() => {
                return Ok(Self::default());
            }
            Err(cause) => return Err(refuse(format!(": {cause}"))),
        }
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let mut config = parse::parse(&text).map_err(|fault| refuse(format!(":{fault}")))?;
        for note in &mut config.unknown {
            *note = format!("{}:{note}", path.display());
        }
        Ok(config)
    }

    /// `ios`, `android`, then the declared classes.
    pub fn classes(&self) -> Vec<Class> {
        [Class::IOS, Class::ANDROID].into_iter().chain(self.declared.keys().cloned()).collect()
    }

    pub fn has_class(&self, class: &Class) -> bool {
        !class.is_declared() || self.declared.contains_key(class)
    }

    pub fn declared(&self, class: &Class) -> &[DeviceId] {
        self.declared.get(class).map_or(&[], Vec::as_slice)
    }

    pub fn capacity(&self, class: &Class) -> usize {
        self.capacity.get(class).copied().unwrap_or_else(|| self.declared(class).len())
    }

    /// The names in the pool, best first. None means everything.
    pub fn models(&self, class: &Class) -> &[String] {
        self.models.get(class).map_or(&[], Vec::as_slice)
    }

    pub fn os(&self, class: &Class) -> Option<OsRange> {
        self.os.get(class).copied()
    }

    /// Where `models` names the device.
    pub fn preference(&self, device: &Device) -> Option<usize> {
        self.models(&device.class).iter().position(|model| same_name(model, &device.name))
    }

    /// Whether `provision` has an entry for the device, which then holds nothing of a person's.
    pub fn is_provisioned(&self, device: &Device) -> bool {
        let mut names = self.provision.iter().flat_map(|entry| &entry.names);
        device.class == Class::IOS && names.any(|name| same_name(name, &device.name))
    }

    /// Why the device is not in the pool, if it is not.
    pub fn exclusion(&self, device: &Device) -> Option<Exclusion> {
        let class = &device.class;
        let by_default = match device.os {
            Some(Os::Ios | Os::Android) => true,
            _ => class.is_declared(),
        };
        if device.has_vanished || !self.has_class(class) {
            Some(Exclusion::Gone)
        } else if device.disabled.is_some() {
            Some(Exclusion::Disabled)
        } else if self.os(class).is_some_and(|range| !range.contains(device.version)) {
            Some(Exclusion::Os)
        } else if (by_default && self.models(class).is_empty()) || self.preference(device).is_some() {
            None
        } else {
            Some(Exclusion::Unnamed)
        }
    }

    pub fn in_pool(&self, device: &Device) -> bool {
        self.exclusion(device).is_none()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Exclusion {
    #[strum(to_string = "it is no longer there")]
    Gone,
    #[strum(to_string = "it is disabled")]
    Disabled,
    #[strum(to_string = "\"os\" in config.json rules it out")]
    Os,
    #[strum(to_string = "\"models\" in config.json does not name it")]
    Unnamed,
}
