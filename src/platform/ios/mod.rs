//! iOS simulators, through `xcrun simctl` and the files that CoreSimulator keeps.

mod catalog;
mod files;
mod listing;
mod simctl;

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

pub use catalog::Catalog;
pub use files::{is_up_on_disk, running_test_clones};
pub use simctl::Simctl;

use self::files::{DeviceSet, Fingerprint, Snapshot};
use super::{ChoreContext, Listing, Platform, remember};
use crate::host::{CancelCheck, find_on_path, wall_clock};
use crate::model::{Boot, ChoreKind, Device, DeviceId, ListedDevice, State, Status, brief};

const LOOK_LIMIT: Duration = Duration::from_secs(10);

pub struct Ios {
    files: DeviceSet,
    /// Present if the files agreed with simctl when it was last asked.
    trust: Option<Trust>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Trust {
    fingerprint: Option<Fingerprint>,
    /// On disk, but left out by simctl. The files don't say which devices are unavailable.
    unavailable: Vec<DeviceId>,
}

impl Ios {
    pub fn new(trust: Option<Trust>) -> Self {
        Self { files: DeviceSet::default_set(), trust }
    }

    fn fresh_status(&self, id: &DeviceId, cancel: &dyn CancelCheck) -> Result<Status> {
        let listed =
            self.list_with_tool(&[], LOOK_LIMIT, cancel)?.devices.into_iter().find(|seen| seen.id == *id);
        // One that has been deleted is as down as can be.
        Ok(listed.map_or(Status::DOWN, |seen| seen.status))
    }
}

/// The known devices as the files now show them, unless the files show a new device or an unclear state.
fn explain(
    snapshot: &Snapshot,
    known: impl Iterator<Item = ListedDevice>,
    unavailable: &[DeviceId],
) -> Option<Vec<ListedDevice>> {
    let mut known: HashMap<_, _> = known.map(|seen| (seen.id.clone(), seen)).collect();
    let unavailable: HashSet<_> = unavailable.iter().collect();
    let present =
        snapshot.devices.iter().filter(|(id, plist)| !unavailable.contains(id) && !plist.is_deleted);
    present
        .map(|(id, plist)| {
            Some(ListedDevice { name: plist.name.clone(), status: plist.status()?, ..known.remove(id)? })
        })
        .collect()
}

impl Platform for Ios {
    fn tools(&self) -> Option<String> {
        find_on_path("xcrun").map(|xcrun| xcrun.display().to_string())
    }

    fn is_unchanged(&self) -> bool {
        let last = self.trust.as_ref().and_then(|trust| trust.fingerprint);
        last.is_some() && last == self.files.fingerprint()
    }

    fn list_from_files(&self, known: &[Device]) -> Option<Listing> {
        let unavailable = self.trust.clone()?.unavailable;
        let snapshot = self.files.snapshot()?;
        let devices = explain(&snapshot, known.iter().map(Device::listed_as), &unavailable)?;
        Some(Listing { devices, cache: remember(&Trust { fingerprint: snapshot.fingerprint, unavailable }) })
    }

    fn list_with_tool(&self, _: &[Device], limit: Duration, cancel: &dyn CancelCheck) -> Result<Listing> {
        // Read first, so that a device made while simctl runs is not taken for an unavailable one.
        let before = self.files.snapshot();
        let mut devices = listing::parse(&Simctl::find()?.list(limit, cancel)?, wall_clock())?;
        let Some((before, after)) = before.zip(self.files.snapshot()) else {
            return Ok(Listing { devices, cache: remember(&()) });
        };
        for seen in &mut devices {
            let Some(plist) = after.devices.get(&seen.id) else { continue };
            let changed_meanwhile =
                before.devices.get(&seen.id).is_some_and(|old| old.status() != plist.status());
            if let Some(newer) = plist.status().filter(|_| changed_meanwhile) {
                seen.status = newer;
            } else if let Some(boot) = &mut seen.status.boot {
                // A boot must have one mark, whether it is seen through simctl or through its file.
                *boot = Boot { not_before: boot.not_before, ..plist.boot() };
            }
        }
        let listed: HashMap<_, _> = devices.iter().map(|seen| (&seen.id, seen)).collect();
        let is_unavailable =
            |id: &DeviceId| !listed.contains_key(id) && before.devices[id].status().is_some();
        let unavailable: Vec<_> = before.devices.keys().filter(|id| is_unavailable(id)).cloned().collect();
        let agrees = |read: &ListedDevice| {
            let told = listed[&read.id];
            (&read.name, read.status.state) == (&told.name, told.status.state)
        };
        // A simctl that is not itself may list nothing, and that must not stand for five minutes.
        let is_trusted = !devices.is_empty()
            && explain(&after, devices.iter().cloned(), &unavailable)
                .is_some_and(|read| read.len() == devices.len() && read.iter().all(agrees));
        let trust = is_trusted.then_some(Trust { fingerprint: after.fingerprint, unavailable });
        Ok(Listing { devices, cache: remember(&trust) })
    }

    fn status_from_files(&self, device: &Device) -> Option<Status> {
        self.trust.as_ref().and_then(|_| self.files.device(&device.id)?.status())
    }

    fn status(&self, device: &Device, cancel: &dyn CancelCheck) -> Result<Status> {
        self.status_from_files(device).map_or_else(|| self.fresh_status(&device.id, cancel), Ok)
    }

    fn boot(&self, device: &Device, chore: &dyn ChoreContext) -> Result<Status> {
        let simctl = Simctl::find()?;
        let deadline = Instant::now() + ChoreKind::Boot.limit();
        if simctl.boot(&device.id, deadline, chore)? {
            chore.record_launch(None)?;
        }
        simctl.await_usable(&device.id, deadline, chore)?;
        // A listing can take seconds just after a boot. Its failure doesn't undo the boot.
        let seen = match self.files.device(&device.id) {
            Some(plist) => Some(plist.boot()),
            None => self.fresh_status(&device.id, chore).ok().and_then(|status| status.boot),
        };
        let boot = seen.unwrap_or_else(|| listing::unmarked_boot(wall_clock()));
        Ok(Status { state: State::Booted, boot: Some(boot) })
    }

    fn stop(&self, device: &Device, chore: &dyn ChoreContext) -> Result<()> {
        let deadline = Instant::now() + ChoreKind::Stop.limit();
        let was_running = Simctl::find()?.shut_down(&device.id, deadline, chore)?;
        while was_running && self.status(device, chore)?.boot.is_some() {
            if Instant::now() >= deadline {
                bail!("it is still running {} after `simctl shutdown`", brief(ChoreKind::Stop.limit()));
            }
            chore.pause()?;
        }
        Ok(())
    }

    fn erase(&self, device: &Device, chore: &dyn ChoreContext) -> Result<Status> {
        Simctl::find()?.erase(&device.id, Instant::now() + ChoreKind::Erase.limit(), chore)?;
        Ok(Status::DOWN)
    }
}
