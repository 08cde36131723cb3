//! Android emulators: AVDs from the AVD home, running ones from their own files and from adb.

mod adb;
mod emulator;
mod files;
mod sdk;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use self::adb::Adb;
use self::files::Running;
use self::sdk::Sdk;
use super::{ChoreContext, Listing, NotInstalled, Platform, remember};
use crate::error::Code;
use crate::home::Home;
use crate::host::{self, CancelCheck, Signal};
use crate::model::{ChoreKind, Device, DeviceId, ListedDevice, Port, State, Status, brief};

const LOOK_LIMIT: Duration = Duration::from_secs(5);
const BOOT_POLL: Duration = Duration::from_millis(200);

pub struct Android {
    home: Home,
    sdk: Option<Sdk>,
}

impl Android {
    pub fn new(home: Home, remembered: Option<Sdk>) -> Self {
        Self { home, sdk: Sdk::locate(remembered) }
    }

    fn sdk(&self) -> Result<&Sdk> {
        let cause = Code::NoMatch.because("there are no Android emulators, because no Android SDK was found");
        let missing =
            NotInstalled(cause.hint("set ANDROID_HOME to the SDK, which needs platform-tools and emulator"));
        Ok(self.sdk.as_ref().ok_or(missing)?)
    }

    /// Every AVD, with the status that the files alone give it.
    fn survey(&self, known: &[Device]) -> Result<Vec<ListedDevice>> {
        let running = Running::read();
        let known: HashMap<_, _> = known.iter().map(|device| (&device.id, device)).collect();
        let avds = files::avds(&self.sdk()?.avd_home)?;
        Ok(avds
            .into_iter()
            .map(|avd| avd.listed_as(running.status(&avd, known.get(&avd.id).copied())))
            .collect())
    }

    /// Adds what only adb knows: which emulators have finished booting, and any that left no files.
    fn complete(&self, devices: &mut [ListedDevice], adb: &Adb) -> Result<()> {
        let attached = adb.emulators()?;
        for &(port, is_online) in &attached {
            let has_port =
                |seen: &ListedDevice| seen.status.boot.as_ref().is_some_and(|boot| boot.port == Some(port));
            let index = match devices.iter().position(has_port) {
                Some(index) => Some(index),
                None => adb.avd_name(port)?.and_then(|name| devices.iter().position(|seen| seen.id == name)),
            };
            let Some(status) = index.map(|index| &mut devices[index].status) else { continue };
            // With -read-only one AVD can run twice. The first instance stands for it.
            if *status.boot.get_or_insert_with(|| files::boot_at(port)).port.get_or_insert(port) == port
                && status.state != State::Booted
            {
                status.state =
                    if is_online && adb.has_booted(port)? { State::Booted } else { State::Booting };
            }
        }
        Ok(())
    }

    fn start(&self, device: &Device, wipe: bool, chore: &dyn ChoreContext) -> Result<Status> {
        let began = Instant::now();
        let mut device = Device { status: self.status(device, chore)?, ..device.clone() };
        let log = self.home.emulator_log(&device.id);
        let launches = !device.is_running();
        if launches {
            let boot = emulator::launch(self.sdk()?, &device.id, &log, wipe, chore)?;
            device.status.boot = Some(boot);
        } else if wipe {
            bail!("it was started by somebody else in the meantime");
        }
        // What was Booted a moment ago may have restarted since, so adb is asked again.
        device.status.state = State::Booting;
        loop {
            device.status = self.status(&device, chore)?;
            match device.status.state {
                State::Booted => return Ok(device.status),
                State::Booting if began.elapsed() < ChoreKind::Boot.limit() => {}
                State::Booting => {
                    bail!("it has not finished booting after {}", brief(ChoreKind::Boot.limit()))
                }
                _ if launches => {
                    bail!("the emulator exited: {} (from {})", emulator::last_words(&log), log.display())
                }
                _ => bail!("the emulator exited while it was booting"),
            }
            std::thread::sleep(BOOT_POLL);
            chore.check()?;
        }
    }

