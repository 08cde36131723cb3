//! simctl's commands, and which of their failures are none.

use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::catalog::{DeviceType, Runtime};
use crate::error::Code;
use crate::host::{CancelCheck, Output, Tool, find_on_path};
use crate::model::DeviceId;
use crate::platform::{ChoreContext, NotInstalled};

const CREATE_LIMIT: Duration = Duration::from_mins(2);
const XCODE_HINT: &str = "install Xcode (the Command Line Tools alone have no simctl), then select it: \
    sudo xcode-select -s /Applications/Xcode.app";
const SERVICE_HINT: &str = "an agent's sandbox keeps simctl from CoreSimulatorService: use the MCP server, or \
    exclude simbroker from the sandbox. Elsewhere, try again";

pub struct Simctl(PathBuf);

impl Simctl {
    pub fn find() -> Result<Self> {
        let missing = || {
            let cause = Code::NoMatch.because("there are no iOS simulators, because xcrun is not on PATH");
            NotInstalled(cause.hint("simulators need a Mac with Xcode; for other devices, choose a --class"))
        };
        Ok(Self(find_on_path("xcrun").ok_or_else(missing)?))
    }

    pub fn command(&self, arguments: &[&str]) -> Tool {
        Tool::new(&self.0, &[&["simctl"], arguments].concat())
    }

    /// Devices, runtimes and device types, as JSON.
    pub fn list(&self, limit: Duration, cancel: &dyn CancelCheck) -> Result<String> {
        let output = self.command(&["list", "-j"]).run(limit, cancel)?;
        let failure = || Code::Device.because(output.failure().to_string());
        // Cut off from its service, simctl may still print an empty list and exit 0.
        if output.stderr.contains("connection became invalid") {
            bail!(failure().hint(SERVICE_HINT));
        }
        if output.stderr.contains("unable to find utility")
            || output.stderr.contains("invalid active developer path")
        {
            bail!(NotInstalled(failure().hint(XCODE_HINT)));
        }
        output.checked()
    }

    /// simctl is given `lock` as its stdin, so that the lock lasts while it runs, even if this process is killed.
    pub fn create(
        &self,
        name: &str,
        kind: &DeviceType,
        runtime: &Runtime,
        lock: &File,
        cancel: &dyn CancelCheck,
    ) -> Result<DeviceId> {
        let tool = self
            .command(&["create", name, &kind.identifier, &runtime.identifier])
            .with_stdin(lock.try_clone()?);
        let output = tool.run(CREATE_LIMIT, cancel)?.checked()?;
        Ok(DeviceId::trusted(output.lines().last().context("`simctl create` printed no UDID")?.trim()))
    }

    /// Tells whether this call started the device.
    pub(super) fn boot(&self, id: &DeviceId, deadline: Instant, chore: &dyn ChoreContext) -> Result<bool> {
        loop {
            let output = self.act(&["boot", id.as_str()], deadline, chore)?;
            if is_already(&output, "Booted") || is_already(&output, "Booting") {
                return Ok(false);
            } else if !is_already(&output, "Shutting Down") {
                return output.checked().map(|_| true);
            }
            chore.pause()?;
        }
    }

    /// simctl says Booted within a moment, and the device may then migrate data for minutes.
    pub(super) fn await_usable(
        &self,
        id: &DeviceId,
        deadline: Instant,
        chore: &dyn ChoreContext,
    ) -> Result<()> {
        loop {
            // Without -b it would wait for ever on a device that has gone down again.
            let output = self.act(&["bootstatus", id.as_str(), "-b"], deadline, chore)?;
            if !is_already(&output, "Booted") && !is_already(&output, "Booting") {
                let log = output.checked()?;
                if log.rfind("Data Migration Failed") > log.rfind("Finished") {
                    bail!("`simctl bootstatus` ended with \"Data Migration Failed\"");
                }
                return Ok(());
            }
            chore.pause()?;
        }
    }

    /// Tells whether the device was running.
    pub(super) fn shut_down(
        &self,
        id: &DeviceId,
        deadline: Instant,
        chore: &dyn ChoreContext,
    ) -> Result<bool> {
        let output = self.act(&["shutdown", id.as_str()], deadline, chore)?;
        if is_already(&output, "Shutdown") || output.mentions("Invalid device") {
            return Ok(false);
        }
        Ok(is_already(&output, "Shutting Down") || output.checked().map(|_| true)?)
    }

    pub(super) fn erase(&self, id: &DeviceId, deadline: Instant, chore: &dyn ChoreContext) -> Result<()> {
        self.act(&["erase", id.as_str()], deadline, chore)?.checked().map(drop)
    }

    fn act(&self, arguments: &[&str], deadline: Instant, chore: &dyn ChoreContext) -> Result<Output> {
        let limit = deadline.saturating_duration_since(Instant::now());
        self.command(arguments).run_recorded(limit, chore, |tool| chore.record_tool(tool))
    }
}

/// The exit code for a wrong state has changed between versions of Xcode. The sentence has not.
fn is_already(output: &Output, state: &str) -> bool {
    !output.status.success() && output.mentions(&format!("current state: {state}"))
}
