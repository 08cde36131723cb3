//! Which processes belong to a job, and ending them.
//!
//! The command does, and so does the child of any member. An orphan must be proven to have come from the job:
//!
//! - it was a member at an earlier scan;
//! - `run` has adopted it, which Linux allows; or
//! - it has the job's token in its environment.
//!
//! An orphan that has also left the command's session is a daemon that others may be using, as adb's server is. It
//! belongs to the job only if its arguments show that it drives one of the job's devices.

use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::relay::{END_REQUEST, Witness};
use crate::host::os;
use crate::host::process::{ProcessEntry, await_exit, is_stopped, liveness, me, session_of, signal_alone};
use crate::model::{Invocation, Job, JobToken, Liveness, Process};

pub struct Members {
    /// Every member started after this process.
    first: Process,
    runner: Option<Process>,
    token: Option<JobToken>,
    /// The session in which the command began, and its own if it has made one.
    sessions: Vec<i32>,
    /// Those that the last scan found, and zombies.
    known: Vec<Process>,
    /// The ids and serials of the job's devices.
    device_ids: Vec<String>,
    /// Once a member has been told to end, it is awaited even if that makes it an orphan.
    is_ending: bool,
}

#[derive(Clone, Copy)]
pub struct Member {
    pub process: Process,
    pub parent: i32,
}

/// What one pass over the process table found.
#[derive(Default)]
pub struct Scan {
    /// Oldest first, so that parents come before their children.
    pub live: Vec<Member>,
    /// A process exited or was starting a program during the pass, so a member may have been missed.
    pub is_in_doubt: bool,
}

impl Members {
    pub fn of_job(job: Job, device_ids: Vec<String>) -> Self {
        Self {
            device_ids,
            runner: Some(job.runner),
            token: JobToken::of(job.runner),
            sessions: job.session.into_iter().collect(),
            ..Self::of_family(job.command)
        }
    }

    /// A process and its descendants in its session.
    fn of_family(head: Process) -> Self {
        let (sessions, device_ids) = (Vec::new(), Vec::new());
        Self {
            first: head,
            runner: None,
            token: None,
            sessions,
            known: vec![head],
            device_ids,
            is_ending: false,
        }
    }

    /// For a job in an inner pid namespace, whose record has pids that mean nothing here. Its witness
    /// shows who its `run` is, and started just before its command.
    fn after_witness(witness: Process, job: Job, device_ids: Vec<String>) -> Self {
        let (runner, sessions) = (Witness::runner_of(witness), session_of(witness.pid).into_iter().collect());
        Self { first: witness, runner, sessions, known: Vec::new(), ..Self::of_job(job, device_ids) }
    }

    pub fn scan(&mut self) -> Scan {
        let mut scan = Scan::default();
        let mut found: Vec<Process> = Vec::new();
        let mut candidates = self.candidates();
        let adopter = self.runner.filter(|&runner| liveness(runner) == Liveness::Alive);
        let mut is_any_unreadable = false;
        let mut is_first_pass = true;
        // Where pids have wrapped round, a child may come before its parent, and is found by a later pass.
        loop {
            let count = found.len();
            candidates.retain(|&(process, entry)| {
                let is_child = found.iter().any(|parent| parent.pid == entry.parent);
                let is_adopted = adopter.is_some_and(|adopter| adopter.pid == entry.parent);
                if !(is_child || is_first_pass)
                    || !self.is_member(process, entry, is_child, is_adopted, &mut is_any_unreadable)
                {
                    return true;
                }
                found.push(process);
                if entry.is_zombie {
                    // It may have forked after the table was listed.
                    scan.is_in_doubt |= !self.known.contains(&process);
                } else if process != me() {
                    scan.live.push(Member { process, parent: entry.parent });
                }
                false
            });
            is_first_pass = false;
            if found.len() == count {
                break;
            }
        }

        // A member that can no longer be inspected, as after `sudo` on macOS, has not been proven gone.
        for &process in &self.known {
            let is_hidden = !found.contains(&process) && os::inspect(process.pid).is_none();
            let is_unidentified = process.start.is_none();
            if (is_hidden || is_unidentified) && liveness(process) == Liveness::Alive {
                found.push(process);
                scan.live.push(Member { process, parent: 0 });
            }
        }
        scan.is_in_doubt |= is_any_unreadable;
        self.known = found;
        scan
    }

