//! iOS simulators, through `xcrun simctl` and the files that CoreSimulator keeps.
//!
//! simctl is the authority, but a listing takes 80 ms on an idle Mac and many seconds after a boot. Each
//! simulator also has a `device.plist`, which is read in microseconds. So whenever simctl is asked, its answer
//! is compared with the files. If they agree, the files are *trusted*, and later listings come from them
//! for as long as they explain every change.

mod catalog;
mod files;
mod models;
mod simctl;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use tracing::debug;

pub use self::catalog::Catalog;
use self::files::{DeviceFiles, DeviceSet, Trust};
pub use self::files::{booted_on_disk, is_up_on_disk, running_test_clones};
use self::simctl::Health;
pub use self::simctl::Simctl;
use super::{ChoreContext, Listing, Platform, decode, encode};
use crate::host::{CancelCheck, wall_clock};
use crate::model::{
    Boot, ChoreKind, Device, DeviceId, DeviceModel, Hardware, ListedDevice, ListingCache, ModelChoice,
    ModelQuery, State, Status, Traces, brief,
};

/// How long simctl gets to say what state one device is in.
const STATUS_LIMIT: Duration = Duration::from_secs(10);
const CATALOG_LIMIT: Duration = Duration::from_secs(45);

pub struct Ios {
    files: DeviceSet,
    remembered: SimulatorCache,
    /// With none, the selected Xcode is used.
    developer_dir: Option<PathBuf>,
}

#[derive(Default, Serialize, Deserialize)]
struct SimulatorCache {
    /// For work that has no caller.
    developer_dir: Option<PathBuf>,
    /// The fingerprint of the runtimes and device types that simctl last listed.
    catalog: Option<u64>,
    #[serde(flatten)]
    trust: Option<Trust>,
}

impl Ios {
    pub fn new(cache: Option<ListingCache>) -> Self {
        Self {
            files: DeviceSet::default_set(),
            remembered: decode(cache).unwrap_or_default(),
            developer_dir: simctl::developer_dir(None),
        }
    }

    /// Falls back on the Xcode that callers last named, since the selected one may have no simctl.
    pub fn or_last_xcode(self) -> Self {
        Self { developer_dir: self.last_xcode(), ..self }
    }

    fn simctl(&self) -> Result<Simctl> {
        Simctl::of_xcode(self.developer_dir.clone())
    }

    /// Asks simctl for everything that it knows.
    pub fn catalog(&self, cancel: &dyn CancelCheck) -> Result<Catalog> {
        let files = self.files.snapshot();
        let mut catalog = self.ask_simctl(files.as_ref(), CATALOG_LIMIT, cancel)?;
        // simctl doesn't always say when a simulator was last booted.
        for device in catalog.devices.iter_mut().chain(&mut catalog.unavailable) {
            let on_disk = files.as_ref().and_then(|files| files.devices.get(&device.id)?.last_used());
            device.last_used = on_disk.or(device.last_used);
        }
        Ok(catalog)
    }

    /// How many simulators simctl lists, and why their files can't be trusted, if they can't.
    pub fn compare_with_files(&self, cancel: &dyn CancelCheck) -> Result<(usize, Option<String>)> {
        let before = self.files.snapshot();
        let catalog = self.ask_simctl(before.as_ref(), CATALOG_LIMIT, cancel)?;
        let doubt = match before.zip(self.files.snapshot()) {
            Some((before, after)) => Trust::establish(&catalog, &before, &after).err(),
            None => Some("they can't be read".to_owned()),
        };
        Ok((catalog.devices.len(), doubt))
    }

    fn ask_simctl(
        &self,
        files: Option<&DeviceFiles>,
        limit: Duration,
        cancel: &dyn CancelCheck,
    ) -> Result<Catalog> {
        let began = Instant::now();
        let simctl = self.simctl()?;
        let mut catalog = Catalog::parse(&simctl.list(limit, cancel)?)?;
        if catalog.may_lack_devices(files) {
            debug!("simctl's JSON may lack some simulators, so its text listing is read too");
            match simctl.list_as_text(limit.saturating_sub(began.elapsed()), cancel) {
                Ok(text) => catalog.add(catalog::parse_text(&text)),
                Err(_) => cancel.check()?,
            }
        }
        if let Some(files) = files {
            catalog.add_types_from(files);
        }
        Ok(catalog)
    }

    fn last_xcode(&self) -> Option<PathBuf> {
        simctl::developer_dir(self.remembered.developer_dir.clone())
    }

    fn listing(&self, devices: Vec<ListedDevice>, trust: Option<Trust>) -> Listing {
        let catalog = self.remembered.catalog;
        let remembered = SimulatorCache { developer_dir: self.last_xcode(), catalog, trust };
        Listing { devices, cache: encode(&remembered) }
    }

