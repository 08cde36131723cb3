//! Stopping an emulator, without ever harming the process or the emulator that has taken its place.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::adb::{Adb, QUICK_LIMIT};
use super::running::is_identified;
use crate::host::{self, CancelCheck, Signal};
use crate::model::{ChoreKind, Device, Liveness, Process};
use crate::platform::failure::CutOff;
use crate::platform::interface::ChoreContext;

const POLL: Duration = Duration::from_millis(200);
const KILL_LIMIT: Duration = Duration::from_secs(5);

/// Tells whether `emu kill` was sent and accepted. Serials are reused, so the name has to be right first.
pub fn ask_to_exit(adb: &Adb, device: &Device, chore: &dyn ChoreContext) -> Result<bool> {
    let Some(port) = device.port() else { return Ok(false) };
    match adb.avd_name(port, 2 * QUICK_LIMIT) {
        Ok(Some(name)) if name == device.id => adb.kill(port, chore),
        _ => Ok(false),
    }
}

/// `emu kill` returns before the exit, and a prompt to save a snapshot can hold that up for good.
pub fn end_process(process: Process, was_asked: bool, cancel: &dyn CancelCheck) -> Result<()> {
    let began = Instant::now();
    if !was_asked {
        signal(process, Signal::SIGTERM)?;
    }
    while began.elapsed() < ChoreKind::Stop.limit() {
        if host::await_exit(process, POLL) {
            return Ok(());
        }
        cancel.check()?;
    }
    signal(process, Signal::SIGKILL)?;
    if !host::await_exit(process, KILL_LIMIT) {
        bail!("the emulator, pid {}, outlived `emu kill` and SIGKILL", process.pid);
    }
    Ok(())
}

fn signal(process: Process, signal: Signal) -> Result<()> {
    let cut_off = |why| {
        CutOff::new(
            format!("can't signal the emulator, pid {}: {why}", process.pid),
            "allows no signals to the outside",
        )
    };
    match host::liveness(process) {
        Liveness::Gone => {}
        Liveness::OuterNamespace | Liveness::InnerNamespace => {
            bail!(cut_off("it is in another pid namespace"))
        }
        Liveness::Alive if kill(Pid::from_raw(process.pid), None) == Err(Errno::EPERM) => {
            bail!(cut_off(Errno::EPERM.desc()))
        }
        Liveness::Alive if is_identified(process) => host::signal(process, signal),
        // It may have exited since the first look.
        Liveness::Alive if host::liveness(process) == Liveness::Gone => {}
        Liveness::Alive => {
            bail!("pid {} can't be shown to be the emulator, so it is not signalled", process.pid)
        }
    }
    Ok(())
}
