//! Android emulators. The AVDs come from the AVD homes, and the running ones from their own files and from adb.

mod adb;
mod avd;
mod boot;
mod running;
mod sdk;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use tracing::debug;

use self::adb::{Adb, Attached, DEVICES_LIMIT, Hung, QUICK_LIMIT, Readiness, at_once};
pub use self::boot::Log as EmulatorLog;
use self::running::{RunningEmulators, port_of, process_of};
pub use self::sdk::AndroidSdk;
use super::{ChoreContext, Listing, NotInstalled, Platform, decode, encode};
use crate::error::Code;
use crate::home::Home;
use crate::host;
use crate::host::{CancelCheck, wall_clock};
use crate::model::{
    ChoreKind, Device, DeviceId, DeviceModel, ListedDevice, ListingCache, Liveness, ModelChoice, ModelQuery,
    Port, State, Status, Timestamp, Traces, brief,
};

/// How long an emulator that gave no answer is left alone, so that it doesn't slow every command.
const LEAVE_HUNG_FOR: Duration = Duration::from_secs(30);

pub struct Android {
    home: Home,
    sdk: Option<AndroidSdk>,
    hung: Vec<HungEmulator>,
}

#[derive(Serialize, Deserialize)]
struct EmulatorCache {
    #[serde(flatten)]
    sdk: AndroidSdk,
    hung: Vec<HungEmulator>,
}

#[derive(Clone, Serialize, Deserialize)]
struct HungEmulator {
    port: Port,
    since: Timestamp,
}

impl Android {
    pub fn new(home: Home, cache: Option<ListingCache>) -> Self {
        let remembered: Option<EmulatorCache> = decode(cache);
        let sdk = AndroidSdk::locate(remembered.as_ref().map(|remembered| &remembered.sdk));
        let mut hung = remembered.map(|remembered| remembered.hung).unwrap_or_default();
        hung.retain(|emulator| wall_clock().is_within(LEAVE_HUNG_FOR, emulator.since));
        Self { home, sdk, hung }
    }

    fn sdk(&self) -> Result<&AndroidSdk> {
        let cause = Code::NoMatch.because("there are no Android emulators, because no Android SDK was found");
        let missing =
            NotInstalled(cause.hint("set ANDROID_HOME to the SDK, which needs platform-tools and emulator"));
        Ok(self.sdk.as_ref().ok_or(missing)?)
    }

    fn is_hung(&self, port: Port) -> bool {
        self.hung.iter().any(|emulator| emulator.port == port)
    }

    fn listing(&self, devices: Vec<ListedDevice>, hung: Vec<HungEmulator>) -> Result<Listing> {
        Ok(Listing { devices, cache: encode(&EmulatorCache { sdk: self.sdk()?.clone(), hung }) })
    }

    /// Every AVD, with the status that the files alone give it.
    fn read_files(&self, known: &[Device]) -> Result<Vec<ListedDevice>> {
        let running = RunningEmulators::read();
        let known: HashMap<_, _> = known.iter().map(|device| (&device.id, device)).collect();
        let avds = self.sdk()?.avds()?;
        Ok(avds.iter().map(|avd| avd.listed_as(running.status(avd, known.get(&avd.id).copied()))).collect())
    }

    /// Finds the AVD of each attached emulator whose port no file gave. Gives the ports that did not answer.
    fn match_attached(
        &self,
        adb: &Adb,
        devices: &mut [ListedDevice],
        known: &[Device],
        attached: &[Attached],
    ) -> Vec<Port> {
        let is_matched = |port| devices.iter().any(|device| port_of(&device.status) == Some(port));
        let ports: Vec<_> = attached.iter().map(|it| it.port).filter(|&port| !is_matched(port)).collect();
        let names =
            at_once(
                &ports,
                |&port| {
                    if self.is_hung(port) { Err(Hung) } else { adb.avd_name(port, QUICK_LIMIT) }
                },
            );
        let mut hung = Vec::new();
        for (port, name) in ports.into_iter().zip(names) {
            let name = name.unwrap_or_else(|Hung| {
                hung.push(port);
                // It still takes memory, and is most likely the AVD that was last seen there.
                known.iter().find(|device| device.port() == Some(port)).map(|device| device.id.clone())
            });
            if let Some(device) = devices.iter_mut().find(|device| Some(&device.id) == name.as_ref()) {
                if device.status.boot.is_none() {
                    device.status = Status { state: State::Booting, boot: Some(running::boot_at(port)) };
                }
                // With -read-only one AVD can run twice. The first instance stands for it.
                device.status.boot.iter_mut().for_each(|boot| boot.port = boot.port.or(Some(port)));
            }
        }
        for device in devices {
            let is_attached = attached.iter().any(|emulator| Some(emulator.port) == port_of(&device.status));
            if !is_attached && has_doubtful_process(&device.status) {
                device.status = Status::DOWN;
            }
        }
        hung
    }

