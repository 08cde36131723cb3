//! Questions for adb. They share one deadline.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::files::parse_avd_name;
use super::sdk::Sdk;
use crate::host::{CancelCheck, Tool};
use crate::model::{DeviceId, Port};
use crate::platform::ChoreContext;

/// An emulator that answers at all does so at once.
const ANSWER_LIMIT: Duration = Duration::from_secs(2);

pub struct Adb<'a> {
    program: PathBuf,
    deadline: Instant,
    cancel: &'a dyn CancelCheck,
}

impl<'a> Adb<'a> {
    pub fn new(sdk: &Sdk, limit: Duration, cancel: &'a dyn CancelCheck) -> Self {
        Self { program: sdk.adb(), deadline: Instant::now() + limit, cancel }
    }

    /// The attached emulators, each with whether it is online.
    pub fn emulators(&self) -> Result<Vec<(Port, bool)>> {
        let listing = Tool::new(&self.program, &["devices"]).run(self.time_left(), self.cancel)?.checked()?;
        ensure!(listing.contains("List of devices attached"), "`adb devices` printed no list");
        Ok(listing.lines().filter_map(parse_emulator).collect())
    }

    /// The console may answer with nothing or hang, so the guest is asked too.
    pub fn avd_name(&self, port: Port) -> Result<Option<DeviceId>> {
        let questions = [
            ["emu", "avd", "name"],
            ["shell", "getprop", "ro.boot.qemu.avd_name"],
            ["shell", "getprop", "ro.kernel.qemu.avd_name"],
        ];
        for question in questions {
            let answer = self.answer(port, &question)?;
            if let Some(name) =
                answer.lines().map(str::trim).filter(|line| *line != "OK").find_map(parse_avd_name)
            {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    pub fn has_booted(&self, port: Port) -> Result<bool> {
        Ok(self.answer(port, &["shell", "getprop", "sys.boot_completed"])?.trim() == "1")
    }

    /// Tells whether the console took the order.
    pub fn kill(&self, port: Port, chore: &dyn ChoreContext) -> Result<bool> {
        let output =
            self.to(port, &["emu", "kill"]).run_recorded(ANSWER_LIMIT, chore, |tool| chore.record_tool(tool));
        chore.check()?;
        Ok(output.is_ok_and(|output| output.status.success() && output.mentions("OK")))
    }

    /// A failure is an empty answer: an emulator that is booting or leaving gives all kinds.
    fn answer(&self, port: Port, question: &[&str]) -> Result<String> {
        let output = self.to(port, question).run(self.time_left().min(ANSWER_LIMIT), self.cancel);
        self.cancel.check()?;
        Ok(output.and_then(|output| output.checked()).unwrap_or_default())
    }

    fn to(&self, port: Port, arguments: &[&str]) -> Tool {
        Tool::new(&self.program, &[&["-s", &port.serial()], arguments].concat())
    }

    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }
}

/// A serial may hold spaces, so only the tab ends it.
fn parse_emulator(line: &str) -> Option<(Port, bool)> {
    let (serial, state) = line.split_once('\t')?;
    Some((Port(serial.strip_prefix("emulator-")?.parse().ok()?), state.trim() == "device"))
}
