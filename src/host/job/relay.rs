//! Passing on the signals that `run` gets, so that each reaches the command once.

use std::collections::BTreeSet;
use std::io;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use crate::host::os;
use crate::host::process::{ancestry, describe, identify, is_stopped, session_of, signal_alone};
use crate::host::signals::{Inbox, RELAYED, came_from_terminal};
use crate::host::wake::poll_readable;
use crate::model::JobToken;
use crate::model::Process;

/// A sender goes through a group one process at a time, and `timeout` signals its child just before
/// the group. So when only one of `run` and the witness has a signal, the other gets this long.
const SENDING_TIME: Duration = Duration::from_millis(20);
/// A flood of signals must not keep all of them from the command.
const MAX_GATHERING: Duration = Duration::from_millis(500);

pub struct SignalRelay {
    pub inbox: Inbox,
    /// Without one, only the terminal's signals are known to have gone to the whole group.
    pub witness: Option<Witness>,
}

/// The signals that have come since the last look.
#[derive(Default)]
pub struct Arrivals {
    pub to_run: BTreeSet<Signal>,
    /// Those of them that the rest of the process group got too.
    pub to_group: BTreeSet<Signal>,
    /// Another process has asked for the job to be ended.
    pub is_end_requested: bool,
}

impl SignalRelay {
    pub fn gather(&mut self) -> Arrivals {
        let mut arrivals = Arrivals { to_run: self.inbox.take(), ..Arrivals::default() };
        if arrivals.to_run.is_empty() && !self.witness.as_ref().is_some_and(Witness::has_news) {
            return arrivals;
        }
        let (began, mut has_waited) = (Instant::now(), false);
        while let Some(mut witnessed) = self.witness.as_mut().and_then(Witness::report) {
            arrivals.is_end_requested |= witnessed.remove(&END_REQUEST);
            arrivals.to_group.extend(witnessed);
            // The witness may have got these after its report, so it is asked again.
            let more = self.inbox.take();
            arrivals.to_run.extend(&more);
            if !more.is_empty() && began.elapsed() < MAX_GATHERING {
                continue;
            }
            if has_waited || arrivals.to_run == arrivals.to_group {
                arrivals.to_group.retain(|signal| arrivals.to_run.contains(signal));
                return arrivals;
            }
            std::thread::sleep(SENDING_TIME);
            has_waited = true;
        }
        self.witness = None;
        arrivals.to_group = arrivals.to_run.iter().copied().filter(|&it| came_from_terminal(it)).collect();
        arrivals
    }
}

// A helper process that stays beside the command, in the process group of `run`, and reports the
// signals that it gets.
//
// Nothing in a signal says whether it was sent to `run` alone or to its whole group. If the witness
// got it too, so did the command, and `run` must not pass it on again. The witness is a shell and not
// a copy of simbroker, because `killall simbroker` would reach a copy and miss the command.
//
// It also stands for the job to other processes: they ask through it for the job to be ended, and it
// lives until `run` has done so. It exits when its input ends, so it never outlives `run`.

/// The signal by which another process asks for the job's end. It is one that nothing else is likely to send.
pub const END_REQUEST: Signal = Signal::SIGVTALRM;

const NAME: &str = "signal-witness";
/// Prints the number of each signal that it gets, and answers each line with an empty one.
const SCRIPT: &str = "shift; trap '' TSTP TTIN TTOU; for n; do trap \"echo $n; got=1\" $n; done; \
    while got=; do if read -r line; then echo; elif [ -z \"$got\" ]; then exit; fi; done";
const ANSWER_LIMIT: Duration = Duration::from_secs(2);

pub struct Witness {
    process: Process,
    questions: ChildStdin,
    answers: ChildStdout,
    unanswered: usize,
    /// The part of a line that has been read so far.
    line: String,
}

impl Witness {
    pub fn start(token: &JobToken) -> io::Result<Self> {
        let numbers = RELAYED.into_iter().chain([END_REQUEST]).map(|signal| (signal as i32).to_string());
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, NAME, token.as_str()]).args(numbers).env_clear().current_dir("/");
        shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let close_inherited = || {
            close_fds::set_fds_cloexec(3, &[]);
            Ok(())
        };
        // SAFETY: the call is async-signal-safe, and doesn't allocate.
        let child = unsafe { shell.pre_exec(close_inherited) }.spawn()?;
        let process = describe(child.id() as i32);
        let (questions, answers) = child.stdin.zip(child.stdout).ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self { process, questions, answers, unanswered: 0, line: String::new() })
    }

    /// The live witness of the job with this token. It is found by its arguments, so a process outside
    /// the job's pid namespace can find it too. Knowing the job's session only saves time.
    pub fn find(token: &JobToken, session: Option<i32>) -> Option<Process> {
        let is_witness = |&pid: &i32| {
            let arguments = os::invocation(pid).unwrap_or_default().arguments;
            matches!(&arguments[..], [_, _, _, name, its, ..] if name == NAME && its == token.as_str())
        };
        let is_in_session = |&pid: &i32| session.is_none() || session_of(pid) == session;
        os::all_pids().into_iter().filter(is_in_session).find(is_witness).and_then(identify)
    }

    /// The `run` that started a witness.
    pub fn runner_of(witness: Process) -> Option<Process> {
        ancestry(witness).get(1).copied()
    }

    /// Whether it has reported a signal unasked, or has died.
    pub fn has_news(&self) -> bool {
        poll_readable([self.answers.as_fd()], Duration::ZERO).contains(&true)
    }

    /// The signals that it has got since its last report, up to this moment. Gives nothing if it has died.
    pub fn report(&mut self) -> Option<BTreeSet<Signal>> {
        if is_stopped(self.process) {
            signal_alone(self.process, Signal::SIGCONT);
        }
        self.questions.write_all(b"\n").ok()?;
        self.unanswered += 1;
        let (began, mut signals) = (Instant::now(), BTreeSet::new());
        while self.unanswered > 0 {
            let left = ANSWER_LIMIT.saturating_sub(began.elapsed());
            if !poll_readable([self.answers.as_fd()], left).contains(&true) {
                if left.is_zero() {
                    break;
                }
                continue;
            }
            let mut byte = [0];
            self.answers.read_exact(&mut byte).ok()?;
            if byte != *b"\n" {
                self.line.push(char::from(byte[0]));
            } else if self.line.is_empty() {
                self.unanswered -= 1;
            } else {
                let number = std::mem::take(&mut self.line).parse::<i32>().ok();
                signals.extend(number.and_then(|number| Signal::try_from(number).ok()));
            }
        }
        Some(signals)
    }
}

impl AsFd for Witness {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.answers.as_fd()
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        // Only an identified process is signalled. Any other exits when its input is closed.
        if self.process.start.is_some() {
            signal_alone(self.process, Signal::SIGKILL);
            let _ = waitpid(Pid::from_raw(self.process.pid), None);
        }
    }
}