    /// Marks the emulators that have finished booting. Gives the ports that did not answer.
    fn note_booted(&self, adb: &Adb, devices: &mut [ListedDevice], ports: &[Port]) -> Vec<Port> {
        let is_booting = |device: &ListedDevice, port| {
            device.status.state == State::Booting && port_of(&device.status) == Some(port)
        };
        let ports: Vec<_> =
            ports.iter().copied().filter(|&port| devices.iter().any(|it| is_booting(it, port))).collect();
        let answers = at_once(&ports, |&port| {
            if self.is_hung(port) {
                Err(Hung)
            } else {
                adb.readiness(port, QUICK_LIMIT, &|| Ok(())).map_err(|_| Hung)
            }
        });
        let mut hung = Vec::new();
        for (port, answer) in ports.into_iter().zip(answers) {
            match (answer, devices.iter_mut().find(|device| is_booting(device, port))) {
                (Ok(Readiness::Usable), Some(device)) => device.status.state = State::Booted,
                (Err(Hung), _) => hung.push(port),
                _ => {}
            }
        }
        hung
    }

    /// Whether the device runs, and where. Other emulators are asked their names only if it may be one of them.
    fn locate(&self, device: &Device, cancel: &dyn CancelCheck) -> Result<Status> {
        let known = std::slice::from_ref(device);
        let mut devices = self.read_files(known)?;
        let is_plain = |status: &Status| port_of(status).is_some() && !has_doubtful_process(status);
        if !status_in(&devices, &device.id).is_some_and(|status| is_plain(&status)) {
            let adb = Adb::of(self.sdk()?);
            let attached = adb.emulators(DEVICES_LIMIT, cancel);
            cancel.check()?;
            match attached {
                Ok(attached) => drop(self.match_attached(&adb, &mut devices, known, &attached)),
                // Without adb the files still tell, unless this emulator is known to keep none.
                Err(cause) if left_no_files(device) => return Err(cause),
                Err(_) => {}
            }
        }
        // An emulator runs on when its AVD is deleted.
        Ok(status_in(&devices, &device.id).or_else(|| running::still_running(device)).unwrap_or(Status::DOWN))
    }

    fn start(&self, device: &Device, wipe: bool, chore: &dyn ChoreContext) -> Result<Status> {
        let sdk = self.sdk()?;
        let log = self.home.emulator_log(&device.id);
        let (boot, log) = match self.locate(device, chore)?.boot {
            None => (boot::launch(sdk, &device.id, &log, wipe, chore)?, Some(log.as_path())),
            Some(_) if wipe => bail!("it was started by somebody else in the meantime"),
            // Android may have restarted since it was last seen booted, so adb is asked all the same.
            Some(boot) => (boot, None),
        };
        let had_booted = log.is_none() && device.status.state == State::Booted;
        let find_port = || Ok(port_of(&self.locate(device, chore)?));
        let boot = boot::await_usable(&Adb::of(sdk), boot, log, had_booted, find_port, chore)?;
        Ok(Status { state: State::Booted, boot: Some(boot) })
    }
}

fn status_in(devices: &[ListedDevice], id: &DeviceId) -> Option<Status> {
    devices.iter().find(|device| device.id == *id).map(|device| device.status.clone())
}

fn left_no_files(device: &Device) -> bool {
    device.is_running() && process_of(&device.status).is_none()
}

/// Some process has the emulator's pid, but its start time can't be read, so only adb can tell whether it runs.
fn has_doubtful_process(status: &Status) -> bool {
    process_of(status).is_some_and(|it| !running::is_identified(it) && host::liveness(it) == Liveness::Alive)
}

impl Platform for Android {
    fn tools(&self) -> Option<String> {
        let sdk = self.sdk.as_ref()?;
        let homes: Vec<_> = sdk.avd_homes().map(|home| home.display().to_string()).collect();
        Some(format!("SDK {}, AVDs in {}", sdk.root.display(), homes.join(" and ")))
    }

    fn list_from_files(&self, known: &[Device]) -> Option<Listing> {
        let devices = self.read_files(known).ok()?;
        let is_worth_asking = |device: &&ListedDevice| {
            device.status.state == State::Booting
                && !port_of(&device.status).is_some_and(|it| self.is_hung(it))
        };
        if let Some(device) = known.iter().find(|device| left_no_files(device)) {
            debug!("the AVDs' files don't suffice: only adb has seen {} running", device.id);
            return None;
        } else if let Some(device) = devices.iter().find(is_worth_asking) {
            debug!("the AVDs' files don't suffice: only adb can tell whether {} has booted", device.id);
            return None;
        }
        debug!(count = devices.len(), "listed the AVDs from their files");
        self.listing(devices, self.hung.clone()).ok()
    }