    /// Serials are reused, so `emu kill` goes only to a console that gives the right name.
    fn ask_to_exit(&self, id: &DeviceId, port: Option<Port>, chore: &dyn ChoreContext) -> Result<bool> {
        let adb = Adb::new(self.sdk()?, LOOK_LIMIT * 2, chore);
        match port {
            Some(port) if adb.avd_name(port)?.as_ref() == Some(id) => adb.kill(port, chore),
            _ => Ok(false),
        }
    }
}

impl Platform for Android {
    fn tools(&self) -> Option<String> {
        self.sdk.as_ref().map(|sdk| format!("SDK {}, AVDs in {}", sdk.root.display(), sdk.avd_home.display()))
    }

    fn list_from_files(&self, known: &[Device]) -> Option<Listing> {
        let left_no_files =
            |device: &Device| device.status.boot.as_ref().is_some_and(|boot| boot.process.is_none());
        let devices = self.survey(known).ok()?;
        let needs_adb =
            known.iter().any(left_no_files) || devices.iter().any(|seen| seen.status.state == State::Booting);
        (!needs_adb).then(|| Listing { devices, cache: remember(&self.sdk) })
    }

    fn list_with_tool(&self, known: &[Device], limit: Duration, cancel: &dyn CancelCheck) -> Result<Listing> {
        let mut devices = self.survey(known)?;
        self.complete(&mut devices, &Adb::new(self.sdk()?, limit, cancel))?;
        Ok(Listing { devices, cache: remember(&self.sdk) })
    }

    /// The files can show that it runs, but only adb that it does not.
    fn status_from_files(&self, device: &Device) -> Option<Status> {
        let devices = self.survey(std::slice::from_ref(device)).ok()?;
        let status = devices.into_iter().find(|seen| seen.id == device.id)?.status;
        status.boot.as_ref()?.process.is_some().then_some(status)
    }

    fn status(&self, device: &Device, cancel: &dyn CancelCheck) -> Result<Status> {
        let mut devices = self.survey(std::slice::from_ref(device))?;
        let completed = self.complete(&mut devices, &Adb::new(self.sdk()?, LOOK_LIMIT, cancel));
        cancel.check()?;
        // Without adb the files still tell, unless this emulator is known to keep none.
        if device.status.boot.as_ref().is_some_and(|boot| boot.process.is_none()) {
            completed?;
        }
        let listed = devices.into_iter().find(|seen| seen.id == device.id).map(|seen| seen.status);
        // An emulator runs on when its AVD is deleted.
        Ok(listed.or_else(|| files::still_running(device)).unwrap_or(Status::DOWN))
    }

    fn boot(&self, device: &Device, chore: &dyn ChoreContext) -> Result<Status> {
        self.start(device, false, chore)
    }

    fn stop(&self, device: &Device, chore: &dyn ChoreContext) -> Result<()> {
        let began = Instant::now();
        let process = device.status.boot.as_ref().and_then(|boot| boot.process);
        let was_asked = self.ask_to_exit(&device.id, device.port(), chore)?;
        let Some(process) = process else {
            while self.status(device, chore)?.boot.is_some() {
                if began.elapsed() >= ChoreKind::Stop.limit() {
                    bail!("it is still running {} after `emu kill`", brief(ChoreKind::Stop.limit()));
                }
                chore.pause()?;
            }
            return Ok(());
        };
        if !was_asked {
            host::signal(process, Signal::SIGTERM);
        }
        // `emu kill` returns before the exit, and a prompt to save a snapshot can hold that up for good.
        while began.elapsed() < ChoreKind::Stop.limit() {
            if host::await_exit(process, BOOT_POLL) {
                return Ok(());
            }
            chore.check()?;
        }
        host::signal(process, Signal::SIGKILL);
        if !host::await_exit(process, LOOK_LIMIT) {
            bail!("the emulator, pid {}, outlived `emu kill` and SIGKILL", process.pid);
        }
        Ok(())
    }

    /// The emulator wipes a device only as it starts it.
    fn erase(&self, device: &Device, chore: &dyn ChoreContext) -> Result<Status> {
        self.start(device, true, chore)
    }
}
