//! Ending the members of a job, which may fork, tidy up or be stopped meanwhile.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::members::{Member, Members};
use crate::host::process::{await_exit, is_stopped, signal_alone};
use crate::model::Process;

/// How long a job has between SIGTERM and SIGKILL.
pub const GRACE: Duration = Duration::from_secs(5);
/// How long its processes get to die of SIGKILL.
pub const KILL_LIMIT: Duration = Duration::from_secs(3);
const SCAN_INTERVAL: Duration = Duration::from_millis(20);
/// One empty scan proves little: the last member may have forked and exited during it.
const EMPTY_SCANS: u32 = 2;
/// Scans in doubt don't count as empty, but a busy neighbour must not hold the device up for long.
const MAX_EMPTY_SCANS: u32 = 20;

/// Sends SIGTERM, and SIGKILL after `grace`. Tells whether all the members are gone.
///
/// Those in `warned` have had their SIGTERM. `after_scan` is the caller's chance to reap its children.
pub fn end(
    members: &mut Members,
    grace: Duration,
    mut warned: Vec<Process>,
    mut after_scan: impl FnMut(),
) -> bool {
    let began = Instant::now();
    let (mut empty_scans, mut sure_scans) = (0, 0);
    loop {
        // Read before the scan, so that a pause of this process is never taken for a failed SIGKILL.
        let elapsed = began.elapsed();
        let scan = members.scan();
        let Some(youngest) = scan.live.last() else {
            after_scan();
            empty_scans += 1;
            sure_scans = if scan.is_in_doubt { 0 } else { sure_scans + 1 };
            if sure_scans >= EMPTY_SCANS || empty_scans >= MAX_EMPTY_SCANS {
                return true;
            }
            std::thread::sleep(Duration::from_millis(1));
            continue;
        };
        (empty_scans, sure_scans) = (0, 0);
        if elapsed < grace {
            warn(&scan.live, &mut warned);
        } else {
            scan.live.iter().for_each(|member| signal_alone(member.process, Signal::SIGKILL));
        }
        after_scan();
        let has_exited = await_exit(youngest.process, SCAN_INTERVAL);
        if elapsed > grace + KILL_LIMIT && (!has_exited || elapsed > grace + 2 * KILL_LIMIT) {
            tracing::debug!("process {} outlived SIGKILL", youngest.process.pid);
            return false;
        }
    }
}

/// Sends each member one SIGTERM. What a warned process starts is likely its way of tidying up, and is
/// left in peace unless it is orphaned.
fn warn(live: &[Member], warned: &mut Vec<Process>) {
    let mut tidying: Vec<i32> = Vec::new();
    let mut due = Vec::new();
    for member in live {
        if warned.contains(&member.process) || tidying.contains(&member.parent) {
            tidying.push(member.process.pid);
        } else {
            due.push(member.process);
        }
    }
    due.iter().for_each(|&process| signal_alone(process, Signal::SIGTERM));
    // A stopped process can't handle a signal until it goes on.
    let stopped = live.iter().map(|member| member.process).filter(|&process| is_stopped(process));
    stopped.for_each(|process| signal_alone(process, Signal::SIGCONT));
    warned.extend(due);
}
