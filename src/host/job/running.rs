//! A job as its own `run` sees it: starting the command, waiting for it, and ending what is left.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, getpgid, getpgrp};

use super::members;
use super::members::{GRACE, Members, give_token};
use super::relay::{SignalRelay, Witness};
use crate::host::os;
use crate::host::process::{me, session_of};
use crate::host::signals::{Inbox, Interrupt, cancel_if_hung_up};
use crate::host::tool::spawn_gated;
use crate::host::wake::poll_readable;
use crate::model::{Job, JobToken, Process};

/// How often `run` looks for descendants, where it can't adopt them once they are orphans.
const SCAN_INTERVAL: Duration = Duration::from_millis(200);

pub struct RunningJob {
    command: Pid,
    status: Option<ExitStatus>,
    started: Instant,
    members: Members,
    adopts_orphans: bool,
    relay: SignalRelay,
    interrupt: Interrupt,
    was_signalled: bool,
    /// When SIGTERM last went to the whole process group, and the members that were in it.
    group_sigterm: Option<(Instant, Vec<Process>)>,
}

#[derive(Clone, Copy, Debug)]
pub enum JobEnd {
    Exited(ExitStatus),
    TimedOut(ExitStatus),
    /// Nobody was left to read its output.
    HungUp(ExitStatus),
    /// Some process of the job outlived SIGKILL.
    Survived,
}

/// Why the wait for the command is over.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Cause {
    OwnExit,
    Cancelled,
    Timeout,
    HangUp,
}

impl RunningJob {
    /// Starts the command once `record` has put the job on record. If the interrupt has been cancelled
    /// by then, the command never runs, and the system's error is `Interrupted`.
    ///
    /// The outer error is that of `record`, and the inner one is the system's.
    pub fn start<E>(
        mut command: Command,
        device_ids: Vec<String>,
        interrupt: &Interrupt,
        record: impl FnOnce(Job) -> Result<(), E>,
    ) -> Result<io::Result<Self>, E> {
        // The orphans of a child from before the command could not be told from the job's.
        let adopts_orphans = !has_children_in_session() && os::adopt_orphans();
        let token = JobToken::of(me());
        token.iter().for_each(|token| give_token(token, &mut command));
        // It starts before the command, which keeps it out of the job.
        let mut witness = token.and_then(|token| Witness::start(&token).ok());

        let mut admitted = None;
        let spawned = spawn_gated(command, |command| {
            let job = Job { runner: me(), command, session: session_of(me().pid) };
            record(job).map_err(Some)?;
            // Its first answer shows that it is ready.
            witness.take_if(|witness| witness.report().is_none());
            let inbox = Inbox::open(interrupt);
            cancel_if_hung_up(interrupt);
            if interrupt.is_cancelled() {
                return Err(None);
            }
            admitted = Some((job, inbox));
            Ok(())
        });
        let (job, inbox) = match (spawned, admitted) {
            (Err(Some(refusal)), _) => return Err(refusal),
            (Ok(Err(cause)), _) => return Ok(Err(cause)),
            (Ok(Ok(_)), Some(admitted)) => admitted,
            (Err(None), _) | (Ok(Ok(_)), None) => return Ok(Err(io::ErrorKind::Interrupted.into())),
        };
        tracing::debug!("started {job:?}; adopts orphans: {adopts_orphans}; witness: {}", witness.is_some());
        Ok(Ok(Self {
            command: Pid::from_raw(job.command.pid),
            status: None,
            started: Instant::now(),
            members: Members::of_job(job, device_ids),
            adopts_orphans,
            relay: SignalRelay { inbox, witness },
            interrupt: interrupt.clone(),
            was_signalled: false,
            group_sigterm: None,
        }))
    }

    /// Waits for the command, and ends the rest of the job. The command is ended too if it is cancelled, runs past
    /// `timeout`, or `may_go_on` says no, which is asked at each `interval`. If the command exits by itself, and
    /// the job may still go on, `spares_rest` leaves it alone.
    pub fn wait(
        mut self,
        spares_rest: bool,
        timeout: Option<Duration>,
        interval: Duration,
        mut may_go_on: impl FnMut() -> bool,
    ) -> JobEnd {
        let (must_end, interrupt) = (AtomicBool::new(false), self.interrupt.clone());
        // `may_go_on` can be held up by a locked database, and signals and the timeout must not wait for it.
        let (end, cause) = std::thread::scope(|scope| {
            let (done, on_done) = mpsc::channel::<()>();
            let supervisor = scope.spawn(|| {
                let _done_when_dropped = done;
                let cause = self.supervise(timeout, &must_end);
                let spares_rest = cause == Cause::OwnExit && (spares_rest || self.is_over());
                (self.finish(cause, spares_rest), cause)
            });
            // With the handler on that thread alone, a signal is collected before it sees the signal's effects.
            let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK);
            while on_done.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                if !must_end.load(SeqCst) && !may_go_on() {
                    must_end.store(true, SeqCst);
                    interrupt.notify();
                }
            }
            let _ = mask.and_then(|mask| mask.thread_set_mask());
            supervisor.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        if cause == Cause::OwnExit && spares_rest && !may_go_on() { self.finish(cause, false) } else { end }
    }

