//! Starting an emulator that outlives its caller.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::LOOK_LIMIT;
use super::adb::Adb;
use super::files::boot_of;
use super::sdk::Sdk;
use crate::home::create_private;
use crate::host::{detach, spawn_gated};
use crate::model::{Boot, DeviceId, Port};
use crate::platform::ChoreContext;

pub fn launch(sdk: &Sdk, avd: &DeviceId, log: &Path, wipe: bool, chore: &dyn ChoreContext) -> Result<Boot> {
    let port = choose_port(sdk, chore)?;
    log.parent().map(create_private).transpose()?;
    let output = File::create(log).with_context(|| format!("can't write {}", log.display()))?;

    let mut command = Command::new(sdk.emulator());
    command.args(["-avd", avd.as_str(), "-port", &port.0.to_string()]);
    if wipe {
        command.args(["-wipe-data", "-no-snapshot-load"]);
    }
    if chore.is_headless() {
        command.args(["-no-window", "-no-audio", "-no-boot-anim"]);
    }
    // So that it finds the AVD that simbroker found, whatever the caller's environment.
    command
        .env("ANDROID_HOME", &sdk.root)
        .env("ANDROID_SDK_ROOT", &sdk.root)
        .env("ANDROID_AVD_HOME", &sdk.avd_home);
    detach(&mut command).current_dir("/").stdout(output.try_clone()?).stderr(output);

    let mut boot = None;
    let mut child = spawn_gated(command, |process| {
        chore.record_launch(Some(boot.insert(boot_of(process, Some(port))).clone()))
    })?
    .with_context(|| format!("can't start {}", sdk.emulator().display()))?;
    // Left a zombie under a long-lived server, it would seem to hold its AVD's lock.
    std::thread::spawn(move || child.wait());
    boot.context("the emulator started unrecorded")
}

fn choose_port(sdk: &Sdk, chore: &dyn ChoreContext) -> Result<Port> {
    let attached = Adb::new(sdk, LOOK_LIMIT * 2, chore).emulators()?;
    // The lowest come first, because a fresh adb server looks no further than 5585.
    let console_ports = (5554..=5682).step_by(2).map(Port);
    let mut candidates: Vec<_> =
        console_ports.filter(|port| attached.iter().all(|(taken, _)| taken != port)).collect();
    let is_free = |Port(console)| {
        [console, console + 1].iter().all(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
    };
    candidates.retain(|&port| is_free(port));
    chore
        .reserve_port(&candidates)?
        .context("no console port from 5554 to 5682 can be bound; a sandbox may be keeping loopback closed")
}

/// The end of an emulator's log, on one line.
pub fn last_words(log: &Path) -> String {
    let bytes = fs::read(log).unwrap_or_default();
    let tail = String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(600)..]);
    let lines: Vec<_> = tail.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    format!("\"{}\"", lines[lines.len().saturating_sub(3)..].join(" "))
}