    /// The processes that are young enough to be members, oldest first.
    fn candidates(&mut self) -> Vec<(Process, ProcessEntry)> {
        let Some(first_start) = self.first.start else { return Vec::new() };
        if let Some(session) = session_of(self.first.pid)
            && !self.sessions.contains(&session)
            && os::inspect(self.first.pid).is_some_and(|entry| entry.start == first_start)
        {
            self.sessions.push(session);
        }
        let mut pids = os::all_pids();
        // The newest are the likeliest to exit before they are inspected.
        pids.sort_unstable_by(|one, other| other.cmp(one));
        let mut candidates = Vec::new();
        for pid in pids {
            if pid > 0
                // The kernel's own threads have session 0, which no process can enter.
                && (session_of(pid) != Some(0) || self.sessions.contains(&0))
                && let Some(entry) = os::inspect(pid)
            {
                let process = Process { pid, start: Some(entry.start), space: me().space };
                // Start times are coarse on Linux, so the pid breaks a tie.
                let is_younger = (entry.start, pid) > (first_start, self.first.pid);
                if is_younger || self.known.contains(&process) {
                    candidates.push((process, entry));
                }
            }
        }
        candidates.sort_by_key(|(process, _)| (process.start, process.pid));
        candidates
    }

    fn is_member(
        &self,
        process: Process,
        entry: ProcessEntry,
        is_child: bool,
        is_adopted: bool,
        is_unreadable: &mut bool,
    ) -> bool {
        let was_member = self.known.contains(&process);
        // macOS no longer gives the session of a process that is on its way out.
        let is_in_session = session_of(process.pid).is_none_or(|session| self.sessions.contains(&session));
        if (was_member && self.is_ending) || (is_in_session && (is_child || is_adopted || was_member)) {
            return true;
        }
        let Some(token) = self.token.as_ref().filter(|_| !entry.is_zombie) else { return false };
        let Some(program) = os::invocation(process.pid) else { return false };
        if is_in_session {
            *is_unreadable |= program.arguments.is_empty();
            return has_token(&program, token);
        }
        // A simbroker in the job starts emulators and `gc` for everybody.
        if program.is_device() || program.simbroker_command() == Some("gc") {
            return false;
        }
        let is_driver = || self.device_ids.iter().any(|id| program.names(id)) && !program.is_watcher();
        is_child || ((is_adopted || was_member || has_token(&program, token)) && is_driver())
    }
}

/// It lists the tokens of all enclosing jobs, with spaces between them.
const VARIABLE: &str = "SIMBROKER_JOB";

pub fn give_token(token: &JobToken, command: &mut Command) {
    let tokens = enclosing_jobs();
    command.env(VARIABLE, Vec::from_iter(tokens.iter().chain([token]).map(JobToken::as_str)).join(" "));
}

fn has_token(program: &Invocation, token: &JobToken) -> bool {
    program.variable(VARIABLE).is_some_and(|tokens| JobToken::all_in(tokens).contains(token))
}

/// The jobs that this process is part of, by its environment. The innermost comes last.
pub fn enclosing_jobs() -> Vec<JobToken> {
    JobToken::all_in(&std::env::var(VARIABLE).unwrap_or_default())
}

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
        members.is_ending = true;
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

/// Ends the job with SIGTERM, and SIGKILL after 5 s. Tells whether all of it is gone, which it can't
/// from inside a pid namespace or a sandbox that the job is outside of.
pub fn end_job(job: Job, device_ids: Vec<String>, meanwhile: &dyn Fn()) -> bool {
    let is_hidden = !os::sees_other_processes() && os::inspect(job.runner.pid).is_none();
    if is_hidden || liveness(job.runner) == Liveness::OuterNamespace {
        return false;
    }
    let witness = find_witness(job);
    // With its `run` gone, nothing is known here of a job in an inner namespace.
    let mut members = match witness {
        _ if job.runner.space == me().space => Members::of_job(job, device_ids),
        Some(witness) => Members::after_witness(witness, job, device_ids),
        None => return true,
    };
    let grace = witness.map_or(GRACE, |witness| ask_runner(witness, meanwhile));
    end(&mut members, grace, Vec::new(), meanwhile)
}

/// Ends a process and its descendants, with SIGTERM first if there is any `grace`.
pub fn end_family(head: Process, grace: Duration) -> bool {
    end(&mut Members::of_family(head), grace, Vec::new(), || {})
}

fn find_witness(job: Job) -> Option<Process> {
    if job.runner == me() || liveness(job.runner) == Liveness::Gone {
        return None;
    }
    Witness::find(&JobToken::of(job.runner)?, job.session.filter(|_| job.runner.space == me().space))
}

/// Lets a working `run` end its own job: it knows orphans that nobody else can prove, and no process
/// then gets SIGTERM twice. Gives the grace that is due to whatever it leaves.
fn ask_runner(witness: Process, meanwhile: &dyn Fn()) -> Duration {
    let began = Instant::now();
    while Witness::runner_of(witness).is_some_and(|runner| !is_stopped(runner)) && !is_stopped(witness) {
        if began.elapsed() > GRACE + KILL_LIMIT {
            return Duration::ZERO;
        }
        meanwhile();
        signal_alone(witness, END_REQUEST);
        if await_exit(witness, Duration::from_millis(100)) {
            break;
        }
    }
    GRACE
}
