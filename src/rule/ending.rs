//! When a claim ends, by itself or because a request needs its device. What its end leaves to be done.

use std::time::Duration;

use super::queue::Queue;
use super::snapshot::Snapshot;
use super::usage::Users;
use crate::config::Config;
use crate::model::{
    Awake, Borrower, Chore, ChoreKind, Claim, EndReason, Holder, Job, Kept, LiveClaim, Liveness, Now,
    PidSpace, Process, ProcessTable, Run, Timestamp, Waiter,
};

/// How long a `run --claim` in a private pid namespace may go without a heartbeat before it counts as gone.
const BORROWER_TIMEOUT: Duration = Duration::from_secs(15);
/// How long the simulator service may take to start a device, once it has been asked to.
const LAUNCH_DELAY: Duration = Duration::from_secs(30);

/// How long drivers alone may keep a claim that somebody is waiting for. One that runs for longer has been forgotten.
pub const DRIVER_LIMIT: Duration = Duration::from_hours(2);

/// Why the claim is due to end, if it is. See also [`goes_by_use`].
pub fn due(live: &LiveClaim, processes: &dyn ProcessTable, now: Awake) -> Option<EndReason> {
    let claim = &live.claim;
    if live.was_rebooted {
        return Some(EndReason::Rebooted);
    }
    if claim.unconfirmed_by.is_some_and(|process| processes.liveness(process) == Liveness::Gone) {
        return Some(EndReason::HolderDied);
    }
    let reason = match (claim.holder.process().map(|holder| processes.liveness(holder)), claim.holder) {
        // A living `run` ends its own claim, once the rest of its job has ended. One that is suspended can't.
        (Some(Liveness::Gone), Holder::Run(run)) if processes.liveness(run.runner()) == Liveness::Alive => {
            return processes.is_stopped(run.runner()).then_some(EndReason::Released);
        }
        (Some(Liveness::Gone), Holder::Run(_)) => return Some(EndReason::HolderDied),
        // A claim from the shell outlives its conversation, which may be resumed.
        _ if claim.has_conversation_ended && claim.ends_with_conversation() => {
            Some(EndReason::ConversationEnded)
        }
        (Some(Liveness::Gone), _) => Some(EndReason::HolderDied),
        (Some(Liveness::Alive | Liveness::OuterNamespace), _) => None,
        (Some(Liveness::InnerNamespace) | None, _) => live.is_past_grace.then_some(EndReason::Expired),
    };
    reason.filter(|_| !claim.borrower.is_some_and(|borrower| is_borrowing(borrower, processes, now)))
}

/// Whether this end is put off while a program is using the claim. The job of a dead `run` is ended instead.
pub fn goes_by_use(claim: &Claim, reason: &EndReason) -> bool {
    *reason != EndReason::Rebooted && claim.unconfirmed_by.is_none() && claim.holder.run().is_none()
}

