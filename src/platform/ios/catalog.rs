//! All that simctl lists: the simulators, and the runtimes and device types that they are made from.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;

use super::files::{Plist, Snapshot};
use super::listing::{self, Availability, Entries};
use crate::error::{Code, Result};
use crate::host::wall_clock;
use crate::model::{
    DeviceId, Form, Hardware, ListedDevice, Os, OsRange, State, Status, Version, listed, same_name,
};

pub struct Catalog {
    pub devices: Vec<ListedDevice>,
    /// Simulators that can't be booted, mostly because their runtime has been removed.
    pub unavailable: Vec<ListedDevice>,
    runtimes: Vec<Runtime>,
    device_types: Vec<DeviceType>,
}

#[derive(Deserialize)]
struct Document {
    devices: Entries,
    #[serde(default)]
    runtimes: Vec<Runtime>,
    #[serde(default)]
    devicetypes: Vec<DeviceType>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Runtime {
    #[serde(default)]
    pub identifier: String,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    version: String,
    #[serde(flatten)]
    availability: Availability,
    /// Old versions of Xcode don't say.
    supported_device_types: Option<Vec<DeviceType>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DeviceType {
    pub identifier: String,
    pub name: String,
}

impl Catalog {
    /// Reads the output of `simctl list -j`.
    pub fn parse(output: &str) -> anyhow::Result<Self> {
        let Document { devices, runtimes, devicetypes } = listing::parse_json(output)?;
        let mut catalog =
            Self { devices: Vec::new(), unavailable: Vec::new(), runtimes, device_types: devicetypes };
        catalog.add(devices);
        Ok(catalog)
    }

    /// Adds those of the entries that are not here yet.
    pub(super) fn add(&mut self, entries: Entries) {
        let known: HashSet<_> = self.ids().cloned().collect();
        let now = wall_clock();
        for (key, entry) in entries.0.into_iter().filter(|(_, entry)| !known.contains(&entry.udid)) {
            let (os, version) = listing::parse_runtime(&key);
            let device = ListedDevice {
                status: entry.status(now),
                last_used: entry.last_used(),
                hardware: self.hardware(os, entry.device_type_identifier.as_deref(), &entry.name),
                // The key leaves out the patch: the runtime `iOS-26-1` may be 26.1.1.
                version: self.newest_build(&key).and_then(Runtime::version).or(version),
                os,
                id: entry.udid,
                name: entry.name,
            };
            if entry.availability.is_available() {
                self.devices.push(device);
            } else {
                self.unavailable.push(device);
            }
        }
    }

    /// The text listing and old versions of Xcode don't give a simulator's type, but its plist does.
    pub(super) fn add_types_from(&mut self, files: &Snapshot) {
        for index in 0..self.devices.len() {
            let device = &self.devices[index];
            let type_id = files.devices.get(&device.id).and_then(|plist| plist.device_type.as_deref());
            if device.hardware.type_id.is_none() {
                self.devices[index].hardware = self.hardware(device.os, type_id, &device.name);
            }
        }
    }

    /// When two builds of a runtime share an identifier, the JSON can lose that runtime's devices.
    pub(super) fn may_lack_devices(&self, files: Option<&Snapshot>) -> bool {
        let mut identifiers = HashSet::new();
        let has_twins = !self.runtimes.iter().all(|runtime| identifiers.insert(&runtime.identifier));
        let listed: HashSet<_> = self.ids().collect();
        let is_left_out = |(id, plist): (&DeviceId, &Plist)| {
            !listed.contains(id) && !plist.is_deleted && self.newest_build(&plist.runtime).is_some()
        };
        has_twins || files.is_some_and(|files| files.devices.iter().any(is_left_out))
    }

    fn ids(&self) -> impl Iterator<Item = &DeviceId> {
        self.devices.iter().chain(&self.unavailable).map(|device| &device.id)
    }

    fn hardware(&self, os: Option<Os>, type_id: Option<&str>, name: &str) -> Hardware {
        let supported =
            self.runtimes.iter().flat_map(|runtime| runtime.supported_device_types.iter().flatten());
        let device_type =
            self.device_types.iter().chain(supported).find(|it| Some(&*it.identifier) == type_id);
        Hardware {
            form: form(os, type_id.unwrap_or(name)),
            type_id: type_id.map(str::to_owned),
            type_name: device_type.map(|device_type| device_type.name.clone()),
        }
    }

    /// The newest runtime in `range` that supports the type, which is given by name or identifier.
    pub fn choose(&self, wanted: &str, range: Option<OsRange>) -> Result<(&Runtime, &DeviceType)> {
        let is_wanted = |kind: &&DeviceType| same_name(&kind.name, wanted) || kind.identifier == wanted;
        let pairs =
            self.installed().filter_map(|runtime| Some((runtime, self.types_of(runtime).find(is_wanted)?)));
        let supporting: Vec<_> = pairs.collect();
        let in_range = |runtime: &Runtime| range.is_none_or(|range| range.contains(runtime.version()));
        let best = supporting
            .iter()
            .filter(|(runtime, _)| in_range(runtime))
            .max_by_key(|(runtime, _)| runtime.version());
        best.copied().ok_or_else(|| {
            let range = range.map_or_else(String::new, |range| format!(" in the range {range}"));
            let installed = match listed(self.installed().map(|runtime| &runtime.name)) {
                names if names.is_empty() => "none".to_owned(),
                names => names,
            };
            let hint = if supporting.is_empty() {
                format!("install a runtime for it in Xcode, or change \"type\"{}", self.suggestion(wanted))
            } else {
                let names = listed(supporting.iter().map(|(runtime, _)| &runtime.name));
                format!("install one in Xcode, or change \"os\": the type is supported by {names}")
            };
            Code::NoMatch
                .because(format!("no runtime{range} supports \"{wanted}\"; installed: {installed}"))
                .hint(hint)
        })
    }

    /// The build that a runtime's simulators run on. `key` is its identifier or its name.
    fn newest_build(&self, key: &str) -> Option<&Runtime> {
        let builds = self.runtimes.iter().filter(|runtime| runtime.identifier == key || runtime.name == key);
        builds.filter(|runtime| runtime.availability.is_available()).max_by_key(|runtime| runtime.version())
    }

    /// One build for each identifier, since `simctl create` can't be told to use another.
    fn installed(&self) -> impl Iterator<Item = &Runtime> {
        let is_newest = |runtime: &&Runtime| {
            self.newest_build(&runtime.identifier).is_some_and(|newest| std::ptr::eq(newest, *runtime))
        };
        self.runtimes.iter().filter(is_newest)
    }

    fn types_of<'a>(&'a self, runtime: &'a Runtime) -> impl Iterator<Item = &'a DeviceType> {
        let is_ios = runtime.name.starts_with("iOS");
        let guessed = if is_ios { self.device_types.as_slice() } else { &[] };
        runtime.supported_device_types.as_deref().unwrap_or(guessed).iter()
    }

    fn suggestion(&self, wanted: &str) -> String {
        let by_distance: BTreeMap<_, _> = self
            .installed()
            .flat_map(|runtime| self.types_of(runtime))
            .map(|kind| (strsim::levenshtein(&kind.name.to_lowercase(), &wanted.to_lowercase()), &kind.name))
            .collect();
        by_distance.values().next().map_or_else(String::new, |name| format!("; the nearest is \"{name}\""))
    }
}

/// A simulator that simctl has not listed, as far as its plist describes it. Its status is left unknown.
pub(super) fn described_by(id: DeviceId, plist: &Plist) -> ListedDevice {
    let (os, version) = listing::parse_runtime(&plist.runtime);
    let form = form(os, plist.device_type.as_ref().unwrap_or(&plist.name));
    let hardware = Hardware { form, type_id: plist.device_type.clone(), type_name: None };
    let status = Status { state: State::Unknown, boot: None };
    ListedDevice { id, name: plist.name.clone(), os, version, hardware, last_used: None, status }
}

/// The type says what a simulator imitates. Without one, its name has to do.
fn form(os: Option<Os>, type_or_name: &str) -> Form {
    match os {
        Some(Os::Ios) if type_or_name.to_lowercase().contains("ipad") => Form::Tablet,
        Some(Os::Ios) => Form::Phone,
        Some(Os::Watch) => Form::Watch,
        Some(Os::Tv) => Form::Tv,
        Some(Os::Vision) => Form::Headset,
        Some(Os::Android) | None => Form::Unknown,
    }
}

impl Runtime {
    fn version(&self) -> Option<Version> {
        Version::leading(&self.version)
    }
}
