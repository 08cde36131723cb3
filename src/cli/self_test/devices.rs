//! `--with-device`: one simulator and one emulator, each from its making to its deletion.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::scratch::Scratch;
use super::{LIMIT, REPORT, note, on_one_line};
use crate::broker::{Checkup, Progress, Reporter, Verdict};
use crate::cli::terminal::Terminal;
use crate::error::{Code, Error};
use crate::host::{self, Interrupt, Tool};
use crate::model::{Class, DeviceId, brief};
use crate::platform::{AndroidSdk, ios};

/// simbroker's own limits are shorter, and their errors say more.
const WORK_LIMIT: Duration = Duration::from_mins(20);
const PROBLEM: (Verdict, &str) = (Verdict::Problem, REPORT);
const WARNING: (Verdict, &str) = (Verdict::Warning, REPORT);

pub fn check(checkup: &mut Checkup, interrupt: &Interrupt) {
    let mut is_any_there = false;
    for class in Class::BOOTABLE.into_iter().take_while(|_| !interrupt.is_cancelled()) {
        match Trial::new(class.clone(), interrupt) {
            Ok(trial) => is_any_there |= trial.run(checkup),
            Err(cause) => drop(note(checkup, class.as_str(), Err(cause), PROBLEM)),
        }
    }
    if !is_any_there {
        let fix = "install Xcode with a simulator runtime, or the Android SDK with an AVD";
        checkup.problem("devices", "no device could be tried".to_owned(), fix);
    }
}

struct Trial {
    class: Class,
    /// The device is made for this folder, and `gc` deletes it once the folder has gone.
    workspace: PathBuf,
    scratch: Scratch,
}

/// The claim on the device that has been made.
struct Held {
    id: String,
    device: DeviceId,
}

impl Trial {
    fn new(class: Class, interrupt: &Interrupt) -> Result<Self> {
        let scratch =
            Scratch::new(&json!({ "idle_shutdown_seconds": 0.001, "keep_devices_seconds": 0 }), interrupt)?;
        let workspace = scratch.folder().join("self-test");
        fs::create_dir(&workspace)?;
        Ok(Self { class, workspace, scratch })
    }

    /// Tells whether this machine has the class's tools, and something to make a device from.
    fn run(&self, checkup: &mut Checkup) -> bool {
        let held = self.make();
        if let Err(cause) = &held
            && cause.downcast_ref().is_some_and(|error: &Error| error.code == Code::NoMatch)
        {
            checkup.fine(self.class.as_str(), format!("no device was tried: {cause}"));
            return false;
        }
        let mut note = |outcome, on_failure| note(checkup, self.class.as_str(), outcome, on_failure);
        match held {
            Ok((held, made)) => {
                note(Ok(made), PROBLEM);
                let is_booted = note(self.boot(&held), PROBLEM);
                if is_booted && self.class == Class::IOS {
                    note(self.files_follow(&held, true), PROBLEM);
                    note(self.aim_at_simulator(&held), PROBLEM);
                    note(self.rebuild(&held), WARNING);
                    note(self.clone_booted(&held), WARNING);
                } else if is_booted {
                    note(self.aim_at_emulator(&held), PROBLEM);
                }
                if note(self.stop(&held), PROBLEM) && self.class == Class::IOS {
                    note(self.files_follow(&held, false), PROBLEM);
                }
            }
            Err(cause) => drop(note(Err(cause), PROBLEM)),
        }
        // A making that failed may have left a device all the same.
        note(self.delete(), (Verdict::Problem, &format!("delete it by hand, and {REPORT}")));
        true
    }

    fn say(&self, doing: &str) {
        Terminal::default().progress(&Progress::of(format!("{}: {doing}", self.class)));
    }

    fn made_device(&self) -> Result<Option<Value>> {
        let listing = self.scratch.json(&["devices", "--class", self.class.as_str()])?;
        Ok(listing["devices"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|device| device["origin"] == "made")
            .cloned())
    }

