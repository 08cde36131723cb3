//! CoreSimulator's own files: one folder a device, each with a `device.plist`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use nix::dir::Dir;
use nix::fcntl::{AtFlags, OFlag};
use nix::sys::stat::{Mode, fstatat};
use serde::{Deserialize, Serialize};

use super::catalog::{Catalog, unmarked_boot};
use crate::host::{content_stamp, file_stamp, user_home, wall_clock};
use crate::model::{Boot, DataStamps, DeviceId, ListedDevice, State, Status, Timestamp, Traces, Version};

/// File times advance in ticks, so a file this new could change again and look the same.
const SETTLING: Duration = Duration::from_millis(20);

pub struct DeviceSet(Option<PathBuf>);

/// Changes when any device's plist is made, removed or written.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint(u64);

pub struct DeviceFiles {
    pub fingerprint: Option<Fingerprint>,
    pub devices: BTreeMap<DeviceId, Plist>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plist {
    pub name: String,
    #[serde(default)]
    pub runtime: String,
    pub device_type: Option<String>,
    #[serde(default)]
    pub is_deleted: bool,
    state: i64,
    last_booted_at: Option<plist::Date>,
    last_used_at: Option<plist::Date>,
    #[serde(skip, default = "wall_clock")]
    written: Timestamp,
}

impl DeviceSet {
    pub fn default_set() -> Self {
        Self::in_developer_folder("CoreSimulator/Devices")
    }

    fn in_developer_folder(set: &str) -> Self {
        Self(user_home().map(|home| home.join("Library/Developer").join(set)))
    }

    /// It costs one `stat` for each device. There is none while a file is so new that a change might not show.
    pub fn fingerprint(&self) -> Option<Fingerprint> {
        let now = wall_clock();
        let (folder, ids) = self.open()?;
        let mut sum = 0_u64;
        for id in ids {
            let file =
                fstatat(&folder, [id.as_str(), "/device.plist"].concat().as_str(), AtFlags::empty()).ok();
            let identity = file.map(|file| (file.st_ino, file.st_size, file.st_ctime, file.st_ctime_nsec));
            let changed = identity.map(|(.., seconds, nanos)| Timestamp(seconds * 1000 + nanos / 1_000_000));
            if changed.is_some_and(|changed| now.since(changed) < SETTLING) {
                return None;
            }
            let mut hasher = DefaultHasher::new();
            (id, identity).hash(&mut hasher);
            // A sum, because a folder lists its entries in any order.
            sum = sum.wrapping_add(hasher.finish());
        }
        Some(Fingerprint(sum))
    }

    /// Every device, or nothing if the folder or any plist in it can't be read.
    pub fn snapshot(&self) -> Option<DeviceFiles> {
        // Taken first, so that a change during the reading shows next time.
        let fingerprint = self.fingerprint();
        let mut devices = BTreeMap::new();
        for id in self.open()?.1 {
            match self.device(&id) {
                Some(plist) => drop(devices.insert(id, plist)),
                // A folder with no plist is a device still to be made, or the remains of one.
                None if !self.plist_path(&id)?.try_exists().ok()? => {}
                None => {
                    tracing::debug!(%id, "a simulator's device.plist can't be read");
                    return None;
                }
            }
        }
        Some(DeviceFiles { fingerprint, devices })
    }

    pub fn device(&self, id: &DeviceId) -> Option<Plist> {
        let path = self.plist_path(id)?;
        let plist = plist::from_bytes(&fs::read(&path).ok()?).ok()?;
        Some(Plist { written: path.metadata().ok()?.modified().ok()?.into(), ..plist })
    }

    /// The devices whose plists can be read, less those that are being deleted.
    fn readable_devices(&self) -> impl Iterator<Item = (DeviceId, Plist)> {
        let ids = self.open().into_iter().flat_map(|(_, ids)| ids);
        ids.filter_map(|id| self.device(&id).filter(|plist| !plist.is_deleted).map(|plist| (id, plist)))
    }

    fn plist_path(&self, id: &DeviceId) -> Option<PathBuf> {
        Some(self.folder_of(id)?.join("device.plist"))
    }

    pub fn folder_of(&self, id: &DeviceId) -> Option<PathBuf> {
        Some(self.0.as_ref()?.join(id.as_str()))
    }

    pub fn traces(&self, id: &DeviceId) -> Option<Traces> {
        let (plist, folder) = (self.device(id)?, self.folder_of(id)?);
        let while_down =
            content_stamp(&folder.join("device.plist")).filter(|_| plist.status() == Some(Status::DOWN));
        let stamps = DataStamps { data: file_stamp(&folder.join("data")), while_down };
        Some(Traces { last_used: plist.last_used(), stamps })
    }

    fn open(&self) -> Option<(Dir, Vec<DeviceId>)> {
        let mut folder =
            Dir::open(self.0.as_ref()?, OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty()).ok()?;
        let mut ids = Vec::new();
        for entry in folder.iter() {
            let name = entry.ok()?.file_name().to_string_lossy().into_owned();
            // Besides devices, the folder holds dot files and device_set.plist.
            if !name.contains('.') {
                ids.push(DeviceId::trusted(name));
            }
        }
        Some((folder, ids))
    }
}

impl Plist {
    /// Tools disagree on the states in between, so those are left to simctl.
    pub fn status(&self) -> Option<Status> {
        match self.state {
            // It is being created, and can be stuck in that for good.
            0 => Some(Status { state: State::Unknown, boot: None }),
            1 => Some(Status::DOWN),
            3 => Some(Status { state: State::Booted, boot: Some(self.boot()) }),
            _ => None,
        }
    }

    /// Xcode 27 writes `lastUsedAt`, and leaves the `lastBootedAt` of an older Xcode as it was.
    pub fn last_used(&self) -> Option<Timestamp> {
        timestamp(self.last_booted_at).max(timestamp(self.last_used_at))
    }

    /// The present boot of a running device. Every boot rewrites the file.
    pub fn boot(&self) -> Boot {
        let mark = self.last_used().unwrap_or(self.written).to_string();
        Boot { mark, not_before: timestamp(self.last_booted_at), ..unmarked_boot(self.written) }
    }
}

fn timestamp(date: Option<plist::Date>) -> Option<Timestamp> {
    date.map(|date| SystemTime::from(date).into())
}

/// Whether any simulator has ever been made for this user. No tool is asked.
pub fn has_simulators_on_disk() -> bool {
    DeviceSet::default_set().open().is_some_and(|(_, ids)| !ids.is_empty())
}

/// Whether the simulator's own file says that it is booting or booted. No tool is asked.
pub fn is_up_on_disk(id: &DeviceId) -> Option<bool> {
    DeviceSet::default_set().device(id).map(|plist| matches!(plist.state, 2 | 3))
}

/// The id, name and status of each simulator whose own file says that it is booted. No tool is asked.
pub fn booted_on_disk() -> Vec<(DeviceId, String, Status)> {
    let booted = |(id, plist): (DeviceId, Plist)| {
        let status = plist.status().filter(|status| status.state == State::Booted)?;
        Some((id, plist.name, status))
    };
    DeviceSet::default_set().readable_devices().filter_map(booted).collect()
}

/// The names of the running clones that xcodebuild makes for parallel tests. simctl doesn't list them.
pub fn running_test_clones() -> Vec<String> {
    let clones = DeviceSet::in_developer_folder("XCTestDevices");
    let running = clones.readable_devices().filter(|(_, plist)| plist.state > 1);
    let mut names: Vec<_> = running.map(|(_, plist)| plist.name).collect();
    names.sort();
    names
}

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