    fn list_without_tool(&self, known: &[Device]) -> Option<Listing> {
        self.listing(
            self.read_files(known).ok().filter(|_| !known.iter().any(left_no_files))?,
            self.hung.clone(),
        )
        .ok()
    }

    fn list_with_tool(&self, known: &[Device], limit: Duration, cancel: &dyn CancelCheck) -> Result<Listing> {
        let mut devices = self.read_files(known)?;
        let adb = Adb::of(self.sdk()?);
        let attached = adb.emulators(limit, cancel)?;
        let mut silent = self.match_attached(&adb, &mut devices, known, &attached);
        let online = attached.iter().filter(|it| it.is_online() && !silent.contains(&it.port));
        let online: Vec<_> = online.map(|emulator| emulator.port).collect();
        silent.extend(self.note_booted(&adb, &mut devices, &online));
        cancel.check()?;

        let mut hung = self.hung.clone();
        hung.retain(|emulator| silent.contains(&emulator.port));
        for port in silent.into_iter().filter(|&port| !self.is_hung(port)) {
            debug!("{} does not answer, and is left alone for {}", port.serial(), brief(LEAVE_HUNG_FOR));
            hung.push(HungEmulator { port, since: wall_clock() });
        }
        self.listing(devices, hung)
    }

    /// The files can show that it runs, but only adb can show that it does not.
    fn status_from_files(&self, device: &Device) -> Option<Status> {
        let devices = self.read_files(std::slice::from_ref(device)).ok()?;
        status_in(&devices, &device.id).filter(|status| process_of(status).is_some())
    }

    fn status(&self, device: &Device, cancel: &dyn CancelCheck) -> Result<Status> {
        let mut status = self.locate(device, cancel)?;
        if let Some(port) =
            port_of(&status).filter(|&port| status.state == State::Booting && !self.is_hung(port))
            && matches!(Adb::of(self.sdk()?).readiness(port, QUICK_LIMIT, cancel), Ok(Readiness::Usable))
        {
            status.state = State::Booted;
        }
        cancel.check().map(|()| status)
    }

    fn boot(&self, device: &Device, chore: &dyn ChoreContext) -> Result<Status> {
        self.start(device, false, chore)
    }

    fn stop(&self, device: &Device, chore: &dyn ChoreContext) -> Result<()> {
        let began = Instant::now();
        let was_asked = running::ask_to_exit(&Adb::of(self.sdk()?), device, chore)?;
        if let Some(process) = process_of(&device.status)
            && !(was_asked && has_doubtful_process(&device.status))
        {
            return running::end_process(process, was_asked, chore);
        }
        while self.locate(device, chore)?.boot.is_some() {
            if began.elapsed() >= ChoreKind::Stop.limit() {
                bail!("it is still running {} after `emu kill`", brief(ChoreKind::Stop.limit()));
            }
            chore.pause()?;
        }
        Ok(())
    }

    /// The emulator wipes a device only as it starts it.
    fn erase(&self, device: &Device, chore: &dyn ChoreContext) -> Result<Status> {
        self.start(device, true, chore)
    }

    fn traces(&self, device: &DeviceId) -> Option<Traces> {
        Some(self.sdk.as_ref()?.avd(device).traces())
    }

    fn folder_of(&self, device: &DeviceId) -> Option<PathBuf> {
        Some(self.sdk.as_ref()?.avd(device).folder)
    }

    fn choose_model(&self, query: &ModelQuery, known: &[Device], _: &dyn CancelCheck) -> Result<ModelChoice> {
        avd::choose_source(self.sdk()?, query, known)
    }

    fn make(&self, name: &str, model: &DeviceModel, _: &dyn ChoreContext) -> Result<ListedDevice> {
        Ok(avd::make(self.sdk()?, &DeviceId::trusted(name), model)?.listed_as(Status::DOWN))
    }

    fn remove_half_made(&self, name: &str) {
        self.sdk.iter().for_each(|sdk| avd::remove_half_made(sdk, &DeviceId::trusted(name)));
    }

    fn delete(&self, device: &Device, _: &dyn ChoreContext) -> Result<()> {
        avd::delete(self.sdk()?, device)?;
        let _ = std::fs::remove_file(self.home.emulator_log(&device.id));
        Ok(())
    }
}
