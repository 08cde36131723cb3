//! Starting an emulator that outlives its caller.

use std::fs::File;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tracing::debug;

use super::adb::{Adb, DEVICES_LIMIT};
use super::running::boot_of;
use super::sdk::AndroidSdk;
use crate::home::create_private;
use crate::host::is_shortage;
use crate::host::{Tool, detach, spawn_gated};
use crate::model::{Boot, DeviceId, Port};
use crate::platform::failure::CutOff;
use crate::platform::interface::ChoreContext;

const CRASH_REPORT_MODE: &str = "-crash-report-mode";
const HELP_LIMIT: Duration = Duration::from_secs(10);

pub fn launch(
    sdk: &AndroidSdk,
    avd: &DeviceId,
    log: &Path,
    wipe: bool,
    chore: &dyn ChoreContext,
) -> Result<Boot> {
    let options = options(sdk, wipe, chore)?;
    let port = choose_port(sdk, chore)?;
    log.parent().map(create_private).transpose()?;
    let output = File::create(log).with_context(|| format!("can't write {}", log.display()))?;

    let mut command = Command::new(sdk.emulator());
    command.args(["-avd", avd.as_str(), "-port", &port.0.to_string()]).args(options);
    // So that it finds the AVD that simbroker found, whatever the caller's environment.
    command
        .env("ANDROID_HOME", &sdk.root)
        .env("ANDROID_SDK_ROOT", &sdk.root)
        .env("ANDROID_AVD_HOME", sdk.home_of(avd));
    debug!(log = %log.display(), "launching {command:?}");
    detach(&mut command).current_dir("/").stdout(output.try_clone()?).stderr(output);

    let began = Instant::now();
    let mut boot = None;
    let mut child = spawn_gated(command, |process| {
        chore.record_launch(Some(boot.insert(boot_of(process, Some(port))).clone()))
    })?
    .with_context(|| format!("can't start {}", sdk.emulator().display()))?;
    // Left a zombie under a long-lived server, it would seem to hold its AVD's lock.
    let _ = std::thread::Builder::new().spawn(move || {
        if let Ok(status) = child.wait() {
            debug!(pid = child.id(), ms = began.elapsed().as_millis(), "the emulator ended ({status})");
        }
    });
    boot.context("the emulator started unrecorded")
}

fn options(sdk: &AndroidSdk, wipe: bool, chore: &dyn ChoreContext) -> Result<Vec<String>> {
    let configured = chore.emulator_arguments();
    let mut options = Vec::new();
    if wipe {
        options.extend(["-wipe-data", "-no-snapshot-load"]);
    }
    if chore.is_headless() {
        options.extend(["-no-window", "-no-audio", "-no-boot-anim"]);
    }
    // After a crash, the next start waits for a person's consent to report it.
    if !configured.iter().any(|option| option == CRASH_REPORT_MODE) && accepts(sdk, CRASH_REPORT_MODE, chore)?
    {
        options.extend([CRASH_REPORT_MODE, "never"]);
    }
    // The config's come last, since the emulator hands all that follows `-qemu` to QEMU.
    Ok(options.into_iter().map(str::to_owned).chain(configured).collect())
}

/// An emulator exits at once on an option that it doesn't know.
fn accepts(sdk: &AndroidSdk, option: &str, chore: &dyn ChoreContext) -> Result<bool> {
    let help = Tool::new(sdk.emulator(), &["-help"]).run(HELP_LIMIT, chore);
    chore.check()?;
    Ok(help.is_ok_and(|help| help.mentions(option)))
}

fn choose_port(sdk: &AndroidSdk, chore: &dyn ChoreContext) -> Result<Port> {
    let attached = Adb::of(sdk).emulators(DEVICES_LIMIT, chore)?;
    let mut candidates = Vec::new();
    // The lowest come first, because a fresh adb server looks no further than 5585.
    for port in (5554..=5682).step_by(2).map(Port) {
        if attached.iter().all(|emulator| emulator.port != port) && can_bind(port.0)? && can_bind(port.0 + 1)?
        {
            candidates.push(port);
        }
    }
    chore.reserve_port(&candidates)?.context("no console port from 5554 to 5682 is free")
}

fn can_bind(port: u16) -> Result<bool> {
    match TcpListener::bind((Ipv4Addr::LOCALHOST, port)) {
        Err(cause) if cause.kind() == ErrorKind::PermissionDenied => {
            bail!(CutOff::new(format!("can't listen on port {port}: {cause}"), "keeps loopback ports closed"))
        }
        Err(cause) if is_shortage(&cause) => Err(cause).context(format!("can't listen on port {port}")),
        bound => Ok(bound.is_ok()),
    }
}