/// Notes who has just been seen to use a claim that would otherwise end.
pub fn keep(claim: &mut Claim, users: &Users, config: Option<&Config>, now: &Now) {
    let Some(keeper) = users.driver.as_ref().or(users.command.as_ref()) else {
        claim.kept.iter_mut().for_each(|kept| kept.by = None);
        return;
    };
    let idle_end =
        claim.idle_from().zip(config.and_then(|config| config.max_idle)).map(|(from, most)| from + most);
    let expiry = (claim.holder == Holder::Anonymous).then_some(claim.deadline);
    let would_have_ended = idle_end.into_iter().chain(expiry).fold(now.awake, Awake::min);
    let since = claim.kept.as_ref().map_or(would_have_ended, |kept| kept.since);
    let since = if users.command.is_some() { now.awake } else { since };
    claim.kept = Some(Kept { by: Some(keeper.clone()), since, last_seen: now.wall });
    // Most commands have nothing to do with the device, so they keep it only while they run.
    if users.driver.is_some() && claim.is_agents() {
        claim.note_use(now);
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
            runner.space == PidSpace::default() || now.is_within(BORROWER_TIMEOUT, borrower.last_heartbeat)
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
    /// Whether that is a part of the job of the `run` that holds the claim.
    pub is_by_own_job: bool,
}

impl ClaimEnd<'_> {
    /// For the history. An expired claim counts as held until it expired, not until somebody noticed.
    pub fn held(&self, grace: Duration) -> Duration {
        let Self { claim, now, .. } = *self;
        match self.reason {
            EndReason::Rebooted => now.wall.min(claim.expires_at).since(claim.created_at),
            EndReason::Expired => {
                let kept_for = claim.kept.as_ref().map(|kept| kept.last_seen.since(claim.created_at));
                (claim.deadline + grace).since(claim.granted).max(kept_for.unwrap_or_default())
            }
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
            Some(if self.reason.is_unattended() { now.min(self.claim.attended_until()) } else { now })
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
        let goes_on =
            |job: &Job| *reason == EndReason::Released && self.is_by_own_job && !self.is_gone(job.command);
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

/// The idle claim to end next for `waiter`: the longest idle first, and no more than it needs.
pub fn idle_claim<'a>(
    queue: &Queue<'_, 'a>,
    waiter: &Waiter,
    in_the_way: &[&'a Claim],
    may_wait: bool,
) -> Option<&'a Claim> {
    let snapshot = queue.snapshot;
    let is_past_limit =
        |claim: &&Claim| idle_limit(snapshot, claim).is_some_and(|limit| limit <= snapshot.now.awake);
    let mut idle: Vec<_> = snapshot.claims.iter().copied().filter(is_past_limit).collect();
    idle.sort_by_key(|claim| claim.idle_from());
    let is_enough = |ended: &[&Claim]| {
        let snapshot = snapshot.with_claims(|claim| ended.iter().all(|ended| ended.id != claim.id));
        Queue::of(&snapshot, queue.seated().cloned()).offer_to(waiter).is_some()
    };
    if idle.is_empty() {
        return None;
    }
    if !is_enough(&idle) {
        // A waiter reserves what is freed for it. A request that will be refused anyway gains nothing.
        return idle
            .into_iter()
            .find(|claim| may_wait && in_the_way.iter().any(|other| other.id == claim.id));
    }
    // Spare each claim that the request can do without, beginning with the one used most lately.
    for at in (0..idle.len()).rev() {
        let spared = idle.remove(at);
        if !is_enough(&idle) {
            idle.insert(at, spared);
        }
    }
    idle.first().copied()
}

/// The oldest claim in the way that has been held past `max_hold_seconds`, or kept past [`DRIVER_LIMIT`].
pub fn overheld_claim<'a>(
    snapshot: &Snapshot,
    waiter: &Waiter,
    in_the_way: &[&'a Claim],
) -> Option<&'a Claim> {
    // A script that waits is still using what it holds. An MCP server may have forgotten it days ago.
    let is_in_use_by_waiter = |claim: &Claim| {
        matches!(claim.holder, Holder::Process(_) | Holder::Run(_)) && waiter.caller.owns(claim)
    };
    in_the_way.iter().copied().find(|claim| {
        hold_limit(snapshot, claim).is_some_and(|limit| limit < snapshot.now.awake)
            && claim.unconfirmed_by.is_none()
            && !is_in_use_by_waiter(claim)
    })
}

/// When one of the claims next reaches a limit, so that a waiter should try again.
pub fn next_reclaim(snapshot: &Snapshot, in_the_way: &[&Claim]) -> Option<Awake> {
    let limits =
        in_the_way.iter().flat_map(|claim| [idle_limit(snapshot, claim), hold_limit(snapshot, claim)]);
    limits.flatten().filter(|&limit| limit >= snapshot.now.awake).min()
}

fn idle_limit(snapshot: &Snapshot, claim: &Claim) -> Option<Awake> {
    let idle_from = claim.idle_from().filter(|_| !snapshot.out_of_sight.contains(&claim.id))?;
    let max_idle = snapshot.config.max_idle?;
    // Nobody will come back for it, unless the conversation is resumed.
    Some(if claim.has_conversation_ended { idle_from.min(snapshot.now.awake) } else { idle_from + max_idle })
}

fn hold_limit(snapshot: &Snapshot, claim: &Claim) -> Option<Awake> {
    let kept = claim.kept.as_ref().filter(|kept| kept.by.is_some() && claim.borrower.is_none());
    let by_config = snapshot.config.max_hold.map(|most| claim.granted + most);
    kept.map(|kept| kept.since + DRIVER_LIMIT).into_iter().chain(by_config).min()
}
