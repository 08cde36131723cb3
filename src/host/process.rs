//! The process table. Only proof counts: a process that can't be inspected is not taken for gone, and
//! is never signalled.

use std::cell::LazyCell;
use std::os::fd::AsFd;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpid, getsid};

use super::os;
use super::wake::poll_readable;
use crate::model::{Invocation, Liveness, PidSpace, Process, Program, Timestamp};

static SPACE: LazyLock<PidSpace> = LazyLock::new(os::pid_space);

pub fn me() -> Process {
    static ME: LazyLock<Process> = LazyLock::new(|| describe(getpid().as_raw()));
    *ME
}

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
    inspect: impl FnOnce() -> Option<ProcessEntry>,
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

/// Every live process that can be inspected.
pub fn programs() -> Vec<Program> {
    let live = |pid| {
        let entry = os::inspect(pid).filter(|entry| !entry.is_zombie)?;
        let process = Process { pid, start: Some(entry.start), space: *SPACE };
        Some(Program {
            process,
            parent: entry.parent,
            started: started_at(process)?,
            leads_session: session_of(pid) == Some(pid),
            invocation: LazyCell::new(Box::new(move || os::invocation(pid).unwrap_or_default())),
        })
    };
    os::all_pids().into_iter().filter_map(live).collect()
}

/// The arguments and the environment of a live process.
pub fn invocation(process: Process) -> Option<Invocation> {
    os::invocation(process.pid).filter(|_| is_identified(process))
}

/// Whether the process is alive, and its start time proves that its pid has not gone to another.
fn is_identified(process: Process) -> bool {
    process.space == *SPACE && has_same_start(process, os::inspect(process.pid))
}

fn has_same_start(process: Process, entry: Option<ProcessEntry>) -> bool {
    entry.is_some_and(|entry| !entry.is_zombie && Some(entry.start) == process.start)
}

pub(super) fn session_of(pid: i32) -> Option<i32> {
    getsid(Some(Pid::from_raw(pid))).ok().map(Pid::as_raw)
}

/// Signals an identified process. One that leads a session, as those that we detach do, takes its
/// process group with it. Any other may share its group with strangers.
pub fn signal(process: Process, signal: Signal) {
    if session_of(process.pid) == Some(process.pid) && is_identified(process) {
        let _ = killpg(Pid::from_raw(process.pid), signal);
    } else {
        signal_alone(process, signal);
    }
}

/// Signals an identified process, and no other. Callers go by whether it then exits.
pub(super) fn signal_alone(process: Process, signal: Signal) {
    if is_identified(process) {
        let outcome = kill(Pid::from_raw(process.pid), signal);
        tracing::debug!("{signal} to process {}: {outcome:?}", process.pid);
    }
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

/// A process's entry in the process table.
#[derive(Clone, Copy)]
pub(super) struct ProcessEntry {
    pub start: u64,
    pub parent: i32,
    pub is_stopped: bool,
    pub is_zombie: bool,
}

impl Invocation {
    /// Reads the answer to macOS's `KERN_PROCARGS2`: the number of arguments, the program's path with
    /// some padding, the arguments, and the environment up to an empty string.
    #[cfg(any(target_os = "macos", test))]
    pub(super) fn from_procargs(bytes: &[u8]) -> Option<Self> {
        let (count, rest) = bytes.split_first_chunk()?;
        let count = usize::try_from(i32::from_ne_bytes(*count)).ok()?;
        let mut strings = nul_terminated(rest).into_iter().skip(1).skip_while(String::is_empty);
        let arguments = strings.by_ref().take(count).collect();
        // A program that sets its title, as npm does, pads what is left of its arguments with more zeroes.
        let environment = strings.skip_while(String::is_empty).take_while(|pair| !pair.is_empty()).collect();
        Some(Self { arguments, environment })
    }
}

pub(super) fn nul_terminated(bytes: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(bytes).split_terminator('\0').map(String::from).collect()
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
            let entry = ProcessEntry { start, parent: 1, is_stopped: false, is_zombie };
            assert_eq!(judge(HOLDER, MACHINE, || Some(entry), || Ok(())), liveness);
        }
    }

    #[test]
    fn only_a_process_whose_start_time_matches_is_signalled() {
        use std::os::unix::process::ExitStatusExt;
        use std::process::{Command, Stdio};

        let mut child = Command::new("/bin/cat").stdin(Stdio::piped()).spawn().unwrap();
        let process = describe(child.id() as i32);
        signal(Process { start: None, ..process }, Signal::SIGKILL);
        signal(Process { start: process.start.map(|start| start + 1), ..process }, Signal::SIGKILL);
        assert!(!has_same_start(process, None), "a process that can no longer be inspected");
        signal(process, Signal::SIGTERM);
        assert_eq!(child.wait().unwrap().signal(), Some(Signal::SIGTERM as i32));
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

    #[test]
    fn procargs_are_split_by_their_count() {
        let strings = b"/bin/tool\0\0\0\0tool\0\0A=1\0HOME=/Users/me\0B=\0\0\0ptr_munge=\0";
        let invocation = Invocation::from_procargs(&[&3_i32.to_ne_bytes()[..], strings].concat()).unwrap();
        assert_eq!(invocation.arguments, ["tool", "", "A=1"]);
        assert_eq!(invocation.environment, ["HOME=/Users/me", "B="]);
        assert_eq!(
            ["HOME", "HO", "A"].map(|name| invocation.variable(name)),
            [Some("/Users/me"), None, None]
        );
        assert_eq!(Invocation::from_procargs(b"\x01"), None);

        let retitled = [&2_i32.to_ne_bytes()[..], b"/bin/node\0\0npm start\0\0\0\0\0\0A=1\0\0"].concat();
        assert_eq!(Invocation::from_procargs(&retitled).unwrap().environment, ["A=1"]);
    }
}