    fn make(&self) -> Result<(Held, String)> {
        self.say("making a device");
        let (pid, workspace) = (host::me().pid.to_string(), self.workspace.to_string_lossy());
        let (claim, said) = self.scratch.json_with_stderr(&[
            "claim",
            "--class",
            self.class.as_str(),
            "--pid",
            &pid,
            "--workspace",
            &workspace,
        ])?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        // A request that can't have one made gets an unused simulator of the person's, which must not be booted.
        let device = self.made_device()?.filter(|device| device["id"] == claim["udid"]);
        // The warning goes on to name the person's simulator, which is not for a bug report.
        let why = said.lines().find_map(|line| Some(line.strip_prefix("warning: ")?.rsplit_once("; ")?.0));
        let device = device
            .with_context(|| format!("no device could be made: {}", why.unwrap_or("no reason was given")))?;
        // An emulator's model is the name of one of the person's AVDs.
        let model = if self.class == Class::IOS { text(&device["model"]) } else { "an emulator".to_owned() };
        let made = format!("made {model}, with {} {}", text(&device["os"]), text(&device["version"]));
        Ok((Held { id: text(&claim["claim_id"]), device: DeviceId::trusted(text(&claim["udid"])) }, made))
    }

    /// Runs a command on the device as a job, and gives what it printed.
    fn job(&self, held: &Held, words: &[&str]) -> Result<String> {
        let mut run =
            self.scratch.simbroker(&["run", "--quiet", "--headless", "--claim", &held.id, "--workspace"]);
        run.arg(&self.workspace).arg("--").args(words).current_dir(&self.workspace);
        self.scratch.finish(self.scratch.start(run)?, WORK_LIMIT)
    }

    fn boot(&self, held: &Held) -> Result<String> {
        self.say("booting it, which can take minutes");
        let began = Instant::now();
        self.job(held, &["/bin/sh", "-c", ":"]).context("it did not boot")?;
        Ok(format!("booted it in {}", brief(began.elapsed())))
    }

    fn files_follow(&self, held: &Held, is_up: bool) -> Result<String> {
        let (began, change) = (Instant::now(), if is_up { "boot" } else { "shutdown" });
        let has_followed = || ios::is_up_on_disk(&held.device) == Some(is_up);
        self.scratch.until(LIMIT, &format!("its device.plist does not show the {change}"), has_followed)?;
        Ok(format!("its device.plist showed the {change} after {} ms", began.elapsed().as_millis()))
    }

    fn aim_at_simulator(&self, held: &Held) -> Result<String> {
        let listing = ios::Catalog::parse(&self.job(held, &["xcrun", "simctl", "list", "devices", "-j"])?)?;
        let shown: Vec<_> = listing.devices.iter().map(|device| &device.id).collect();
        ensure!(
            shown == [&held.device],
            "a job's listing has {} simulators, and not just its own",
            shown.len()
        );
        let reached = self.job(held, &["xcrun", "simctl", "getenv", "booted", "SIMULATOR_UDID"])?;
        ensure!(reached.trim() == held.device.as_str(), "in a job, `booted` reached {:?}", reached.trim());
        Ok("a job lists only this simulator, and `booted` reaches it".to_owned())
    }

    fn aim_at_emulator(&self, held: &Held) -> Result<String> {
        let adb = AndroidSdk::locate(None).context("the SDK has gone")?.adb();
        let script = r#""$0" -s "$ANDROID_SERIAL" emu avd name"#;
        let reached = self.job(held, &["/bin/sh", "-c", script, &adb.to_string_lossy()])?;
        let is_ours = reached.lines().any(|line| line.trim() == held.device.as_str());
        ensure!(is_ours, "a job's ANDROID_SERIAL does not reach this emulator");
        Ok("a job's ANDROID_SERIAL reaches it".to_owned())
    }

