//! Reading `simctl list -j`, from any Xcode since 7.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::{Boot, DeviceId, ListedDevice, Os, State, Status, Timestamp, Version};

#[derive(Deserialize)]
struct Document {
    devices: BTreeMap<String, Vec<Entry>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    udid: DeviceId,
    name: String,
    state: String,
    #[serde(flatten)]
    availability: Availability,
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
    pub fn holds(&self) -> bool {
        match &self.is_available {
            Some(flag) => flag == true || flag == "YES" || flag == 1,
            None => self.availability.as_ref().is_none_or(|text| !text.contains("unavailable")),
        }
    }
}

/// The available devices.
pub fn parse(output: &str, now: Timestamp) -> Result<Vec<ListedDevice>> {
    let mut devices = Vec::new();
    for (runtime, entries) in document::<Document>(output)?.devices {
        let (os, version) = parse_runtime(&runtime);
        for entry in entries.into_iter().filter(|entry| entry.availability.holds()) {
            devices.push(ListedDevice {
                status: entry.status(now),
                id: entry.udid,
                name: entry.name,
                os,
                version,
                hardware: Default::default(),
                last_used: None,
            });
        }
    }
    Ok(devices)
}

/// The JSON in simctl's output, whatever lines of progress come before or after it.
pub fn document<T: DeserializeOwned>(output: &str) -> Result<T> {
    let noise: usize =
        output.split_inclusive('\n').take_while(|line| !line.starts_with('{')).map(str::len).sum();
    T::deserialize(&mut serde_json::Deserializer::from_str(&output[noise..])).with_context(|| {
        let start: String = output.trim().chars().take(80).collect();
        format!("can't read what `xcrun simctl list -j` printed, which begins {start:?}")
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

impl Entry {
    fn status(&self, now: Timestamp) -> Status {
        let state = match self.state.as_str() {
            "Booted" => State::Booted,
            "Booting" => State::Booting,
            "Shutting Down" => State::ShuttingDown,
            "Shutdown" => return Status::DOWN,
            _ => return Status::default(),
        };
        // Using a device may move lastUsedAt, so that one can't show how early a boot began.
        let stamp = self.last_booted_at.as_ref().or(self.last_used_at.as_ref());
        let whole_second = stamp.and_then(|stamp| stamp.parse::<Timestamp>().ok());
        let boot = Boot {
            mark: stamp.cloned().unwrap_or_default(),
            not_before: self.last_booted_at.as_ref().and(whole_second),
            ..unmarked_boot(whole_second.map_or(now, |second| now.min(second + Duration::from_secs(1))))
        };
        Status { state, boot: Some(boot) }
    }
}