    fn status_from_simctl(&self, id: &DeviceId, cancel: &dyn CancelCheck) -> Result<Status> {
        let devices = self.list_with_tool(&[], STATUS_LIMIT, cancel)?.devices;
        // One that has been deleted counts as shut down.
        Ok(devices.into_iter().find(|device| device.id == *id).map_or(Status::DOWN, |device| device.status))
    }

    /// `bootstatus` can print Finished and exit 0 for a device that has gone down again.
    fn status_after_boot(&self, id: &DeviceId, chore: &dyn ChoreContext) -> Result<Status> {
        let on_disk = self.files.device(id).and_then(|plist| plist.status());
        if let Some(booted) = on_disk.clone().filter(|status| status.state == State::Booted) {
            return Ok(booted);
        }
        let told = self.status_from_simctl(id, chore).ok();
        chore.check()?;
        // A listing can time out just after a boot, and that doesn't undo the boot.
        let assumed = Status { state: State::Booted, boot: Some(catalog::unmarked_boot(wall_clock())) };
        Ok(told.or(on_disk).unwrap_or(assumed))
    }
}

/// simctl's answer may be seconds old by the time it is printed, and the files are read after it.
fn update_from_files(devices: &mut [ListedDevice], before: &DeviceFiles, after: &DeviceFiles) {
    for device in devices {
        let Some(plist) = after.devices.get(&device.id) else { continue };
        device.last_used = plist.last_used().or(device.last_used);
        let changed_meanwhile =
            before.devices.get(&device.id).is_some_and(|old| old.status() != plist.status());
        if let Some(newer) = plist.status().filter(|_| changed_meanwhile) {
            device.status = newer;
        } else if let Some(boot) = &mut device.status.boot {
            // A boot must have one mark, whether it is seen through simctl or through its file.
            *boot = Boot { not_before: boot.not_before, ..plist.boot() };
        }
    }
}

impl Platform for Ios {
    fn tools(&self) -> Option<String> {
        self.simctl().ok().map(|simctl| simctl.to_string())
    }

    fn is_unchanged(&self) -> bool {
        let last = self.remembered.trust.as_ref().and_then(|trust| trust.fingerprint);
        last.is_some()
            && last == self.files.fingerprint()
            && self.last_xcode() == self.remembered.developer_dir
    }

    fn list_from_files(&self, known: &[Device]) -> Option<Listing> {
        let Some(mut trust) = self.remembered.trust.clone() else {
            debug!("the simulators' files are not trusted, since the last listing did not confirm them");
            return None;
        };
        let files = self.files.snapshot()?;
        let devices = trust.explain(&files, known.iter().map(Device::listed_as));
        let devices =
            devices.inspect_err(|doubt| debug!("the simulators' files don't suffice: {doubt}")).ok()?;
        debug!(count = devices.len(), "listed the simulators from their files");
        trust.fingerprint = files.fingerprint;
        Some(self.listing(devices, Some(trust)))
    }

    fn list_without_tool(&self, known: &[Device]) -> Option<Listing> {
        let mut devices = Vec::new();
        for (id, plist) in self.files.snapshot()?.devices.into_iter().filter(|(_, plist)| !plist.is_deleted) {
            let before = match known.iter().find(|device| device.id == id) {
                Some(device) => device.listed_as(),
                None => catalog::described_by(id, &plist),
            };
            let status = plist.status().unwrap_or(before.status);
            let last_used = plist.last_used().or(before.last_used);
            devices.push(ListedDevice { name: plist.name, status, last_used, ..before });
        }
        Some(self.listing(devices, None))
    }

    fn list_with_tool(&self, known: &[Device], limit: Duration, cancel: &dyn CancelCheck) -> Result<Listing> {
        // Read first, so that a device made while simctl runs is not taken for an unavailable one.
        let before = self.files.snapshot();
        let mut catalog = self.ask_simctl(before.as_ref(), limit, cancel)?;
        let is_on_disk = |device: &Device| {
            before
                .as_ref()
                .and_then(|files| files.devices.get(&device.id))
                .is_some_and(|plist| !plist.is_deleted)
        };
        if catalog.devices.is_empty() && catalog.unavailable.is_empty() && known.iter().any(is_on_disk) {
            bail!("`xcrun simctl list -j` printed no simulators, although their files are still there");
        }
        let fingerprint = catalog.fingerprint();
        let trust = match before.zip(self.files.snapshot()) {
            Some((before, after)) => {
                update_from_files(&mut catalog.devices, &before, &after);
                Trust::establish(&catalog, &before, &after)
            }
            None => Err("they can't be read".to_owned()),
        };
        match &trust {
            Ok(_) => debug!("the simulators' files agree with simctl, and are trusted from now on"),
            Err(doubt) => debug!("the simulators' files are not trusted: {doubt}"),
        }
        // This Xcode has just worked, so no earlier one need be remembered.
        let cache = SimulatorCache {
            developer_dir: self.developer_dir.clone(),
            catalog: Some(fingerprint),
            trust: trust.ok(),
        };
        Ok(Listing { devices: catalog.devices, cache: encode(&cache) })
    }

