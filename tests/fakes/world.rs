//! The state that the fake tools share with the tests: the real tools' own files under a home folder,
//! a journal of what happened, and the faults that a test has ordered.
//!
//! A fake passes named *steps*. A test can hold a step until it lets go, or replace it with a reply. Some steps
//! also exist for one device alone, such as `boot-UDID`, `erase-UDID`, `emulator-AVD` and `adb-AVD`.
#![allow(dead_code, reason = "the fakes, the tests and the benchmarks each use a part")]

use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

pub const RUNTIME_PREFIX: &str = "com.apple.CoreSimulator.SimRuntime.";
/// Installed unless a test says otherwise. A simulator with any other runtime is unavailable.
pub const RUNTIMES: [&str; 4] = ["iOS-17-5", "iOS-18-2", "iOS-26-0", "watchOS-11-2"];
pub const TYPE_PREFIX: &str = "com.apple.CoreSimulator.SimDeviceType.";
pub const CREATING: u8 = 0;
pub const SHUTDOWN: u8 = 1;
pub const BOOTED: u8 = 3;
pub const SHUTTING_DOWN: u8 = 4;

pub struct World {
    pub home: PathBuf,
}

/// A `device.plist`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Simulator {
    #[serde(rename = "UDID")]
    pub udid: String,
    pub name: String,
    pub runtime: String,
    pub state: u8,
    pub device_type: String,
    #[serde(skip_serializing_if = "Option::is_none", default)]
    pub last_booted_at: Option<plist::Date>,
    /// Xcode 27 writes this in place of the other.
    #[serde(skip_serializing_if = "Option::is_none", default)]
    pub last_used_at: Option<plist::Date>,
}

impl Simulator {
    /// The time of a boot that begins now. Plists keep whole seconds, and no two real boots share one.
    pub fn next_boot_time(&self) -> plist::Date {
        let times = [self.last_booted_at, self.last_used_at].into_iter().flatten();
        let earliest = times.map(|time| SystemTime::from(time) + Duration::from_secs(1));
        let time = earliest.fold(SystemTime::now(), SystemTime::max);
        (UNIX_EPOCH + Duration::from_secs(time.duration_since(UNIX_EPOCH).unwrap().as_secs())).into()
    }
}

/// One build of a runtime. Several can have one key.
#[derive(Clone, Serialize, Deserialize)]
pub struct Runtime {
    /// Such as `iOS-26-1`.
    pub key: String,
    pub version: String,
}

/// The identifier of the device type that Xcode shows under this name.
pub fn type_identifier(name: &str) -> String {
    TYPE_PREFIX.to_owned() + &name.replace([' ', '(', ')'], "-")
}

#[derive(Serialize, Deserialize)]
struct Reply {
    status: i32,
    stdout: Vec<u8>,
    stderr: String,
}

/// The chance, in thousandths, that any one step fails or hangs.
#[derive(Serialize, Deserialize)]
pub struct Chaos {
    pub seed: u64,
    pub fail: u32,
    pub hang: u32,
    pub hang_for: Duration,
}

/// How long simctl takes, where a benchmark wants it to take any time.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Costs {
    pub call: Duration,
    pub making: Duration,
    pub first_boot: Duration,
    pub later_boot: Duration,
}

impl World {
    pub fn at(home: impl Into<PathBuf>) -> Self {
        let world = Self { home: home.into() };
        let _ = fs::create_dir(world.file(""));
        world
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.home.join(".fake").join(name)
    }

    /// Whether the test is over.
    pub fn has_ended(&self) -> bool {
        !self.file("").exists()
    }

    pub fn log(&self, line: String) {
        if let Ok(mut journal) = File::options().create(true).append(true).open(self.file("journal")) {
            journal.write_all((line + "\n").as_bytes()).unwrap();
        }
    }

    pub fn journal(&self) -> Vec<String> {
        fs::read_to_string(self.file("journal")).unwrap_or_default().lines().map(String::from).collect()
    }

    /// The rest of each journal line that starts with `prefix`.
    pub fn logged(&self, prefix: &str) -> Vec<String> {
        self.journal().iter().filter_map(|line| Some(line.strip_prefix(prefix)?.trim().to_owned())).collect()
    }

    pub fn hold(&self, step: &str) {
        fs::write(self.file(&format!("hold-{step}")), "").unwrap();
    }

    pub fn reply(&self, step: &str, status: i32, stdout: impl Into<Vec<u8>>, stderr: &str) {
        let reply = Reply { status, stdout: stdout.into(), stderr: stderr.to_owned() };
        replace(&self.file(&format!("reply-{step}")), &serde_json::to_vec(&reply).unwrap());
    }

