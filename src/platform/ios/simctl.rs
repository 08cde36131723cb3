//! simctl's commands, and which of their failures are harmless.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::files::has_simulators_on_disk;
use crate::error::Code;
use crate::host::{CancelCheck, Tool, ToolOutput, content_stamp, env_path, find_on_path};
use crate::model::{ChoreKind, Device, DeviceId, DeviceModel, FileStamp, Os, Version, brief};
use crate::platform::{ChoreContext, CutOff, HEALTH_LIMIT, NotInstalled, Unresponsive};
use crate::wording::CLASS;

const SDK_LIMIT: Duration = Duration::from_secs(30);
/// SpringBoard can come up a little after `bootstatus` has returned.
const SPRINGBOARD_LIMIT: Duration = Duration::from_secs(5);

#[derive(PartialEq)]
pub enum Health {
    Sound,
    NoSpringBoard,
    /// The question failed, which is no sign of a bad device.
    Unknown,
}

pub struct Simctl {
    xcrun: PathBuf,
    developer_dir: Option<PathBuf>,
}

impl Simctl {
    /// The simctl that the caller's own environment leads to.
    #[cfg(feature = "sandbox")]
    pub fn find() -> Result<Self> {
        Self::of_xcode(None)
    }

    pub(super) fn of_xcode(developer_dir: Option<PathBuf>) -> Result<Self> {
        let missing = || {
            let cause = Code::NoMatch.because("there are no iOS simulators, because xcrun is not on PATH");
            NotInstalled(
                cause.hint(format!("simulators need a Mac with Xcode; for other devices, choose a {CLASS}")),
            )
        };
        Ok(Self { xcrun: find_on_path("xcrun").ok_or_else(missing)?, developer_dir })
    }

    pub fn command(&self, arguments: &[&str]) -> Tool {
        self.xcrun(&[&["simctl"], arguments].concat())
    }

    fn xcrun(&self, arguments: &[&str]) -> Tool {
        let tool = Tool::new(&self.xcrun, arguments);
        match &self.developer_dir {
            Some(folder) => tool.with_variable("DEVELOPER_DIR", folder),
            None => tool,
        }
    }

    /// Devices, runtimes and device types.
    pub fn list(&self, limit: Duration, cancel: &dyn CancelCheck) -> Result<String> {
        if self.developer_dir.is_none() {
            ensure_selected(cancel)?;
        }
        reached_service(self.command(&["list", "-j"]).run(limit, cancel)?)?.checked()
    }

    pub(super) fn list_as_text(&self, limit: Duration, cancel: &dyn CancelCheck) -> Result<String> {
        reached_service(self.command(&["list", "devices"]).run(limit, cancel)?)?.checked()
    }

    /// The version of this Xcode's SDK for an OS, unless it has none.
    pub(super) fn sdk_version(&self, os: Os, cancel: &dyn CancelCheck) -> Result<Option<Version>> {
        let sdk = match os {
            Os::Ios => "iphonesimulator",
            Os::Watch => "watchsimulator",
            Os::Tv => "appletvsimulator",
            Os::Vision => "xrsimulator",
            Os::Android => return Ok(None),
        };
        let output = self.xcrun(&["--sdk", sdk, "--show-sdk-version"]).run(SDK_LIMIT, cancel)?;
        Ok(output.checked().ok().and_then(|text| text.lines().rev().find_map(Version::leading)))
    }

    pub(super) fn create(
        &self,
        name: &str,
        model: &DeviceModel,
        chore: &dyn ChoreContext,
    ) -> Result<DeviceId> {
        let runtime = model.runtime.as_deref().context("the model has no runtime")?;
        let deadline = Instant::now() + ChoreKind::Make.limit();
        let output = self.act(&["create", name, &model.id, runtime], deadline, chore)?.checked()?;
        let udid = output.lines().map(str::trim).rfind(|line| uuid::Uuid::try_parse(line).is_ok());
        Ok(DeviceId::trusted(udid.context("`simctl create` printed no UDID")?))
    }

