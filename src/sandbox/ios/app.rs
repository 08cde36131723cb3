//! The host app on one simulator, through simctl.

use std::fs;
use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use zip::ZipArchive;

use super::text_variable;
use crate::error::{Code, Error, Result};
use crate::home::Home;
use crate::host;
use crate::host::{CancelCheck, Tool, env_path};
use crate::model::{DeviceId, Process};
use crate::platform::ios::Simctl;
use crate::sandbox::download;
use crate::sandbox::download::{sha256_hex, tool_failure};
use crate::sandbox::registry::PORT_ARGUMENT;

const BUNDLE_ID: &str = "run.sdk.host";
const BOOT_LIMIT: Duration = Duration::from_mins(10);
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

    /// It returns at once if the simulator is up.
    pub fn boot(&self, cancel: &dyn CancelCheck) -> Result<()> {
        self.simctl(&["bootstatus", self.udid.as_str(), "-b"], BOOT_LIMIT, cancel).map(drop)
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

const VERSION: &str = "v0.1.0";
const RELEASES: &str = "https://github.com/sdkrun/host/releases/download";
const ARCHIVE: &str = "sdkrunhost-ios.zip";
const BUNDLE: &str = "sdkrunhost.app";
const DOWNLOAD_LIMIT: Duration = Duration::from_mins(5);
const DOWNLOAD_HINT: &str =
    "try again, set SIMBROKER_HOST_MIRROR to a mirror, or set SDKRUN_HOST_APP to a build of sdkrun/host";

pub fn bundle(home: &Home, cancel: &dyn CancelCheck) -> Result<PathBuf> {
    match env_path("SDKRUN_HOST_APP") {
        Some(bundle) if bundle.is_dir() => Ok(bundle),
        Some(other) => Err(Code::Usage
            .because(format!("SDKRUN_HOST_APP names {}, which is not a folder", other.display()))
            .hint(format!("name an unpacked {BUNDLE}, or unset it"))),
        None => {
            let fetch = |draft: &Path| {
                fetch(draft, cancel).context("can't get the host app").map_err(tool_failure(DOWNLOAD_HINT))
            };
            Ok(download::once(home, &format!("host-{VERSION}"), cancel, fetch)?.join(BUNDLE))
        }
    }
}

fn fetch(draft: &Path, cancel: &dyn CancelCheck) -> anyhow::Result<PathBuf> {
    let releases = text_variable("SIMBROKER_HOST_MIRROR").unwrap_or_else(|| RELEASES.to_owned());
    let get = |file: &str| {
        let url = format!("{}/{VERSION}/{file}", releases.trim_end_matches('/'));
        let curl = Tool::new("curl", &["-fsSL", "--max-filesize", "500M", "--output", file, "--url", &url]);
        curl.in_folder(draft).run(DOWNLOAD_LIMIT, cancel)?.checked()?;
        fs::read(draft.join(file)).with_context(|| format!("{url} is empty"))
    };
    let checksum = get(&format!("{ARCHIVE}.sha256"))?;
    let published: String = String::from_utf8_lossy(&checksum).chars().take(64).collect();
    let archive = get(ARCHIVE)?;
    let actual = sha256_hex(&archive);
    ensure!(
        actual.eq_ignore_ascii_case(&published),
        "{ARCHIVE} has the sha256 {actual}, and its published checksum is {published}"
    );
    let unpacked = draft.join("unpacked");
    ZipArchive::new(Cursor::new(archive))
        .and_then(|mut archive| archive.extract(&unpacked))
        .with_context(|| format!("can't unpack {ARCHIVE}"))?;
    ensure!(unpacked.join(BUNDLE).is_dir(), "{ARCHIVE} holds no {BUNDLE}");
    Ok(unpacked)
}