    /// Lifts a hold or a reply.
    pub fn mend(&self, step: &str) {
        let _ = fs::remove_file(self.file(&format!("hold-{step}")));
        let _ = fs::remove_file(self.file(&format!("reply-{step}")));
    }

    pub fn set_chaos(&self, chaos: &Chaos) {
        replace(&self.file("chaos"), &serde_json::to_vec(chaos).unwrap());
    }

    pub fn set_costs(&self, costs: Costs) {
        replace(&self.file("costs"), &serde_json::to_vec(&costs).unwrap());
    }

    pub fn spend(&self, cost: impl FnOnce(Costs) -> Duration) {
        std::thread::sleep(self.read("costs").map(cost).unwrap_or_default());
    }

    /// Turns on a named way in which the real tools sometimes behave.
    pub fn set_quirk(&self, quirk: &str) {
        fs::write(self.file(quirk), "").unwrap();
    }

    pub fn end_quirk(&self, quirk: &str) {
        fs::remove_file(self.file(quirk)).unwrap();
    }

    pub fn has_quirk(&self, quirk: &str) -> bool {
        self.file(quirk).exists()
    }

    pub fn is_held(&self, step: &str) -> bool {
        self.file(&format!("hold-{step}")).exists()
    }

    /// For a fake: waits while the step is held, and exits if it has a reply or chaos strikes.
    pub fn step(&self, step: &str) {
        self.scripted_step(step);
        self.roll_for_chaos(step);
    }

    /// A step that only a test's own hold or reply can change.
    pub fn scripted_step(&self, step: &str) {
        if self.is_held(step) {
            self.log(format!("held {step} {}", std::process::id()));
            while self.is_held(step) {
                std::thread::sleep(Duration::from_millis(3));
            }
        }
        if self.has_ended() {
            std::process::exit(1);
        }
        if let Some(Reply { status, stdout, stderr }) = self.read(&format!("reply-{step}")) {
            let _ = std::io::stdout().write_all(&stdout).and_then(|()| std::io::stdout().flush());
            eprint!("{stderr}");
            std::process::exit(status);
        }
    }

    fn roll_for_chaos(&self, step: &str) {
        if let Some(Chaos { seed, fail, hang, hang_for }) = self.read("chaos").filter(|_| step != "job") {
            let moment = self.file("journal").metadata().map_or(0, |journal| journal.len());
            let roll =
                (BuildHasherDefault::<DefaultHasher>::new().hash_one((seed, moment, step)) % 1000) as u32;
            if roll < fail {
                self.log(format!("chaos fail {step}"));
                eprintln!("CoreSimulatorService connection interrupted");
                std::process::exit(60);
            } else if roll < fail + hang {
                self.log(format!("chaos hang {step}"));
                // Most hangs are short.
                std::thread::sleep(hang_for / 4_u32.pow(roll % 3));
            }
        }
    }

