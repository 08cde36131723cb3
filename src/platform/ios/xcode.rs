//! Which Xcode runs simctl, and whether there is one.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use super::files::has_simulators_on_disk;
use crate::error::Code;
use crate::host::{CancelCheck, Tool, content_stamp, env_path, find_on_path};
use crate::model::FileStamp;
use crate::platform::failure::NotInstalled;

pub const HINT: &str = "install Xcode (the Command Line Tools alone have no simctl), then select it: \
    sudo xcode-select -s /Applications/Xcode.app";
const SELECT_LIMIT: Duration = Duration::from_secs(5);

/// The `DEVELOPER_DIR` to remember: the caller's own, or else the last one seen. cron and launchd have none.
pub fn developer_dir(remembered: Option<PathBuf>) -> Option<PathBuf> {
    let named = env_path("DEVELOPER_DIR").and_then(|folder| std::path::absolute(folder).ok());
    named.into_iter().chain(remembered).find(|folder| folder.is_dir() && !is_command_line_tools(folder))
}

fn is_command_line_tools(folder: &Path) -> bool {
    folder.ends_with("CommandLineTools")
}

/// Every Mac has `xcrun`, and without developer tools it opens a dialog that offers to install them.
/// `xcode-select` tells the same with no dialog.
pub fn ensure_selected(cancel: &dyn CancelCheck) -> Result<()> {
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
    NotInstalled(error.hint(format!("{HINT}. For other devices, choose a --class")))
}

/// Changes when another Xcode is selected, or the selected one is updated in place. No tool is asked.
pub fn stamp(developer_dir: Option<PathBuf>) -> Option<FileStamp> {
    let selected = developer_dir.or_else(|| std::fs::read_link("/var/db/xcode_select_link").ok());
    let folder = selected.unwrap_or_else(|| "/Applications/Xcode.app/Contents/Developer".into());
    // DEVELOPER_DIR may also name the app itself.
    ["../version.plist", "Contents/version.plist"]
        .into_iter()
        .find_map(|file| content_stamp(&folder.join(file)))
}
