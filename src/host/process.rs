//! The process table. Only proof counts: what can't be seen is not gone.

use std::os::fd::AsFd;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid, getsid};

use super::os;
use super::wake::poll_readable;
use crate::model::{Liveness, PidSpace, Process, Timestamp};

/// What the system says of a process that it lets us see.
pub(super) struct Entry {
    pub start: u64,
    pub parent: i32,
    pub is_stopped: bool,
    pub is_zombie: bool,
}

/// How long a process gets to die of SIGKILL.
const KILL_LIMIT: Duration = Duration::from_secs(2);

static SPACE: LazyLock<PidSpace> = LazyLock::new(os::pid_space);

/// The live process with this pid.
pub fn identify(pid: i32) -> Option<Process> {
    // To `kill`, zero and below mean groups of processes.
    (pid > 0).then(|| describe(pid)).filter(|&process| liveness(process) == Liveness::Alive)
}

pub(super) fn describe(pid: i32) -> Process {
    Process { pid, start: os::inspect(pid).map(|entry| entry.start), space: *SPACE }
}

pub fn liveness(process: Process) -> Liveness {
    let pid = Pid::from_raw(process.pid);
    judge(process, *SPACE, || os::inspect(process.pid), || kill(pid, None))
}

fn judge(
    process: Process,
    observer: PidSpace,
    inspect: impl FnOnce() -> Option<Entry>,
    probe: impl FnOnce() -> nix::Result<()>,
) -> Liveness {
    if process.space != observer {
        return if observer.born < process.space.born {
            Liveness::InnerNamespace
        } else {
            Liveness::OuterNamespace
        };
    }
    let is_gone = match inspect() {
        Some(entry) => entry.is_zombie || process.start.is_some_and(|start| start != entry.start),
        None => probe() == Err(Errno::ESRCH),
    };
    if is_gone { Liveness::Gone } else { Liveness::Alive }
}

pub(super) fn is_stopped(process: Process) -> bool {
    liveness(process) == Liveness::Alive && os::inspect(process.pid).is_some_and(|entry| entry.is_stopped)
}

/// The process and its ancestors, as far as they can be seen.
pub fn ancestry(process: Process) -> Vec<Process> {
    let parent = |child: &Process| identify(os::inspect(child.pid)?.parent);
    std::iter::successors(Some(process), parent).take(256).collect()
}

pub fn started_at(process: Process) -> Option<Timestamp> {
    process.start.and_then(os::start_time)
}

/// Signals a live process, with its group if it leads one.
pub fn signal(process: Process, signal: Signal) {
    if liveness(process) == Liveness::Alive {
        let pid = Pid::from_raw(process.pid);
        // Callers go by whether the process then exits.
        let _ = if getpgid(Some(pid)) == Ok(pid) { killpg(pid, signal) } else { kill(pid, signal) };
    }
}

pub(super) fn end_family(head: Process, grace: Duration) -> bool {
    let mut family = family(head);
    if !grace.is_zero() {
        let deadline = Instant::now() + grace;
        let has_left = |member| await_exit(member, deadline.saturating_duration_since(Instant::now()));
        // The head goes first, since it may stop its children in its own way.
        signal(head, Signal::SIGTERM);
        if has_left(head) {
            family.iter().for_each(|&member| signal(member, Signal::SIGTERM));
            family.retain(|&member| !has_left(member));
        }
        family = family.into_iter().flat_map(self::family).collect();
    }
    family.iter().for_each(|&member| signal(member, Signal::SIGKILL));
    family.iter().all(|&member| await_exit(member, KILL_LIMIT))
}

/// The process and its descendants. One in a session of its own is a daemon that others may be using.
fn family(head: Process) -> Vec<Process> {
    let session = |pid| getsid(Some(Pid::from_raw(pid))).ok();
    let own_session = session(head.pid).filter(|_| liveness(head) == Liveness::Alive);
    let in_session =
        os::all_pids().into_iter().filter(|&pid| own_session.is_some() && session(pid) == own_session);
    let descendants =
        in_session.filter_map(identify).filter(|&process| ancestry(process)[1..].contains(&head));
    std::iter::once(head).chain(descendants).collect()
}

/// Whether the process is gone within `limit`.
pub fn await_exit(process: Process, limit: Duration) -> bool {
    let began = Instant::now();
    let exit = os::exit_notice(process.pid).ok();
    let pause = if exit.is_some() { limit } else { Duration::from_millis(10) };
    while liveness(process) != Liveness::Gone {
        let Some(left) = limit.checked_sub(began.elapsed()) else { return false };
        poll_readable(exit.iter().map(AsFd::as_fd), left.min(pause));
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    const MACHINE: PidSpace = PidSpace { id: 0, born: 0 };
    const HOLDER: Process = Process { pid: 7, start: Some(100), space: MACHINE };

    #[test]
    fn a_process_that_cannot_be_inspected_is_gone_only_on_esrch() {
        for (probe, liveness) in [
            (Ok(()), Liveness::Alive),
            (Err(Errno::EPERM), Liveness::Alive),
            (Err(Errno::ESRCH), Liveness::Gone),
        ] {
            assert_eq!(judge(HOLDER, MACHINE, || None, || probe), liveness, "{probe:?}");
        }
    }

    #[test]
    fn zombies_and_reused_pids_are_gone() {
        for (start, is_zombie, liveness) in
            [(100, false, Liveness::Alive), (100, true, Liveness::Gone), (101, false, Liveness::Gone)]
        {
            let entry = Entry { start, parent: 1, is_stopped: false, is_zombie };
            assert_eq!(judge(HOLDER, MACHINE, || Some(entry), || Ok(())), liveness);
        }
    }

    #[test]
    fn a_pid_means_nothing_in_another_namespace() {
        let sandbox = PidSpace { id: 9, born: 50 };
        assert_eq!(judge(HOLDER, sandbox, || None, || Err(Errno::ESRCH)), Liveness::OuterNamespace);
        assert_eq!(
            judge(Process { space: sandbox, ..HOLDER }, MACHINE, || None, || Ok(())),
            Liveness::InnerNamespace
        );
    }
}
