//! Reading the devices that `simctl list` prints: as JSON from any Xcode since 7, and as text.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::model::{Boot, DeviceId, Keep, Os, State, Status, Timestamp, Version, shorten};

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
    pub availability: Availability,
    pub device_type_identifier: Option<String>,
    last_booted_at: Option<String>,
    last_used_at: Option<String>,
}

/// Each era's way of saying whether a device or runtime can be used.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Availability {
    is_available: Option<Value>,
    availability: Option<String>,
}

impl Availability {
    pub fn is_available(&self) -> bool {
        match &self.is_available {
            Some(flag) => flag == true || flag == "YES" || flag == 1,
            None => self.availability.as_ref().is_none_or(|text| !text.contains("unavailable")),
        }
    }
}

/// The JSON in simctl's output, whatever lines of progress come before or after it.
pub fn parse_json<T: DeserializeOwned>(output: &str) -> Result<T> {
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
        availability: Availability { is_available: None, availability: Some(remark.to_owned()) },
        device_type_identifier: None,
        last_booted_at: None,
        last_used_at: None,
    })
}

/// Reads `iOS 10.0` or `com.apple.CoreSimulator.SimRuntime.iOS-18-2`.
pub fn parse_runtime(key: &str) -> (Option<Os>, Option<Version>) {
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
