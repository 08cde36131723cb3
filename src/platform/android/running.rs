//! A running emulator: the traces that it leaves in files, whether a process is still that emulator, and
//! stopping it without harming whatever has taken its place.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::adb::{Adb, QUICK_LIMIT};
use super::avd;
use super::avd::{Avd, Ini};
use crate::host;
use crate::host::{CancelCheck, Signal, env_path, user_home};
use crate::model::{Boot, ChoreKind, Device, DeviceId, Liveness, Port, Process, State, Status, Timestamp};
use crate::platform::{ChoreContext, CutOff};

/// The emulators that announce themselves in discovery files, by AVD.
pub struct RunningEmulators(HashMap<DeviceId, (Process, Port)>);

impl RunningEmulators {
    pub fn read() -> Self {
        let roots = [
            user_home().map(|home| home.join("Library/Caches/TemporaryItems")),
            env_path("XDG_RUNTIME_DIR"),
            Some(format!("/run/user/{}", host::user_id()).into()),
            env_path("ANDROID_EMULATOR_HOME"),
            user_home().map(|home| home.join(".android")),
        ];
        let folders =
            roots.into_iter().flatten().filter_map(|root| fs::read_dir(root.join("avd/running")).ok());
        let emulator = |file: fs::DirEntry| {
            let pid = file.file_name().to_str()?.strip_prefix("pid_")?.strip_suffix(".ini")?.parse().ok()?;
            let process = author_of(&file.path(), pid)?;
            // `avd.name` is only the display name.
            let ini = Ini::read(&file.path());
            Some((
                avd::parse_name(ini.get("avd.id")?)?,
                (process, Port(ini.get("port.serial")?.parse().ok()?)),
            ))
        };
        Self(folders.flatten().flatten().filter_map(emulator).collect())
    }

    /// A newly found emulator counts as booting until adb says otherwise.
    pub fn status(&self, avd: &Avd, known: Option<&Device>) -> Status {
        let (announced, port) = self.0.get(&avd.id).copied().unzip();
        let found = || {
            let boot = boot_of(announced.or_else(|| lock_holder(avd))?, port);
            Some(Status { state: State::Booting, boot: Some(boot) })
        };
        let mut status =
            known.and_then(still_running).or_else(found).unwrap_or_else(|| avd.status_when_down());
        if let Some(boot) = &mut status.boot {
            boot.port = boot.port.or(port);
        }
        status
    }
}

fn lock_holder(avd: &Avd) -> Option<Process> {
    let lock = avd.folder.join("hardware-qemu.ini.lock");
    let pid = fs::read_to_string(&lock).ok()?.trim_matches(['\0', '\n', ' ']).parse().ok()?;
    author_of(&lock, pid)
}

/// These files outlive a killed emulator, and its pid may since have gone to another process. So the pid counts
/// only if its process is known to be older than the file.
fn author_of(file: &Path, pid: i32) -> Option<Process> {
    let written = Timestamp::from(file.metadata().ok()?.modified().ok()?);
    let process = host::identify(pid)?;
    (host::started_at(process)? <= written + Duration::from_secs(1)).then_some(process)
}

/// The known status of a device whose emulator has not been seen to exit.
pub fn still_running(device: &Device) -> Option<Status> {
    (host::liveness(process_of(&device.status)?) != Liveness::Gone).then(|| device.status.clone())
}

pub fn process_of(status: &Status) -> Option<Process> {
    status.boot.as_ref()?.process
}

pub fn port_of(status: &Status) -> Option<Port> {
    status.boot.as_ref()?.port
}

/// Whether its start time proves that the pid still means this very process. No other may be signalled.
pub fn is_identified(process: Process) -> bool {
    process.start.is_some() && host::identify(process.pid) == Some(process)
}

pub fn boot_of(process: Process, port: Option<Port>) -> Boot {
    let started = host::started_at(process);
    Boot {
        mark: format!("{}@{}", process.pid, process.start.unwrap_or(0)),
        not_before: started,
        // Linux rounds a start time down to a hundredth of a second.
        not_after: started.map_or_else(host::wall_clock, |started| started + Duration::from_millis(10)),
        process: Some(process),
        port,
    }
}

/// A boot that is known only through adb. It can't be dated, so it counts as older than any claim.
pub fn boot_at(port: Port) -> Boot {
    Boot { mark: port.serial(), not_before: None, not_after: Timestamp(0), process: None, port: Some(port) }
}

const POLL: Duration = Duration::from_millis(200);
const KILL_LIMIT: Duration = Duration::from_secs(5);

/// Tells whether `emu kill` was sent and accepted. Serials are reused, so the name has to be right first.
pub fn ask_to_exit(adb: &Adb, device: &Device, chore: &dyn ChoreContext) -> Result<bool> {
    let Some(port) = device.port() else { return Ok(false) };
    match adb.avd_name(port, 2 * QUICK_LIMIT) {
        Ok(Some(name)) if name == device.id => adb.kill(port, chore),
        _ => Ok(false),
    }
}

/// `emu kill` returns before the exit, and a prompt to save a snapshot can hold that up for good.
pub fn end_process(process: Process, was_asked: bool, cancel: &dyn CancelCheck) -> Result<()> {
    let began = Instant::now();
    if !was_asked {
        signal(process, Signal::SIGTERM)?;
    }
    while began.elapsed() < ChoreKind::Stop.limit() {
        if host::await_exit(process, POLL) {
            return Ok(());
        }
        cancel.check()?;
    }
    signal(process, Signal::SIGKILL)?;
    if !host::await_exit(process, KILL_LIMIT) {
        bail!("the emulator, pid {}, outlived `emu kill` and SIGKILL", process.pid);
    }
    Ok(())
}

fn signal(process: Process, signal: Signal) -> Result<()> {
    let cut_off = |why| {
        CutOff::new(
            format!("can't signal the emulator, pid {}: {why}", process.pid),
            "allows no signals to the outside",
        )
    };
    match host::liveness(process) {
        Liveness::Gone => {}
        Liveness::OuterNamespace | Liveness::InnerNamespace => {
            bail!(cut_off("it is in another pid namespace"))
        }
        Liveness::Alive if kill(Pid::from_raw(process.pid), None) == Err(Errno::EPERM) => {
            bail!(cut_off(Errno::EPERM.desc()))
        }
        Liveness::Alive if is_identified(process) => host::signal(process, signal),
        // It may have exited since the first look.
        Liveness::Alive if host::liveness(process) == Liveness::Gone => {}
        Liveness::Alive => {
            bail!("pid {} can't be shown to be the emulator, so it is not signalled", process.pid)
        }
    }
    Ok(())
}
