//! Whether the files on disk can stand in for simctl, and the listing that they then give.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::catalog::Catalog;
use super::files::{DeviceFiles, Fingerprint};
use crate::model::{DeviceId, ListedDevice, State, Version};

/// What simctl last said that the files can't say. It exists only if the two agreed in all else.
#[derive(Clone, Serialize, Deserialize)]
pub struct Trust {
    pub fingerprint: Option<Fingerprint>,
    /// On disk, but unavailable or left out by simctl.
    unavailable: Vec<DeviceId>,
    /// The version of each runtime that a plist names.
    versions: BTreeMap<String, Option<Version>>,
}

/// Why the files can't be used, for the log.
type Doubt = String;

impl Trust {
    /// Compares simctl's answer with the files as they were `before` and `after` it was asked.
    pub fn establish(catalog: &Catalog, before: &DeviceFiles, after: &DeviceFiles) -> Result<Self, Doubt> {
        if catalog.devices.is_empty() {
            // A simctl in trouble may list nothing, and that must not stand for five minutes.
            return Err("simctl listed no simulator".to_owned());
        }
        let told: HashMap<_, _> = catalog.devices.iter().map(|device| (&device.id, device)).collect();
        let mut trust =
            Self { fingerprint: after.fingerprint, unavailable: Vec::new(), versions: BTreeMap::new() };
        for (id, plist) in &before.devices {
            // simctl may leave out a simulator that is still being made, and list it a moment later.
            let is_settled = plist.status().is_some_and(|status| status.state != State::Unknown);
            if let Some(device) = told.get(id) {
                trust.versions.insert(plist.runtime.clone(), device.version);
            } else if is_settled || catalog.unavailable.iter().any(|device| device.id == *id) {
                trust.unavailable.push(id.clone());
            }
        }
        let read = trust.explain(after, catalog.devices.iter().cloned())?;
        if read.len() != catalog.devices.len() {
            return Err(format!("simctl listed {} simulators, and the files {}", told.len(), read.len()));
        }
        for device in read {
            if (&device.name, device.status.state) != (&told[&device.id].name, told[&device.id].status.state)
            {
                return Err(format!("simctl and the plist of {} disagree", device.id));
            }
        }
        Ok(trust)
    }

    /// The known devices as the files now show them, unless the files show something that only simctl can judge.
    pub fn explain(
        &self,
        files: &DeviceFiles,
        known: impl Iterator<Item = ListedDevice>,
    ) -> Result<Vec<ListedDevice>, Doubt> {
        let mut known: HashMap<_, _> = known.map(|device| (device.id.clone(), device)).collect();
        let unavailable: HashSet<_> = self.unavailable.iter().collect();
        let mut devices = Vec::new();
        for (id, plist) in &files.devices {
            if unavailable.contains(id) || plist.is_deleted {
                continue;
            }
            let device = known.remove(id).ok_or_else(|| format!("{id} is new"))?;
            if self.versions.get(&plist.runtime) != Some(&device.version) {
                return Err(format!("{id} has moved to another runtime"));
            }
            let status = plist.status().ok_or_else(|| format!("{id} is between two states"))?;
            let last_used = plist.last_used().or(device.last_used);
            devices.push(ListedDevice { name: plist.name.clone(), status, last_used, ..device });
        }
        Ok(devices)
    }
}
