//! All that simctl lists: the simulators, and the runtimes and device types that they are made from.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::files::{DeviceFiles, Plist};
use crate::host::wall_clock;
use crate::model::{
    Boot, DeviceId, Form, Hardware, Keep, ListedDevice, Os, State, Status, Timestamp, Version, shorten,
};

pub struct Catalog {
    pub devices: Vec<ListedDevice>,
    /// Simulators that can't be booted, mostly because their runtime has been removed.
    pub unavailable: Vec<ListedDevice>,
    runtimes: Vec<Runtime>,
    device_types: Vec<DeviceType>,
}

#[derive(Deserialize)]
struct CatalogJson {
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
    #[serde(default)]
    buildversion: String,
    #[serde(flatten)]
    availability: AvailabilityFields,
    /// Old versions of Xcode don't say.
    supported_device_types: Option<Vec<DeviceType>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceType {
    pub identifier: String,
    pub name: String,
    min_runtime_version: Option<u64>,
}

impl Catalog {
    /// Reads the output of `simctl list -j`.
    pub fn parse(output: &str) -> anyhow::Result<Self> {
        let CatalogJson { devices, runtimes, devicetypes } = parse_json(output)?;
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
            let (os, version) = parse_runtime(&key);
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
    pub(super) fn add_types_from(&mut self, files: &DeviceFiles) {
        for index in 0..self.devices.len() {
            let device = &self.devices[index];
            let type_id = files.devices.get(&device.id).and_then(|plist| plist.device_type.as_deref());
            if device.hardware.type_id.is_none() {
                self.devices[index].hardware = self.hardware(device.os, type_id, &device.name);
            }
        }
    }

    /// When two builds of a runtime share an identifier, the JSON can lose that runtime's devices.
    pub(super) fn may_lack_devices(&self, files: Option<&DeviceFiles>) -> bool {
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

    /// Changes when a runtime or a device type comes or goes.
    pub(super) fn fingerprint(&self) -> u64 {
        let types_of = |runtime| self.types_of(runtime).map(|kind| &kind.identifier).collect::<Vec<_>>();
        let offered: BTreeMap<_, _> = self
            .installed()
            .map(|runtime| (&runtime.identifier, (&runtime.version, types_of(runtime))))
            .collect();
        BuildHasherDefault::<DefaultHasher>::new().hash_one(offered)
    }

    /// The build that a runtime's simulators run on. `key` is its identifier or its name.
    fn newest_build(&self, key: &str) -> Option<&Runtime> {
        let builds = self.runtimes.iter().filter(|runtime| runtime.identifier == key || runtime.name == key);
        builds.filter(|runtime| runtime.availability.is_available()).max_by_key(|runtime| runtime.version())
    }

    /// One build for each identifier, since `simctl create` can't be told to use another.
    pub(super) fn installed(&self) -> impl Iterator<Item = &Runtime> {
        let is_newest = |runtime: &&Runtime| {
            self.newest_build(&runtime.identifier).is_some_and(|newest| std::ptr::eq(newest, *runtime))
        };
        self.runtimes.iter().filter(is_newest)
    }

    pub(super) fn types_of<'a>(&'a self, runtime: &'a Runtime) -> impl Iterator<Item = &'a DeviceType> {
        let is_ios = runtime.name.starts_with("iOS");
        let guessed = if is_ios { self.device_types.as_slice() } else { &[] };
        runtime.supported_device_types.as_deref().unwrap_or(guessed).iter()
    }

    /// The oldest OS that a type can run, which tells how new the type is.
    pub(super) fn first_os_of(&self, kind: &DeviceType) -> Option<u64> {
        self.device_types.iter().find(|it| it.identifier == kind.identifier)?.min_runtime_version
    }
}

/// A simulator that simctl has not listed, as far as its plist describes it. Its status is left unknown.
pub(super) fn described_by(id: DeviceId, plist: &Plist) -> ListedDevice {
    let (os, version) = parse_runtime(&plist.runtime);
    let form = form(os, plist.device_type.as_ref().unwrap_or(&plist.name));
    let hardware = Hardware { form, type_id: plist.device_type.clone(), type_name: None };
    let status = Status { state: State::Unknown, boot: None };
    ListedDevice { id, name: plist.name.clone(), os, version, hardware, last_used: None, status }
}

/// The type says what a simulator imitates. Without one, its name has to do.
pub(super) fn form(os: Option<Os>, type_or_name: &str) -> Form {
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
    pub fn version(&self) -> Option<Version> {
        Version::leading(&self.version)
    }

    pub fn os(&self) -> Option<Os> {
        parse_runtime(&self.identifier).0
    }

    /// No key marks a beta, but its build is like `21C5046b`: four digits from 5000, and then a letter.
    pub fn seems_beta(&self) -> bool {
        let number =
            self.buildversion.split(char::is_alphabetic).nth(1).and_then(|it| it.parse::<u32>().ok());
        number.is_some_and(|it| (5000..10_000).contains(&it))
            && self.buildversion.ends_with(char::is_alphabetic)
    }
}

/// Each device with the key of its runtime. Two builds of a runtime can put one key in the JSON twice, and
/// a map would keep only the devices of the second.
pub struct Entries(pub Vec<(String, DeviceEntry)>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceEntry {
    pub udid: DeviceId,
    pub name: String,
    state: String,
    #[serde(flatten)]
    pub availability: AvailabilityFields,
    pub device_type_identifier: Option<String>,
    last_booted_at: Option<String>,
    last_used_at: Option<String>,
}

/// Each era's way of saying whether a device or runtime can be used.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AvailabilityFields {
    is_available: Option<Value>,
    availability: Option<String>,
}

impl AvailabilityFields {
    fn is_available(&self) -> bool {
        match &self.is_available {
            Some(flag) => flag == true || flag == "YES" || flag == 1,
            None => self.availability.as_ref().is_none_or(|text| !text.contains("unavailable")),
        }
    }
}

/// The JSON in simctl's output, whatever lines of progress come before or after it.
fn parse_json<T: DeserializeOwned>(output: &str) -> Result<T> {
    let noise: usize =
        output.split_inclusive('\n').take_while(|line| !line.starts_with('{')).map(str::len).sum();
    T::deserialize(&mut serde_json::Deserializer::from_str(&output[noise..])).with_context(|| {
        let start = shorten(output.trim(), 80, Keep::Start);
        format!("can't read what `xcrun simctl list -j` printed, which begins {start:?}")
    })
}

/// Reads `simctl list devices`, in which a heading such as `-- iOS 26.0 --` comes before each runtime's devices.
pub fn parse_text(output: &str) -> Entries {
    let mut entries = Vec::new();
    let mut heading = None;
    for line in output.lines().map(str::trim_end) {
        if let Some(title) = line.strip_prefix("-- ").and_then(|rest| rest.strip_suffix(" --")) {
            heading = Some(title.trim_start_matches("Unavailable: "));
        } else if line.starts_with("== ") {
            heading = None;
        } else if let Some((runtime, entry)) = heading.zip(parse_text_line(line)) {
            entries.push((runtime.to_owned(), entry));
        }
    }
    Entries(entries)
}

/// Reads `iPad (A16) (UDID) (Shutdown)`, which may go on with `(unavailable, …)`.
fn parse_text_line(line: &str) -> Option<DeviceEntry> {
    // A name can hold anything, so the UDID is looked for from the end.
    let (name, udid, rest) = line.rmatch_indices(" (").find_map(|(at, _)| {
        let (udid, rest) = line[at + 2..].split_once(") (")?;
        uuid::Uuid::try_parse(udid).is_ok().then(|| (&line[..at], udid, rest))
    })?;
    let (state, remark) = rest.split_once(')')?;
    Some(DeviceEntry {
        udid: DeviceId::trusted(udid),
        name: name.trim_start().to_owned(),
        state: state.to_owned(),
        availability: AvailabilityFields { is_available: None, availability: Some(remark.to_owned()) },
        device_type_identifier: None,
        last_booted_at: None,
        last_used_at: None,
    })
}

/// Reads `iOS 10.0` or `com.apple.CoreSimulator.SimRuntime.iOS-18-2`.
fn parse_runtime(key: &str) -> (Option<Os>, Option<Version>) {
    let name = key.trim_start_matches("com.apple.CoreSimulator.SimRuntime.");
    let (os, version) = name.split_once([' ', '-']).unwrap_or((name, ""));
    (os.parse().ok(), Version::leading(version))
}

/// A boot of which nothing is known but that it has begun by `now`.
pub fn unmarked_boot(now: Timestamp) -> Boot {
    Boot { mark: String::new(), not_before: None, not_after: now, process: None, port: None }
}

impl DeviceEntry {
    fn last_booted(&self) -> Option<Timestamp> {
        self.last_booted_at.as_ref()?.parse().ok()
    }

    /// Xcode 27 writes `lastUsedAt`, and leaves the `lastBootedAt` of an older Xcode as it was.
    pub fn last_used(&self) -> Option<Timestamp> {
        self.last_booted().max(self.last_used_at.as_ref().and_then(|time| time.parse().ok()))
    }

    pub fn status(&self, now: Timestamp) -> Status {
        let state = match self.state.as_str() {
            "Booted" => State::Booted,
            "Booting" => State::Booting,
            "Shutting Down" => State::ShuttingDown,
            "Shutdown" => return Status::DOWN,
            _ => return Status { state: State::Unknown, boot: None },
        };
        let whole_second = self.last_used();
        let boot = Boot {
            mark: whole_second.map(|second| second.to_string()).unwrap_or_default(),
            // Using a device may move lastUsedAt, so that one can't show how early a boot began.
            not_before: self.last_booted(),
            ..unmarked_boot(whole_second.map_or(now, |second| now.min(second + Duration::from_secs(1))))
        };
        Status { state, boot: Some(boot) }
    }
}

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("devices by runtime")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((runtime, entries)) = map.next_entry::<String, Vec<DeviceEntry>>()? {
            self.0.extend(entries.into_iter().map(|entry| (runtime.clone(), entry)));
        }
        Ok(self)
    }
}
