//! The emulator's own files: AVD definitions, and the traces of those that are running.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};

use crate::host::{self, env_path, user_home};
use crate::model::{
    Boot, Device, DeviceId, ListedDevice, Liveness, Os, Port, Process, State, Status, Timestamp, Version,
};

pub struct Avd {
    pub id: DeviceId,
    folder: PathBuf,
    api_level: Option<Version>,
}

/// The same list as `emulator -list-avds` gives, without the log lines that it mixes in.
pub fn avds(avd_home: &Path) -> Result<Vec<Avd>> {
    let entries = match fs::read_dir(avd_home).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => entries.with_context(|| format!("can't read {}", avd_home.display()))?,
    };
    let avd = |entry: fs::DirEntry| {
        let id = parse_avd_name(entry.file_name().to_str()?.strip_suffix(".ini")?)?;
        let pointer = read_ini(&entry.path());
        let folder = pointer.get("path").map(PathBuf::from).filter(|folder| folder.is_dir());
        let folder = folder.unwrap_or_else(|| avd_home.join(format!("{id}.avd")));
        let config = read_ini(&folder.join("config.ini"));
        let targets = [config.get("image.sysdir.1"), pointer.get("target"), config.get("target")];
        let api_level = targets.into_iter().flatten().find_map(|target| api_level(target));
        Some(Avd { id, folder, api_level })
    };
    Ok(entries.into_iter().filter_map(avd).collect())
}

pub fn parse_avd_name(text: &str) -> Option<DeviceId> {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "._-()".contains(c));
    text.parse().ok().filter(|_| is_plain && !text.starts_with(['.', '-']))
}

/// From `android-35`, or a path such as `system-images/android-36.1/google_apis/`.
fn api_level(target: &str) -> Option<Version> {
    target.split('/').find_map(|part| Version::leading(part.strip_prefix("android-")?))
}

impl Avd {
    pub fn listed_as(&self, status: Status) -> ListedDevice {
        ListedDevice {
            id: self.id.clone(),
            name: self.id.to_string(),
            os: Some(Os::Android),
            version: self.api_level,
            hardware: Default::default(),
            last_used: None,
            status,
        }
    }

    fn lock_holder(&self) -> Option<Process> {
        let lock = self.folder.join("hardware-qemu.ini.lock");
        let pid = fs::read_to_string(&lock).ok()?.trim_matches(['\0', '\n', ' ']).parse().ok()?;
        author_of(&lock, pid)
    }
}

/// The emulators that announce themselves in discovery files, by AVD.
pub struct Running(HashMap<DeviceId, (Process, Port)>);

impl Running {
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
            let ini = read_ini(&file.path());
            Some((
                parse_avd_name(ini.get("avd.id")?)?,
                (process, Port(ini.get("port.serial")?.parse().ok()?)),
            ))
        };
        Self(folders.flatten().flatten().filter_map(emulator).collect())
    }

    /// A newly found emulator counts as booting until adb says otherwise.
    pub fn status(&self, avd: &Avd, known: Option<&Device>) -> Status {
        let (announced, port) = self.0.get(&avd.id).copied().unzip();
        let found = || {
            let boot = boot_of(announced.or_else(|| avd.lock_holder())?, port);
            Some(Status { state: State::Booting, boot: Some(boot) })
        };
        let mut status = known.and_then(still_running).or_else(found).unwrap_or(Status::DOWN);
        if let Some(boot) = &mut status.boot {
            boot.port = boot.port.or(port);
        }
        status
    }
}

/// The known status of a device whose emulator has not been seen to exit.
pub fn still_running(device: &Device) -> Option<Status> {
    (host::liveness(device.status.boot.as_ref()?.process?) != Liveness::Gone).then(|| device.status.clone())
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

/// These files outlive a killed emulator, and its pid may since have gone to a younger process.
fn author_of(file: &Path, pid: i32) -> Option<Process> {
    let written = Timestamp::from(file.metadata().ok()?.modified().ok()?);
    let is_older = |started| started <= written + Duration::from_secs(1);
    host::identify(pid).filter(|&process| host::started_at(process).is_none_or(is_older))
}

fn read_ini(path: &Path) -> HashMap<String, String> {
    let bytes = fs::read(path).unwrap_or_default();
    let pair = |line: &str| {
        line.split_once('=').map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()))
    };
    encoding_rs::UTF_8.decode(&bytes).0.lines().filter_map(pair).collect()
}