    fn status_from_files(&self, device: &Device) -> Option<Status> {
        self.remembered.trust.as_ref().and_then(|_| self.files.device(&device.id)?.status())
    }

    fn status(&self, device: &Device, cancel: &dyn CancelCheck) -> Result<Status> {
        self.status_from_files(device).map_or_else(|| self.status_from_simctl(&device.id, cancel), Ok)
    }

    fn boot(&self, device: &Device, chore: &dyn ChoreContext) -> Result<Status> {
        let simctl = self.simctl()?;
        let deadline = Instant::now() + ChoreKind::Boot.limit();
        // Each run of simctl is slow. If the files are wrong, `bootstatus -b` boots the device all the same.
        let is_booted = self.status_from_files(device).is_some_and(|status| status.state == State::Booted);
        if !is_booted && simctl.boot(&device.id, deadline, chore)? {
            chore.record_launch(None)?;
            simctl.await_usable(&device.id, deadline, chore)?;
        } else if !is_booted || simctl.health(device, chore)? != Health::Sound {
            // It may still be starting up, which can take minutes.
            simctl.await_usable(&device.id, deadline, chore)?;
            simctl.await_springboard(device, chore)?;
        }
        let status = self.status_after_boot(&device.id, chore)?;
        match status.state {
            State::Booted | State::Booting => Ok(Status { state: State::Booted, ..status }),
            State::Shutdown => bail!("`simctl bootstatus` finished, but the simulator's state is Shutdown"),
            State::ShuttingDown => bail!("`simctl bootstatus` finished, but the simulator is Shutting Down"),
            State::Unknown => bail!("`simctl bootstatus` finished, but the simulator is not Booted"),
        }
    }

    fn stop(&self, device: &Device, chore: &dyn ChoreContext) -> Result<()> {
        let deadline = Instant::now() + ChoreKind::Stop.limit();
        let was_running = self.simctl()?.shut_down(&device.id, deadline, chore)?;
        while was_running && self.status(device, chore)?.boot.is_some() {
            if Instant::now() >= deadline {
                bail!("it is still running {} after `simctl shutdown`", brief(ChoreKind::Stop.limit()));
            }
            chore.pause()?;
        }
        Ok(())
    }

    fn erase(&self, device: &Device, chore: &dyn ChoreContext) -> Result<Status> {
        self.simctl()?.erase(&device.id, Instant::now() + ChoreKind::Erase.limit(), chore)?;
        Ok(Status::DOWN)
    }

    fn traces(&self, device: &DeviceId) -> Option<Traces> {
        self.files.traces(device)
    }

    fn folder_of(&self, device: &DeviceId) -> Option<PathBuf> {
        self.files.folder_of(device)
    }

    fn catalog_version(&self) -> Option<String> {
        let xcode = simctl::xcode_stamp(self.developer_dir.clone())
            .map(|stamp| stamp.to_string())
            .unwrap_or_default();
        Some(format!("{} {xcode}", self.remembered.catalog?))
    }

    fn choose_model(
        &self,
        query: &ModelQuery,
        _: &[Device],
        cancel: &dyn CancelCheck,
    ) -> Result<ModelChoice> {
        let catalog = self.catalog(cancel)?;
        if catalog.installed().next().is_none() && self.remembered.trust.is_some() {
            bail!("`xcrun simctl list -j` printed no runtimes, although there are simulators");
        }
        catalog.choose_model(query, |os| self.simctl()?.sdk_version(os, cancel))
    }

    fn make(&self, name: &str, model: &DeviceModel, chore: &dyn ChoreContext) -> Result<ListedDevice> {
        let (type_id, type_name) = (Some(model.id.clone()), Some(model.name.clone()));
        Ok(ListedDevice {
            id: self.simctl()?.create(name, model, chore)?,
            name: name.to_owned(),
            os: model.os,
            version: model.version,
            hardware: Hardware { form: models::form_of(model), type_id, type_name },
            last_used: None,
            status: Status::DOWN,
        })
    }

    fn delete(&self, Device { id: device, .. }: &Device, chore: &dyn ChoreContext) -> Result<()> {
        self.simctl()?.delete(device, chore)
    }
}