    /// Tells whether this call started the device.
    pub(super) fn boot(&self, id: &DeviceId, deadline: Instant, chore: &dyn ChoreContext) -> Result<bool> {
        let began = Instant::now();
        loop {
            let output = self.act(&["boot", id.as_str()], deadline, chore)?;
            if is_already(&output, "Booted") || is_already(&output, "Booting") {
                return Ok(false);
            }
            // A shutdown or a creation that is under way is waited for, but one can be stuck.
            let is_passing = is_already(&output, "Shutting Down") || is_already(&output, "Creating");
            if !is_passing || began.elapsed() >= ChoreKind::Stop.limit() {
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

    /// Fails if a running simulator does not answer.
    pub(super) fn health(&self, device: &Device, cancel: &dyn CancelCheck) -> Result<Health> {
        let began = Instant::now();
        // With a path, it would be the Mac's own launchctl.
        let output =
            self.command(&["spawn", device.id.as_str(), "launchctl", "list"]).run(HEALTH_LIMIT, cancel);
        if output.is_err() && began.elapsed() >= HEALTH_LIMIT {
            cancel.check()?;
            bail!(Unresponsive(format!("did not answer within {}", brief(HEALTH_LIMIT))));
        }
        let Ok(services) = reached_service(output?)?.checked() else { return Ok(Health::Unknown) };
        let is_springboard = |line: &str| matches!(line.split_whitespace().collect::<Vec<_>>()[..], [pid, _, "com.apple.SpringBoard"] if pid != "-");
        // Watches, TVs and headsets have home screens of other names.
        let is_sound = device.os != Some(Os::Ios) || services.lines().any(is_springboard);
        Ok(if is_sound { Health::Sound } else { Health::NoSpringBoard })
    }

    pub(super) fn await_springboard(&self, device: &Device, cancel: &dyn CancelCheck) -> Result<()> {
        let began = Instant::now();
        while self.health(device, cancel)? == Health::NoSpringBoard {
            if began.elapsed() >= SPRINGBOARD_LIMIT {
                bail!(Unresponsive("has no SpringBoard".to_owned()));
            }
            (0..10).try_for_each(|_| cancel.pause())?;
        }
        Ok(())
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

    /// simctl shuts a running simulator down and deletes it all the same, so the caller must look first.
    pub(super) fn delete(&self, id: &DeviceId, chore: &dyn ChoreContext) -> Result<()> {
        let output = self.act(&["delete", id.as_str()], Instant::now() + ChoreKind::Delete.limit(), chore)?;
        if output.mentions("Invalid device") { Ok(()) } else { output.checked().map(drop) }
    }

    fn act(&self, arguments: &[&str], deadline: Instant, chore: &dyn ChoreContext) -> Result<ToolOutput> {
        let limit = deadline.saturating_duration_since(Instant::now());
        reached_service(self.command(arguments).run_recorded(limit, chore, |tool| chore.record_tool(tool))?)
    }
}

impl fmt::Display for Simctl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.xcrun.display())?;
        self.developer_dir
            .iter()
            .try_for_each(|folder| write!(f, ", with DEVELOPER_DIR {}", folder.display()))
    }
}

/// Fails if the command never got as far as CoreSimulatorService, so that no device takes the blame.
fn reached_service(output: ToolOutput) -> Result<ToolOutput> {
    // Cut off from its service, simctl may still print an empty list and exit 0.
    if output.stderr.contains("connection became invalid") {
        let message = output.failure_with_line("connection became invalid");
        bail!(CutOff::new(message, "keeps simctl from CoreSimulatorService"));
    }
    if output.stderr.to_lowercase().contains("no developer tools were found") {
        bail!(missing("no developer tools are installed"));
    }
    // After an update of Xcode, xcrun runs nothing until its licence has been accepted.
    let unlicensed = ["not agreed to the Xcode", "Agreeing to the Xcode"];
    if !output.status.success() && unlicensed.iter().any(|sign| output.mentions(sign)) {
        let hint = "read and accept Xcode's licence: sudo xcodebuild -license";
        bail!(NotInstalled(Code::Device.because(output.failure().to_string()).hint(hint)));
    }
    let no_simctl = ["unable to find utility", "invalid active developer path", "missing DEVELOPER_DIR path"];
    if no_simctl.iter().any(|sign| output.stderr.contains(sign)) {
        bail!(NotInstalled(Code::Device.because(output.failure().to_string()).hint(HINT)));
    }
    Ok(output)
}

/// The exit code for a wrong state has changed between versions of Xcode. The sentence has not.
fn is_already(output: &ToolOutput, state: &str) -> bool {
    !output.status.success() && output.mentions(&format!("current state: {state}"))
}

pub const HINT: &str = "install Xcode (the Command Line Tools alone have no simctl), then select it: \
    sudo xcode-select -s /Applications/Xcode.app";
const SELECT_LIMIT: Duration = Duration::from_secs(5);

/// This process's own `DEVELOPER_DIR`, or else the remembered one, if simctl could be there.
pub fn developer_dir(remembered: Option<PathBuf>) -> Option<PathBuf> {
    let named = env_path("DEVELOPER_DIR").and_then(|folder| std::path::absolute(folder).ok());
    named.into_iter().chain(remembered).find(|folder| folder.is_dir() && !is_command_line_tools(folder))
}

fn is_command_line_tools(folder: &Path) -> bool {
    folder.ends_with("CommandLineTools")
}

/// Every Mac has `xcrun`, and without developer tools it opens a dialog that offers to install them.
/// `xcode-select` tells the same with no dialog.
fn ensure_selected(cancel: &dyn CancelCheck) -> Result<()> {
    let Some(xcode_select) = find_on_path("xcode-select") else { return Ok(()) };
    let output = Tool::new(xcode_select, &["-p"]).run(SELECT_LIMIT, cancel)?;
    if !output.status.success() {
        Err(missing("no developer tools are installed").into())
    } else if is_command_line_tools(Path::new(output.stdout.trim())) {
        Err(missing("only the Command Line Tools are selected").into())
    } else {
        Ok(())
    }
}

/// A Mac that has never had a simulator is in order without Xcode. One that has some has lost its way to them.
pub fn missing(why: &str) -> NotInstalled {
    let error = if has_simulators_on_disk() {
        Code::Device.because(format!("simctl can't be run, because {why}"))
    } else {
        Code::NoMatch.because(format!("there are no iOS simulators, because {why}"))
    };
    NotInstalled(error.hint(format!("{HINT}. For other devices, choose a {CLASS}")))
}

/// Changes when another Xcode is selected, or the selected one is updated in place. No tool is asked.
pub fn xcode_stamp(developer_dir: Option<PathBuf>) -> Option<FileStamp> {
    let selected = developer_dir.or_else(|| std::fs::read_link("/var/db/xcode_select_link").ok());
    let folder = selected.unwrap_or_else(|| "/Applications/Xcode.app/Contents/Developer".into());
    // DEVELOPER_DIR may also name the app itself.
    ["../version.plist", "Contents/version.plist"]
        .into_iter()
        .find_map(|file| content_stamp(&folder.join(file)))
}
