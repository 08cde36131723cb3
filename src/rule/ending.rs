//! When a claim ends, what its end leaves to be done, and which devices `gc` stops.

use std::time::Duration;

use super::snapshot::{Activity, Snapshot};
use crate::config::{Config, Exclusion};
use crate::model::{
    Awake, Borrower, Chore, ChoreKind, Claim, Device, EndReason, Holder, Job, LiveClaim, Liveness, Now,
    PidSpace, Process, ProcessTable, Run, Timestamp,
};

/// How long a `run --claim` in a private pid namespace may go without a heartbeat before it counts as gone.
const BORROWER_SILENCE: Duration = Duration::from_secs(15);
/// How long the simulator service may take to start a device, once it has been asked to.
const LAUNCH_DELAY: Duration = Duration::from_secs(30);

/// Why the claim must end now, if it must.
pub fn due(live: &LiveClaim, processes: &dyn ProcessTable, now: Awake) -> Option<EndReason> {
    let claim = &live.claim;
    if live.was_rebooted {
        return Some(EndReason::Rebooted);
    }
    if claim.unconfirmed_by.is_some_and(|process| processes.liveness(process) == Liveness::Gone) {
        return Some(EndReason::HolderDied);
    }
    match (claim.holder.process().map(|holder| processes.liveness(holder)), claim.holder) {
        // A living `run` ends its own claim, once the rest of its job has ended. One that is suspended can't.
        (Some(Liveness::Gone), Holder::Run(run)) if processes.liveness(run.runner()) == Liveness::Alive => {
            processes.is_stopped(run.runner()).then_some(EndReason::Released)
        }
        (Some(Liveness::Gone), _) => Some(EndReason::HolderDied),
        (Some(Liveness::Alive | Liveness::OuterNamespace), _) => None,
        (Some(Liveness::InnerNamespace) | None, _) => {
            let is_borrowed = claim.borrower.is_some_and(|borrower| is_borrowing(borrower, processes, now));
            (live.is_past_grace && !is_borrowed).then_some(EndReason::Expired)
        }
    }
}

/// Whether a `run --claim`, or its command, is still at work.
pub fn is_borrowing(borrower: Borrower, processes: &dyn ProcessTable, now: Awake) -> bool {
    let runner = borrower.run.runner();
    match (processes.liveness(runner), borrower.run) {
        (Liveness::Alive, _) => true,
        (Liveness::Gone, Run::Starting(_)) => false,
        (Liveness::Gone, Run::Started(job)) => processes.liveness(job.command) != Liveness::Gone,
        (Liveness::InnerNamespace | Liveness::OuterNamespace, _) => {
            runner.space == PidSpace::default() || now.is_within(BORROWER_SILENCE, borrower.last_heartbeat)
        }
    }
}

/// A claim at the moment of its end.
pub struct ClaimEnd<'a> {
    pub claim: &'a Claim,
    pub reason: &'a EndReason,
    pub now: &'a Now,
    pub processes: &'a dyn ProcessTable,
    /// The process that ends it.
    pub ender: Process,
}

impl ClaimEnd<'_> {
    /// For the history. An expired claim counts as held until it expired, not until somebody noticed.
    pub fn held(&self, grace: Duration) -> Duration {
        let Self { claim, now, .. } = *self;
        match self.reason {
            EndReason::Rebooted => now.wall.min(claim.expires_at).since(claim.created_at),
            EndReason::Expired => (claim.deadline + grace).since(claim.granted),
            _ => claim.age(now),
        }
    }

    /// The last moment at which a boot could still be the holder's doing. `preparing` has the chores that were
    /// making its device ready, and `clock` tells the time.
    pub fn last_moment_to_boot(
        &self,
        preparing: &[Chore],
        clock: impl Fn() -> Timestamp,
    ) -> Option<Timestamp> {
        // A boot that its holder has just called off may be finished by the service all the same.
        let may_yet_boot = |chore: &Chore| {
            let is_at_work =
                chore.tool.into_iter().chain(chore.worker()).any(|process| !self.is_gone(process));
            chore.kind == ChoreKind::Boot && (is_at_work || !self.reason.is_unattended())
        };
        if *self.reason == EndReason::Rebooted {
            None
        } else if preparing.iter().any(may_yet_boot) {
            Some(self.now.wall + LAUNCH_DELAY)
        } else {
            // A tool or holder that is gone now may have booted the device since the transaction began. Taken
            // for a stranger's, that boot would never be stopped.
            let now = clock();
            Some(if self.reason.is_unattended() { now.min(self.claim.expires_at) } else { now })
        }
    }

    /// What must be done before the device is granted again. With no `config` to say whether emulators are
    /// kept, none is stopped.
    pub fn owes(&self, config: Option<&Config>) -> Vec<Chore> {
        let Self { claim, reason, .. } = *self;
        if *reason == EndReason::Rebooted {
            return Vec::new();
        }
        // A command may release its own claim early, and carry on with other work.
        let goes_on = |job: &Job| *reason == EndReason::Released && !self.is_gone(job.command);
        let holders = claim.holder.run().and_then(Run::job).filter(|job| !goes_on(job));
        let borrowers = claim.borrower.and_then(|borrower| borrower.run.job());
        // A `run` ends its own claim only when it has seen to its job.
        let jobs = holders.into_iter().chain(borrowers).filter(|job| job.runner != self.ender);
        let stops = claim.class.stops_on_release() && config.is_some_and(|config| !config.keep_emulator);
        let stop = stops.then(|| Chore::for_claim(ChoreKind::Stop, claim));
        jobs.map(|job| Chore::eviction(claim, job)).chain(stop).collect()
    }

    fn is_gone(&self, process: Process) -> bool {
        self.processes.liveness(process) == Liveness::Gone
    }
}

/// The devices of ours that have been idle for too long, or that would not stop the last time.
pub fn due_for_stopping<'a>(snapshot: &Snapshot<'a>) -> Vec<&'a Device> {
    let is_overdue = |device: &Device| {
        let was_used_within =
            |limit| device.idle_since.is_some_and(|since| snapshot.now.awake.is_within(limit, since));
        // Nobody can claim an outdated simulator again, and `provision --prune` needs it stopped.
        let is_outdated = snapshot.config.exclusion(device) == Some(Exclusion::Outdated);
        is_outdated || snapshot.config.idle_shutdown.is_some_and(|limit| !was_used_within(limit))
    };
    let is_due = |device: &&Device| match snapshot.activity(device) {
        Activity::WontStop => true,
        Activity::Idle => is_overdue(device),
        _ => false,
    };
    snapshot.devices.iter().filter(|device| !device.has_vanished).filter(is_due).collect()
}
