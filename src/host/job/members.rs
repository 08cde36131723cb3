//! Which processes belong to a job.
//!
//! The command does. So does any process that is still in the command's session, if:
//!
//! - its parent belongs to the job, or did at an earlier scan;
//! - `run` has adopted it, which Linux allows; or
//! - it has the job's token in its environment.
//!
//! A process that has left the session is a daemon that others may be using, as adb's server is.

use super::token::Token;
use crate::host::entry::ProcessEntry;
use crate::host::os;
use crate::host::process::{liveness, me, session_of};
use crate::model::{Job, Liveness, Process};

pub struct Members {
    /// Every member started after this process.
    first: Process,
    runner: Option<Process>,
    token: Option<Token>,
    /// The session in which the command began, and its own if it has made one.
    sessions: Vec<i32>,
    /// Those that the last scan found, and zombies.
    known: Vec<Process>,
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
    pub fn of_job(job: Job) -> Self {
        Self {
            runner: Some(job.runner),
            token: Token::of(job.runner),
            sessions: job.session.into_iter().collect(),
            ..Self::of_family(job.command)
        }
    }

    /// A process and its descendants.
    pub fn of_family(head: Process) -> Self {
        Self { first: head, runner: None, token: None, sessions: Vec::new(), known: vec![head] }
    }

    /// For a job in an inner pid namespace, whose record has pids that mean nothing here. Its witness
    /// shows who its `run` is, and started just before its command.
    pub fn after_witness(witness: Process, runner: Option<Process>, token: Token) -> Self {
        let sessions = session_of(witness.pid).into_iter().collect();
        Self { first: witness, runner, token: Some(token), sessions, known: Vec::new() }
    }

    pub fn scan(&mut self) -> Scan {
        let mut scan = Scan::default();
        let mut found: Vec<Process> = Vec::new();
        let mut candidates = self.candidates();
        let mut add = |process, entry: ProcessEntry, found: &mut Vec<Process>| {
            found.push(process);
            if entry.is_zombie {
                // It may have forked after the table was listed.
                scan.is_in_doubt |= !self.known.contains(&process);
            } else if process != me() {
                scan.live.push(Member { process, parent: entry.parent });
            }
        };

        let adopter = self.runner.filter(|&runner| liveness(runner) == Liveness::Alive);
        let mut is_any_unreadable = false;
        candidates.retain(|&(process, entry)| {
            let is_child = found.iter().chain(&adopter).any(|parent| parent.pid == entry.parent);
            let is_member = is_child
                || self.known.contains(&process)
                || (!entry.is_zombie && self.has_token(process, &mut is_any_unreadable));
            if is_member {
                add(process, entry, &mut found);
            }
            !is_member
        });
        // Where pids have wrapped round, a child may have come before its parent.
        while let Some(index) =
            candidates.iter().position(|(_, entry)| found.iter().any(|parent| parent.pid == entry.parent))
        {
            let (process, entry) = candidates.remove(index);
            add(process, entry, &mut found);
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

    /// The processes of the job's sessions that are young enough to be members, oldest first.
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
                && session_of(pid).is_some_and(|session| self.sessions.contains(&session))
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

    fn has_token(&self, process: Process, is_unreadable: &mut bool) -> bool {
        let Some(token) = &self.token else { return false };
        let Some(invocation) = os::invocation(process.pid) else { return false };
        *is_unreadable |= invocation.arguments.is_empty();
        token.is_in(&invocation)
    }
}