    fn supervise(&mut self, timeout: Option<Duration>, must_end: &AtomicBool) -> Cause {
        loop {
            self.interrupt.acknowledge();
            self.reap();
            let is_end_requested = self.pass_on_signals();
            let left =
                timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(self.started.elapsed()));
            if is_end_requested || must_end.load(SeqCst) {
                return Cause::Cancelled;
            } else if let Some(status) = self.status {
                let is_cancelled = self.was_signalled || status.signal().is_some();
                return if is_cancelled { Cause::Cancelled } else { Cause::OwnExit };
            } else if left.is_zero() {
                return Cause::Timeout;
            } else if self.interrupt.is_cancelled() {
                return Cause::HangUp;
            }
            let sources = self.relay.witness.iter().map(AsFd::as_fd).chain([self.interrupt.as_fd()]);
            // The limit also covers a caller that has SIGCHLD blocked.
            poll_readable(sources, left.min(if self.adopts_orphans { GRACE } else { SCAN_INTERVAL }));
            if !self.adopts_orphans {
                self.members.scan();
            }
        }
    }

    /// Tells whether another process has asked for the job's end.
    fn pass_on_signals(&mut self) -> bool {
        let arrivals = self.relay.gather();
        let is_in_group = |pid| getpgid(Some(pid)) == Ok(getpgrp());
        // The signal may end the command, and with it the proof that its youngest children are the job's.
        if !self.adopts_orphans && !arrivals.to_run.is_empty() {
            self.members.scan();
        }
        for &signal in &arrivals.to_run {
            self.was_signalled |= signal != Signal::SIGWINCH;
            let has_had_it = arrivals.to_group.contains(&signal) && is_in_group(self.command);
            tracing::debug!("got {signal}; the command got it too: {has_had_it}");
            // Until it is reaped, its pid can't go to another process.
            if !has_had_it && self.status.is_none() {
                let _ = kill(self.command, signal);
            }
        }
        if arrivals.to_group.contains(&Signal::SIGTERM) {
            let members = self.members.scan().live.into_iter().map(|member| member.process);
            let in_group = members.filter(|member| is_in_group(Pid::from_raw(member.pid)));
            self.group_sigterm = Some((Instant::now(), in_group.collect()));
        }
        arrivals.is_end_requested
    }

    /// Most commands leave nothing behind, and one look shows that.
    fn is_over(&mut self) -> bool {
        let scan = self.members.scan();
        scan.live.is_empty() && !scan.is_in_doubt
    }

    fn finish(&mut self, cause: Cause, spares_rest: bool) -> JobEnd {
        tracing::debug!("the wait for the command is over: {cause:?}");
        if !spares_rest {
            // Many tools take a second SIGTERM as an order to stop tidying up.
            let recent = self.group_sigterm.take().filter(|(at, _)| at.elapsed() < GRACE);
            let warned = recent.map_or_else(Vec::new, |(_, members)| members);
            if !members::end(&mut self.members, GRACE, warned, || reap(self.command, &mut self.status)) {
                return JobEnd::Survived;
            }
            self.reap();
        }
        match (cause, self.status) {
            (Cause::Timeout, Some(status)) => JobEnd::TimedOut(status),
            (Cause::HangUp, Some(status)) => JobEnd::HungUp(status),
            (_, Some(status)) => JobEnd::Exited(status),
            (_, None) => JobEnd::Survived,
        }
    }

    fn reap(&mut self) {
        reap(self.command, &mut self.status);
    }
}

/// Collects every child that has exited, adopted orphans too, and keeps the command's status.
fn reap(command: Pid, status: &mut Option<ExitStatus>) {
    loop {
        let mut raw = 0;
        // SAFETY: the pointer is to a live integer. nix's wrapper would lose a death by a real-time signal.
        let pid = unsafe { libc::waitpid(-1, &mut raw, libc::WNOHANG) };
        if pid <= 0 {
            return;
        } else if pid == command.as_raw() && status.is_none() {
            *status = Some(ExitStatus::from_raw(raw));
        }
    }
}

/// A script that ends in `exec simbroker run` leaves its background programs to `run` as children.
fn has_children_in_session() -> bool {
    let is_such_a_child = |pid| {
        session_of(pid) == session_of(me().pid)
            && os::inspect(pid).is_some_and(|entry| entry.parent == me().pid)
    };
    waitpid(None, Some(WaitPidFlag::WNOHANG)) != Err(Errno::ECHILD)
        && os::all_pids().into_iter().any(is_such_a_child)
}
