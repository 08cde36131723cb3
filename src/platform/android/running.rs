//! The traces that a running emulator leaves in files, and whether a process is still that emulator.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use super::avd::{self, Avd, Ini};
use crate::host::{self, env_path, user_home};
use crate::model::{Boot, Device, DeviceId, Liveness, Port, Process, State, Status, Timestamp};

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