    pub fn read<T: serde::de::DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.file(name)).ok()?).ok()
    }

    /// A lock that lasts as long as the file is open.
    pub fn lock_file(&self, name: &str) -> File {
        File::options().create(true).append(true).open(self.file(name)).unwrap()
    }

    /// Marks a device as being driven, and logs it if somebody else is driving it too.
    pub fn begin_use(&self, device: &str, label: &str) -> File {
        let file = self.lock_file(&format!("use-{device}"));
        let word = if file.try_lock().is_ok() { "use" } else { "VIOLATION shared" };
        self.log(format!("{word} {device} {label}"));
        file
    }

    /// Logs a stop or an erase, and whether it hit a device that somebody was driving.
    pub fn disturb(&self, verb: &str, device: &str) {
        if self.lock_file(&format!("use-{device}")).try_lock_shared().is_err() {
            self.log(format!("VIOLATION {verb} {device}"));
        }
        self.log(format!("{verb} {device}"));
    }

    pub fn device_set(&self) -> PathBuf {
        self.home.join("Library/Developer/CoreSimulator/Devices")
    }

    pub fn runtimes(&self) -> Vec<Runtime> {
        let usual = |key: &str| Runtime {
            key: key.into(),
            version: key.split_once('-').unwrap().1.replace('-', "."),
        };
        self.read("runtimes").unwrap_or_else(|| RUNTIMES.map(usual).into())
    }

    pub fn add_runtime(&self, key: &str, version: &str) {
        let mut runtimes = self.runtimes();
        runtimes.push(Runtime { key: key.into(), version: version.into() });
        replace(&self.file("runtimes"), &serde_json::to_vec(&runtimes).unwrap());
    }

    /// No plist changes.
    pub fn remove_runtime(&self, key: &str) {
        let mut runtimes = self.runtimes();
        runtimes.retain(|runtime| runtime.key != key);
        replace(&self.file("runtimes"), &serde_json::to_vec(&runtimes).unwrap());
    }

    /// Gives the new simulator's UDID. It is an iPhone 15, unless its name or runtime suggests another type.
    pub fn add_simulator(&self, name: &str, runtime: &str) -> String {
        let device_type = match name {
            "iPhone 8" | "iPhone 16" | "iPhone 17 Pro" => name,
            _ if runtime.starts_with("watchOS") => "Apple Watch SE (44mm)",
            _ if name.starts_with("iPad") => "iPad (A16)",
            _ => "iPhone 15",
        };
        self.add_simulator_of_type(name, runtime, &type_identifier(device_type))
    }

    pub fn add_simulator_of_type(&self, name: &str, runtime: &str, type_identifier: &str) -> String {
        let udid = uuid::Uuid::new_v4().to_string().to_uppercase();
        self.save(&Simulator {
            udid: udid.clone(),
            name: name.to_owned(),
            runtime: format!("{RUNTIME_PREFIX}{runtime}"),
            state: SHUTDOWN,
            device_type: type_identifier.to_owned(),
            last_booted_at: None,
            last_used_at: None,
        });
        udid
    }

    pub fn save(&self, simulator: &Simulator) {
        let mut xml = Vec::new();
        plist::to_writer_xml(&mut xml, simulator).unwrap();
        let folder = self.device_set().join(&simulator.udid);
        fs::create_dir_all(self.data_folder(&simulator.udid)).unwrap();
        replace(&folder.join("device.plist"), &xml);
    }

    /// Where a simulator or an AVD keeps what its users put on it.
    pub fn data_folder(&self, device: &str) -> PathBuf {
        let avd = self.avd_home().join(format!("{device}.avd"));
        if avd.exists() { avd } else { self.device_set().join(device).join("data") }
    }

    pub fn simulator(&self, udid: &str) -> Option<Simulator> {
        plist::from_file(self.device_set().join(udid).join("device.plist")).ok()
    }

    pub fn simulators(&self) -> Vec<Simulator> {
        let folders = fs::read_dir(self.device_set()).into_iter().flatten().flatten();
        folders.filter_map(|folder| self.simulator(folder.file_name().to_str()?)).collect()
    }

    pub fn is_booted(&self, udid: &str) -> bool {
        self.simulator(udid).is_some_and(|simulator| simulator.state == BOOTED)
    }

    pub fn avd_home(&self) -> PathBuf {
        self.home.join(".android/avd")
    }

    pub fn add_avd(&self, name: &str, api_level: u32) {
        let folder = self.avd_home().join(format!("{name}.avd"));
        fs::create_dir_all(&folder).unwrap();
        let image = format!("image.sysdir.1 = system-images/android-{api_level}/google_apis/arm64-v8a/\r\n");
        fs::write(folder.join("config.ini"), image).unwrap();
        fs::write(self.avd_home().join(format!("{name}.ini")), format!("path={}\n", folder.display()))
            .unwrap();
    }

    /// Adds `key=value` lines to an AVD's `config.ini`.
    pub fn configure_avd(&self, name: &str, lines: &str) {
        let config = self.avd_home().join(format!("{name}.avd/config.ini"));
        writeln!(File::options().append(true).open(config).unwrap(), "{lines}").unwrap();
    }

    pub fn discovery_folder(&self) -> PathBuf {
        self.home.join("Library/Caches/TemporaryItems/avd/running")
    }

    /// The emulators that are running. Each keeps its console's file locked.
    pub fn consoles(&self) -> Vec<Console> {
        let ports = (5554..=5682).step_by(2).map(|port| format!("console-{port}"));
        let is_live =
            |name: &String| File::open(self.file(name)).is_ok_and(|file| file.try_lock_shared().is_err());
        ports.filter(is_live).filter_map(|name| self.read(&name)).collect()
    }
}

#[derive(Serialize, Deserialize)]
pub struct Console {
    pub port: u16,
    pub avd: String,
    pub pid: u32,
}

/// No reader ever sees half of the file.
pub fn replace(path: &Path, content: &[u8]) {
    let draft = path.with_extension(format!("draft{}", std::process::id()));
    fs::write(&draft, content).unwrap();
    fs::rename(draft, path).unwrap();
}
