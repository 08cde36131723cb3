//! The process table. Only proof counts: a process that can't be inspected is not taken for gone, and
//! is never signalled.

use std::collections::HashSet;
use std::os::fd::AsFd;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpid, getsid};

use super::os;
use super::wake::poll_readable;
use crate::model::{Liveness, PidSpace, Process, Timestamp};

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
pub fn live_processes() -> Vec<Process> {
    let live = |pid| {
        let entry = os::inspect(pid).filter(|entry| !entry.is_zombie)?;
        Some(Process { pid, start: Some(entry.start), space: *SPACE })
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

/// What a process was started with. Both lists are empty for a moment while it starts another program.
#[derive(Debug, Default, PartialEq)]
pub struct Invocation {
    pub arguments: Vec<String>,
    /// Each is `NAME=value`. macOS may withhold those of Apple's own programs.
    pub environment: Vec<String>,
}

impl Invocation {
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.environment.iter().find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    /// Reads the answer to macOS's `KERN_PROCARGS2`: the number of arguments, the program's path with
    /// some padding, the arguments, and the environment up to an empty string.
    #[cfg(any(target_os = "macos", test))]
    pub(super) fn from_procargs(bytes: &[u8]) -> Option<Self> {
        let (count, rest) = bytes.split_first_chunk()?;
        let count = usize::try_from(i32::from_ne_bytes(*count)).ok()?;
        let mut strings = nul_terminated(rest).into_iter().skip(1).skip_while(String::is_empty);
        let arguments = strings.by_ref().take(count).collect();
        Some(Self { arguments, environment: strings.take_while(|pair| !pair.is_empty()).collect() })
    }
}

pub(super) fn nul_terminated(bytes: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(bytes).split_terminator('\0').map(String::from).collect()
}

/// These are the device itself, or stay beside it whether or not anybody is using it.
const DEVICE_PROGRAMS: [&str; 7] =
    ["launchd_sim", "Simulator", "idb_companion", "emulator", "qemu-system-", "crashpad_handler", "netsimd"];

pub fn is_named_by_a_program(name: &str) -> bool {
    let name = name.to_lowercase();
    let programs: Vec<_> =
        live_processes().into_iter().filter_map(|process| Some((process, invocation(process)?))).collect();

    // A request names the device that it waits for, and so may the shells that started it. An agent's client,
    // which is above its MCP server, may have the name in its prompt.
    let mut askers = HashSet::new();
    for (process, program) in &programs {
        let is_server = program.arguments.get(1).is_some_and(|command| command == "mcp");
        if *process == me() || (file_name(program) == "simbroker" && (is_server || names(program, &name))) {
            askers.extend(ancestry(*process).into_iter().map(|process| process.pid));
        }
    }

    // A shell's subshells have its command line.
    let asking: Vec<_> = programs
        .iter()
        .filter(|(process, _)| askers.contains(&process.pid))
        .map(|(_, it)| &it.arguments)
        .collect();

    let mut naming = programs.iter().filter(|(_, it)| names(it, &name) && !asking.contains(&&it.arguments));
    naming.any(|(process, program)| {
        // An app is run from the simulator's own folder, and its services descend from `launchd_sim`.
        let is_installed_on_it = program
            .arguments
            .first()
            .is_some_and(|path| path.to_lowercase().contains(&format!("/coresimulator/devices/{name}/")));
        !is_installed_on_it && !ancestry(*process).into_iter().filter_map(invocation).any(|it| is_device(&it))
    })
}

/// Whether a program that was started since then has a conversation's id in its environment. Daemons don't count.
pub fn has_program_since(session: &str, since: Timestamp) -> bool {
    // The system keeps a start time less exactly than the clock does.
    let since = since - Duration::from_millis(50);
    let mut recent = live_processes();
    recent.retain(|&process| process != me() && started_at(process).is_some_and(|start| start >= since));
    recent.into_iter().filter_map(invocation).any(|program| {
        let has_id = |pair: &String| pair.split_once('=').is_some_and(|(_, value)| value == session);
        program.environment.iter().any(has_id) && !is_daemon(&program) && !is_device(&program)
    })
}

/// The daemons of adb and Gradle keep the environment of the command that started them, and stay for hours.
fn is_daemon(program: &Invocation) -> bool {
    program.arguments.iter().any(|word| word == "fork-server" || word.ends_with("Daemon"))
}

fn file_name(program: &Invocation) -> &str {
    program.arguments.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
}

fn is_device(program: &Invocation) -> bool {
    let name = file_name(program);
    DEVICE_PROGRAMS.iter().any(|known| name == *known || (known.ends_with('-') && name.starts_with(known)))
}

/// `name` is in lower case.
fn names(program: &Invocation, name: &str) -> bool {
    // Gradle takes its device from the first, and `claim --env` sets the second along with the device's id.
    let has_it = |variable| program.variable(variable) == Some(name);
    ((has_it("ANDROID_SERIAL") || has_it("SIMBROKER_CLAIM_ID")) && !is_daemon(program))
        || program.arguments.iter().any(|argument| has_whole(&argument.to_lowercase(), name))
}

/// Whether `name` stands in `text` other than as a part of a longer name, as "iPhone 16" does in "iPhone 16 Pro".
fn has_whole(text: &str, name: &str) -> bool {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    text.match_indices(name).any(|(at, _)| {
        let after = &text[at + name.len()..];
        // A name with a space is quoted in a script, so a word after it belongs to a longer name. A version
        // in brackets, as fastlane takes it, does not.
        let goes_on =
            after.strip_prefix(' ').filter(|_| name.contains(' ')).unwrap_or(after).starts_with(is_word);
        !text[..at].ends_with(is_word) && !goes_on
    })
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
    }
}
