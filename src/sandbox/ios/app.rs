//! The host app on one simulator, through simctl.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;

use crate::error::{Code, Error, Result};
use crate::host::{self, CancelCheck};
use crate::model::{DeviceId, Process};
use crate::platform::ios::Simctl;
use crate::sandbox::download::tool_failure;
use crate::sandbox::registry::PORT_ARGUMENT;

const BUNDLE_ID: &str = "run.sdk.host";
const INSTALL_LIMIT: Duration = Duration::from_mins(3);
const LAUNCH_LIMIT: Duration = Duration::from_mins(2);
const TERMINATE_LIMIT: Duration = Duration::from_secs(5);
const SCREENSHOT_LIMIT: Duration = Duration::from_secs(30);
const HINT: &str = "try again; if it persists, wipe the simulator, or choose another with SDKRUN_IOS_UDID";

pub struct App {
    simctl: Simctl,
    udid: DeviceId,
}

impl App {
    pub fn on(udid: DeviceId) -> Result<Self> {
        Ok(Self { simctl: Simctl::find().map_err(tool_failure("put xcrun on PATH"))?, udid })
    }

    pub fn install(&self, bundle: &Path, cancel: &dyn CancelCheck) -> Result<()> {
        self.simctl(&["install", self.udid.as_str(), &bundle.to_string_lossy()], INSTALL_LIMIT, cancel)
            .map(drop)
    }

    /// Replaces the app's process, if it has one. `record` is given simctl's own process before that starts.
    pub fn launch(
        &self,
        port: u16,
        cancel: &dyn CancelCheck,
        record: impl FnOnce(Process) -> anyhow::Result<()>,
    ) -> Result<Process> {
        let (udid, port) = (self.udid.as_str(), port.to_string());
        let arguments = ["launch", "--terminate-running-process", udid, BUNDLE_ID, PORT_ARGUMENT, &port];
        let output = self.simctl.command(&arguments).run_recorded(LAUNCH_LIMIT, cancel, record);
        let printed = output.and_then(host::ToolOutput::checked).map_err(tool_failure(HINT))?;
        let pid = printed
            .lines()
            .find_map(|line| line.strip_prefix(BUNDLE_ID)?.strip_prefix(':')?.trim().parse().ok());
        let pid = pid.ok_or_else(|| Code::Device.because("`simctl launch` printed no pid").hint(HINT))?;
        host::identify(pid).ok_or_else(|| failed_to_start("exited as soon as it was launched"))
    }

    /// It is no failure if the app was not running.
    pub fn terminate(&self) {
        let _ = self.simctl(&["terminate", self.udid.as_str(), BUNDLE_ID], TERMINATE_LIMIT, &|| Ok(()));
    }

    pub fn screenshot(&self) -> Result<Vec<u8>> {
        let folder = tempfile::tempdir().context("can't make a temporary folder")?;
        let file = folder.path().join("screen.png");
        let arguments = ["io", self.udid.as_str(), "screenshot", "--type=png", &file.to_string_lossy()];
        self.simctl(&arguments, SCREENSHOT_LIMIT, &|| Ok(()))?;
        fs::read(&file).context("simctl wrote no screenshot").map_err(tool_failure(HINT))
    }

    fn simctl(&self, arguments: &[&str], limit: Duration, cancel: &dyn CancelCheck) -> Result<String> {
        let output = self.simctl.command(arguments).run(limit, cancel);
        output.and_then(host::ToolOutput::checked).map_err(tool_failure(HINT))
    }
}

pub fn failed_to_start(how: &str) -> Error {
    Code::Device
        .because(format!("the host app {how}"))
        .hint("look for its crash report in Console; SDKRUN_HOST_APP can name another build")
}
