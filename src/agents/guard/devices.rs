//! The devices as they are now, and which of them a target could mean.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use super::action::{DeviceAction, Target, is_id, name_and_version};
use crate::agents::notes::{folder, is_older, replace};
use crate::broker::Holdings;
use crate::home::Home;
use crate::host;
use crate::model::{Claim, Class, Device, Liveness, Status, folded_name, same_name};
use crate::platform::{Installed, Platforms, ios};

/// Brings the last listing up to date from the devices' own files, as far as these actions need it. A holder
/// or a person may have started a device since. No tool is asked.
pub fn refresh(holdings: &mut Holdings, actions: &[DeviceAction], home: &Home) {
    let now = host::wall_clock();
    let stops = actions.iter().any(|action| action.effect.stops());
    if stops || actions.iter().any(|action| matches!(&action.target, Target::Device(id) if is_serial(id))) {
        let android = Installed { home: home.clone(), has_caller: true }.of(&Class::ANDROID, &[], None);
        for device in holdings.devices.iter_mut().filter(|device| device.class == Class::ANDROID) {
            if let Some(status) = android.status_from_files(device) {
                device.observe(status, now);
            } else if has_exited(device) {
                device.status = Status::DOWN;
            }
        }
    }
    if !stops {
        return;
    }
    for device in holdings.devices.iter_mut().filter(|device| device.class == Class::IOS) {
        if device.is_running() && ios::is_up_on_disk(&device.id) == Some(false) {
            device.status = Status::DOWN;
        }
    }
    for (id, name, status) in ios::booted_on_disk() {
        match holdings.devices.iter_mut().find(|device| device.id == id) {
            Some(device) => device.observe(status, now),
            None => holdings.devices.push(Device { name, status, ..Device::unlisted(Class::IOS, id) }),
        }
    }
}

fn is_serial(id: &str) -> bool {
    is_id(id) && id.starts_with("emulator-")
}

fn has_exited(emulator: &Device) -> bool {
    let process = emulator.status.boot.as_ref().and_then(|boot| boot.process);
    process.is_some_and(|process| host::liveness(process) == Liveness::Gone)
}

/// A device that could be at stake. A declared one has a claim, but is in no listing.
pub struct KnownDevice<'a> {
    class: &'a Class,
    id: &'a str,
    name: &'a str,
    listed: Option<&'a Device>,
    claim: Option<&'a Claim>,
}

impl<'a> KnownDevice<'a> {
    pub fn held(claim: &'a Claim, devices: &'a [Device]) -> Self {
        let listed = devices.iter().find(|device| device.id == claim.device && device.class == claim.class);
        let name = listed.map_or(&claim.device_name, |device| &device.name);
        Self { class: &claim.class, id: claim.device.as_str(), name, listed, claim: Some(claim) }
    }

    pub fn listed(device: &'a Device) -> Self {
        Self {
            class: &device.class,
            id: device.id.as_str(),
            name: &device.name,
            listed: Some(device),
            claim: None,
        }
    }

    pub fn is_at_stake(&self, action: &DeviceAction, devices: &[Device]) -> bool {
        let is_sweeping = matches!(action.target, Target::All(_) | Target::Booted | Target::Unaimed(..));
        // A name that is only known at run time, or a pattern, may be this device's.
        let is_asked_for = |name: &String| name.contains(['\u{fffd}', '*']) || self.is_called(name);
        let will_be_own = action.claimed.as_ref().is_some_and(|names| names.iter().any(is_asked_for));
        self.could_be(&action.target, devices) && (is_sweeping || !will_be_own)
    }

    fn could_be(&self, target: &Target, devices: &[Device]) -> bool {
        let is_simulator = *self.class == Class::IOS;
        match target {
            Target::Device(name) => {
                let is_whole_name = || devices.iter().any(|it| same_name(&it.name, name));
                self.is_called(name)
                    || name_and_version(name)
                        .is_some_and(|it| !is_whole_name() && self.could_be(&it, devices))
            }
            Target::Simulator(name) => is_simulator && self.is_called(name),
            Target::Word(word) => word == self.id || word == self.name,
            Target::Prefix(start) => {
                let folded = folded_name(start);
                let begins_so = self.names().any(|name| folded_name(&name).starts_with(&folded));
                !folded.is_empty()
                    && begins_so
                    && !devices.iter().any(|it| KnownDevice::listed(it).is_called(start))
            }
            Target::Destination { name, os } => {
                let fits =
                    |it: &&Device| same_name(&it.name, name) && os.is_none_or(|os| os.contains(it.version));
                let newest = || devices.iter().filter(fits).map(|device| device.version).max();
                is_simulator && self.listed.filter(fits).is_some_and(|it| Some(it.version) == newest())
            }
            // A holder may have booted it since it was last listed.
            Target::Booted => self
                .listed
                .filter(|_| is_simulator)
                .is_some_and(|device| ios::is_up_on_disk(&device.id).unwrap_or_else(|| device.is_running())),
            Target::Unaimed(kinds, _) | Target::ServerDefault(kinds) | Target::All(kinds) => {
                kinds.include(self.class)
            }
            Target::Claim(id) => self.claim.is_some_and(|claim| claim.id.as_str() == id.trim()),
        }
    }

    fn is_called(&self, name: &str) -> bool {
        self.names().any(|own| same_name(&own, name))
    }

    fn names(&self) -> impl Iterator<Item = String> {
        let serial = self.listed.and_then(Device::port).map(|port| port.serial());
        [self.id.to_owned(), self.name.to_owned()].into_iter().chain(serial)
    }
}

/// File times advance in ticks, and a commit shows a moment after it is written. So a database that changed
/// more recently than this could change again and look the same.
const SETTLING: Duration = Duration::from_millis(100);

/// The ids and names of the held and the made devices, folded, for as long as the database's files don't change.
///
/// Any argument could be a device's name, and opening the database takes longer than all the rest of the hook.
pub struct HeldNames {
    path: PathBuf,
    /// The sizes and times of the database's files. `None` while they are too new to go by.
    stamp: Option<String>,
}

impl HeldNames {
    /// Call it before reading the database, so that a change during the reading shows next time.
    pub fn at(home: &Home) -> Self {
        let mut stamp = String::new();
        let mut is_settled = true;
        for file in [home.database(), home.database().with_extension("db-wal")] {
            // A reader leaves an empty `-wal` behind where there was none.
            if let Some(file) = fs::metadata(file).ok().filter(|file| file.len() > 0) {
                stamp += &format!("{} {} {}.{} ", file.ino(), file.len(), file.mtime(), file.mtime_nsec());
                is_settled &= is_older(&file, SETTLING);
            }
        }
        Self { path: folder(home).join("held-names"), stamp: is_settled.then_some(stamp) }
    }

    pub fn load(&self) -> Option<HashSet<String>> {
        let (stamp, names): (String, _) = serde_json::from_slice(&fs::read(&self.path).ok()?).ok()?;
        (Some(stamp) == self.stamp).then_some(names)
    }

    pub fn save(&self, holdings: &Holdings) {
        let Some(stamp) = &self.stamp else { return };
        let mut names = Vec::new();
        for holding in &holdings.held {
            let claim = &holding.claim;
            let listed = holdings.devices.iter().find(|device| device.id == claim.device);
            names.extend([claim.device.as_str(), &claim.device_name].map(folded_name));
            names.extend(listed.map(|device| folded_name(&device.name)));
        }
        let made = holdings.devices.iter().filter(|device| device.record.made().is_some());
        names.extend(made.map(|device| folded_name(&device.name)));
        replace(&self.path, &serde_json::json!([stamp, names]).to_string());
    }
}
