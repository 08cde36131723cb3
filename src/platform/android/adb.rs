//! Questions for adb.
//!
//! A question to an emulator that hangs never returns. So each question has a limit of its own, and those to
//! different emulators are asked at the same time.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::avd;
use super::sdk::AndroidSdk;
use crate::host::{CancelCheck, Tool, ToolOutput};
use crate::model::{DeviceId, Keep, Port, shorten};
use crate::platform::{ChoreContext, CutOff};

/// For `adb devices`, which may first have to start the adb server.
pub const DEVICES_LIMIT: Duration = Duration::from_secs(10);
/// For the emulator that is being booted or stopped.
pub const ANSWER_LIMIT: Duration = Duration::from_secs(5);
/// For any other emulator. One that is well answers in a tenth of this.
pub const QUICK_LIMIT: Duration = Duration::from_secs(1);

pub struct Adb(PathBuf);

/// An emulator that adb lists.
pub struct Attached {
    pub port: Port,
    /// adb's own word, such as `device`, `offline` or `unauthorized`.
    pub state: String,
}

/// The emulator did not answer within the limit.
pub struct Hung;

/// How far an emulator that is online has come.
#[derive(PartialEq)]
pub enum Readiness {
    Usable,
    Booting,
    /// Android says that it has booted, but can't be used yet, for this reason.
    Starting(String),
}

impl Attached {
    pub fn is_online(&self) -> bool {
        self.state == "device"
    }
}

impl Adb {
    pub fn of(sdk: &AndroidSdk) -> Self {
        Self(sdk.adb())
    }

    pub fn emulators(&self, limit: Duration, cancel: &dyn CancelCheck) -> Result<Vec<Attached>> {
        let output = self.command(&["devices"]).run(limit, cancel)?;
        if !output.status.success() && output.stderr.contains("Operation not permitted") {
            bail!(CutOff::new(
                output.failure_with_line("Operation not permitted"),
                "keeps adb from its server"
            ));
        }
        let listing = output.checked()?;
        ensure!(listing.contains("List of devices attached"), "`adb devices` printed no list");
        Ok(listing.lines().filter_map(parse_emulator).collect())
    }

    /// The console may answer with nothing or hang, so the guest is asked at the same time.
    pub fn avd_name(&self, port: Port, limit: Duration) -> Result<Option<DeviceId>, Hung> {
        let questions = [
            ["emu", "avd", "name"],
            ["shell", "getprop", "ro.boot.qemu.avd_name"],
            ["shell", "getprop", "ro.kernel.qemu.avd_name"],
        ];
        let answers = at_once(&questions, |question| self.to(port, question).run(limit, &|| Ok(())));
        let texts = answers.iter().flatten().filter(|output| output.status.success());
        let mut lines =
            texts.flat_map(|output| output.stdout.lines()).map(str::trim).filter(|line| *line != "OK");
        match lines.find_map(avd::parse_name) {
            None if answers.iter().any(Result::is_err) => Err(Hung),
            name => Ok(name),
        }
    }

    /// `sys.boot_completed` is set some seconds before the package service takes an `adb install`.
    pub fn readiness(&self, port: Port, limit: Duration, cancel: &dyn CancelCheck) -> Result<Readiness> {
        let ask = |question: &[&str]| self.to(port, question).run(limit, cancel);
        if ask(&["shell", "getprop", "sys.boot_completed"])?.stdout.trim() != "1" {
            return Ok(Readiness::Booting);
        }
        // Old versions of adb exit 0 whatever the command did, so only its words count.
        let packages = ask(&["shell", "pm", "path", "android"])?;
        if !packages.stdout.lines().any(|line| line.starts_with("package:")) {
            return Ok(Readiness::Starting(format!("`pm path android` says \"{}\"", first_line(&packages))));
        }
        if ask(&["shell", "getprop", "init.svc.bootanim"])?.stdout.trim() == "running" {
            return Ok(Readiness::Starting("the boot animation is still running".to_owned()));
        }
        Ok(Readiness::Usable)
    }

    /// Tells whether the console accepted the command.
    pub fn kill(&self, port: Port, chore: &dyn ChoreContext) -> Result<bool> {
        let tool = self.to(port, &["emu", "kill"]);
        let output = tool.run_recorded(ANSWER_LIMIT, chore, |tool| chore.record_tool(tool));
        chore.check()?;
        Ok(output.is_ok_and(|output| output.status.success() && output.mentions("OK")))
    }

    fn to(&self, port: Port, arguments: &[&str]) -> Tool {
        self.command(&[&["-s", &port.serial()], arguments].concat())
    }

    /// Any command may start the adb server.
    fn command(&self, arguments: &[&str]) -> Tool {
        Tool::new(&self.0, arguments).without_callers_variables()
    }
}

/// Maps the items, each in a thread of its own if one can be had.
pub fn at_once<T: Sync, R: Send>(items: &[T], ask: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let ask = &ask;
    std::thread::scope(|scope| {
        let start = |item| std::thread::Builder::new().spawn_scoped(scope, move || ask(item));
        let threads: Vec<_> = items.iter().map(start).collect();
        let answers = threads.into_iter().zip(items).map(|(thread, item)| match thread {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(_) => ask(item),
        });
        answers.collect()
    })
}

fn first_line(output: &ToolOutput) -> String {
    let mut lines = output.stderr.lines().chain(output.stdout.lines()).map(str::trim);
    shorten(lines.find(|line| !line.is_empty()).unwrap_or_default(), 200, Keep::Start)
}

/// A serial may hold spaces, so only the tab ends it.
fn parse_emulator(line: &str) -> Option<Attached> {
    let (serial, state) = line.split_once('\t')?;
    Some(Attached {
        port: Port(serial.strip_prefix("emulator-")?.parse().ok()?),
        state: state.trim().to_owned(),
    })
}