    /// Each job has other variables, and Xcode builds anew when some of them change.
    fn rebuild(&self, held: &Held) -> Result<String> {
        const MANIFEST: &str = "// swift-tools-version:5.5\nimport PackageDescription\n\
            let package = Package(name: \"Probe\", products: [.library(name: \"Probe\", targets: [\"Probe\"])], \
            targets: [.target(name: \"Probe\")])\n";
        self.say("building a small package twice");
        fs::create_dir_all(self.workspace.join("Sources/Probe"))?;
        fs::write(self.workspace.join("Sources/Probe/Probe.swift"), "public struct Probe {}\n")?;
        fs::write(self.workspace.join("Package.swift"), MANIFEST)?;
        let compiles = || {
            let build = [
                "xcodebuild",
                "build",
                "-scheme",
                "Probe",
                "-derivedDataPath",
                "../built",
                "-destination",
                "id={udid}",
            ];
            let log = self.job(held, &build).context("xcodebuild can't build a small package")?;
            anyhow::Ok(
                log.lines().any(|line| line.starts_with("SwiftCompile") || line.starts_with("CompileSwift")),
            )
        };
        ensure!(compiles()?, "xcodebuild's log shows no compiling, so a rebuild would not show either");
        ensure!(!compiles()?, "a second job compiled an unchanged package again");
        Ok("a second job compiles nothing again".to_owned())
    }

    /// xcodebuild clones its destination for parallel tests.
    fn clone_booted(&self, held: &Held) -> Result<String> {
        let xcrun = host::find_on_path("xcrun").context("xcrun has gone")?;
        let simctl =
            |words: &[&str]| Tool::new(&xcrun, &[&["simctl"], words].concat()).run(WORK_LIMIT, &|| Ok(()));
        let cloning = simctl(&["clone", held.device.as_str(), "simbroker self-test-clone 1"])?;
        let clone = cloning.stdout.lines().map(str::trim).rfind(|line| uuid::Uuid::try_parse(line).is_ok());
        let answer = match clone.filter(|&clone| cloning.status.success() && clone != held.device.as_str()) {
            Some(clone) => {
                simctl(&["delete", clone])?.checked().context("its clone is left over")?;
                "succeeds".to_owned()
            }
            // simctl is known to refuse a booted one. Any other failure leaves the question open.
            None if cloning.mentions("current state") => {
                format!("is refused ({})", on_one_line(&cloning.stderr))
            }
            None => format!("could not be tried ({})", on_one_line(&cloning.stderr)),
        };
        ensure!(ios::is_up_on_disk(&held.device) != Some(false), "cloning it {answer}, and shuts it down");
        Ok(format!("cloning it {answer}, and leaves it booted"))
    }

    fn stop(&self, held: &Held) -> Result<String> {
        self.say("stopping it");
        self.scratch.json(&["release", &held.id])?;
        self.collect_until("stop", |device| device.is_none_or(|device| device["state"] == "shutdown"))?;
        Ok("stopped it".to_owned())
    }

    fn delete(&self) -> Result<String> {
        self.say("deleting it");
        fs::remove_dir_all(&self.workspace)?;
        self.collect_until("delete", |device| device.is_none())?;
        Ok("no device of the self-test is left".to_owned())
    }

    /// Runs `gc` until the made device is as wanted. No signal cuts this short, since a device would be left.
    fn collect_until(&self, verb: &str, is_done: impl Fn(Option<&Value>) -> bool) -> Result<()> {
        let (began, mut tries) = (Instant::now(), 0);
        loop {
            let said = self.scratch.simbroker(&["gc"]).output()?;
            let device = self.made_device()?;
            if is_done(device.as_ref()) {
                return Ok(());
            }
            let device = device.unwrap_or_default();
            // A detached `gc` may be at work on it.
            tries += usize::from(device["housekeeping"].is_null());
            if tries == 3 || began.elapsed() > WORK_LIMIT / 4 {
                let said = on_one_line(&String::from_utf8_lossy(&[said.stdout, said.stderr].concat()));
                bail!("`gc` did not {verb} {}: {said}", device["name"]);
            }
            std::thread::sleep(Duration::from_millis(200));
        }
    }
}
