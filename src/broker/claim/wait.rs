//! Sleeping in the queue: what a blocked request watches, and what it tells its caller meanwhile.
//!
//! There is no daemon. Whoever changes something wakes the waiters that can now move. Nobody is there
//! to do that when a holder dies or a deadline passes, so the waiters share that work out:
//!
//! - The first in the queue watches every holder that somebody is waiting for.
//! - Each of the others watches only the waiter just ahead of it, and steps up if that one dies.
//! - The first in each *lane*, which is the waiters with the same needs, also minds the deadlines in
//!   its way, and tries again every few seconds. So does a waiter that holds a claim itself.
//! - The rest *follow*: they only write heartbeats.

use std::time::Duration;

use super::{Applicant, Standing, refusal};
use crate::broker::base::Broker;
use crate::broker::housekeeping::PeriodicCheck;
use crate::broker::transaction::{Facts, Transaction};
use crate::config::Config;
use crate::deadline::LockWait;
use crate::error::Result;
use crate::model::{Awake, Chore, Claim, Now, Pause, Process, Run, Waiter, listed};
use crate::reporter::Progress;
use crate::rule;
use crate::rule::{Obstacles, Shortage, Snapshot};

/// How long an MCP ticket keeps its turn between two calls.
const TICKET_TURN: Duration = Duration::from_secs(20);
/// How often a request that waits for housekeeping looks whether its worker has been suspended.
const WORKER_CHECK: Duration = Duration::from_secs(1);
/// How often the next `run --claim` looks again, in case it can't see the process that it waits for.
const LOAN_CHECK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct WaitPlan {
    /// The exit of any of these may help.
    pub watched: Vec<Process>,
    /// When to try again at the latest.
    pub retry_at: Option<Awake>,
    pub is_following: bool,
    /// Whether the request has its devices, and sleeps past its deadline if need be.
    pub is_nearly_granted: bool,
    pub news: Option<Progress>,
    pub warning: Option<String>,
}

impl Broker {
    /// Sleeps until another attempt is worth making.
    pub(super) fn sleep(&self, applicant: &mut Applicant, mut plan: WaitPlan) -> Result<()> {
        if self.interrupt.is_away() {
            return self.sleep_between_calls(applicant);
        }
        if let Some(warning) = &plan.warning {
            self.warn(warning);
        }
        // If the config is broken, the next attempt says so.
        let config = self.config().ok();
        loop {
            if let Some(news) = &plan.news {
                self.reporter.progress(news);
            }
            let now = self.machine.now().awake;
            let heartbeat = applicant.heartbeat();
            let mut limit = plan.retry_at.map_or(heartbeat, |time| time.since(now).min(heartbeat));
            if plan.is_nearly_granted {
                limit = limit.min(WORKER_CHECK);
                if !applicant.request.wait.0.is_zero() && applicant.time_left(now).is_zero() {
                    self.warn(
                        "the time to wait is up, but the device is yours as soon as its housekeeping is done",
                    );
                }
            } else {
                limit = limit.min(applicant.time_left(now));
            }
            plan.watched.extend(applicant.request.holder.process());
            let was_woken = self.sleep_on_pipe(applicant, &plan.watched, limit);
            if was_woken || limit < heartbeat || !plan.is_following {
                return Ok(());
            }
            match self.keep_following(applicant, config.as_deref())? {
                Some(next) => plan = next,
                None => return Ok(()),
            }
        }
    }

    pub(in crate::broker) fn write_heartbeat(&self, applicant: &mut Applicant) -> Result<()> {
        let interval = applicant.heartbeat();
        self.update(applicant, |txn, standing| standing.stay(txn, interval))
    }

    /// Writes the request's heartbeats while it is busy with something slow.
    pub(super) fn keeping_place<'a>(&'a self, applicant: &'a Applicant) -> PeriodicCheck<'a> {
        PeriodicCheck::new(self, || {
            let stay = |txn: &Transaction| applicant.standing.clone().stay(txn, Waiter::HEARTBEAT);
            if applicant.standing.is_queued { self.transact(stay) } else { Ok(()) }
        })
    }

    fn sleep_on_pipe(&self, applicant: &Applicant, watched: &[Process], limit: Duration) -> bool {
        applicant.pipe.as_ref().is_none_or(|pipe| pipe.sleep(watched, &self.interrupt, limit))
    }

    /// Writes a heartbeat, with as little work under the lock as can be. Gives no plan if something
    /// has changed that calls for a full attempt.
    fn keep_following(&self, applicant: &mut Applicant, config: Option<&Config>) -> Result<Option<WaitPlan>> {
        let (waiter, now) = (applicant.waiter().clone(), self.machine.now());
        let (ahead, previous, first_in_lane, claims, awaited, pauses) = self.store.read(|db| {
            Ok((
                db.count_ahead_of(&waiter, now.awake)?,
                db.previous_waiter(&waiter, now.awake)?,
                db.first_in_lane(&waiter.needs, now.awake)?,
                db.claims(&now)?,
                db.awaited_needs()?,
                db.pauses()?,
            ))
        })?;
        applicant.seen.ahead = ahead;
        let caller = applicant.caller_among(&claims, &*self.machine);
        let holds = waiter.borrows().is_none()
            && claims
                .iter()
                .any(|claim| awaited.iter().any(|need| need.class == claim.class) && caller.owns(claim));
        let is_behind_another = first_in_lane.is_some_and(|first| first.is_ahead_of(&waiter));
        let Some(previous) = previous
            .filter(|_| is_behind_another && !holds && self.config().is_ok_and(|it| Some(&*it) == config))
        else {
            return Ok(None);
        };
        self.deadline.with_lock_wait(LockWait::Background, || self.write_heartbeat(applicant))?;
        let pause = pauses.iter().find(|pause| pause.holds_back(&waiter, &caller, &claims));
        applicant.standing.is_paused = pause.is_some();
        Ok(Some(WaitPlan::following(previous.process, applicant, &claims, pause, &now)))
    }

    /// Sleeps while the caller is away, between two MCP calls. The request keeps its turn for a short
    /// while. After that it keeps only its time of arrival, and holds nobody up.
    fn sleep_between_calls(&self, applicant: &mut Applicant) -> Result<()> {
        let turn_ends = self.machine.now().awake + TICKET_TURN;
        let mut keeps_turn = true;
        while self.interrupt.is_away() {
            self.check_interrupt()?;
            if keeps_turn {
                keeps_turn = self.update(applicant, |txn, Standing { waiter, .. }| {
                    if txn.now.awake < turn_ends {
                        waiter.note_heartbeat(txn.now.awake, Waiter::HEARTBEAT);
                    } else {
                        waiter.expire_heartbeat(txn.now.awake);
                        txn.note_leaver(waiter);
                    }
                    txn.db.save_waiter(waiter).map(|()| txn.now.awake < turn_ends)
                })?;
            }
            let left = turn_ends.since(self.machine.now().awake).min(Waiter::HEARTBEAT);
            self.sleep_on_pipe(applicant, &[], if keeps_turn { left } else { Duration::MAX });
        }
        Ok(())
    }
}

impl WaitPlan {
    pub fn until(time: Awake) -> Self {
        Self { retry_at: Some(time), ..Self::default() }
    }

    pub fn for_chores(snapshot: &Snapshot, chores: &[&Chore]) -> Self {
        let name =
            |chore: &&Chore| match snapshot.of_class(&chore.class).find(|device| device.id == chore.device) {
                Some(device) => device.to_string(),
                None => chore.device.to_string(),
            };
        Self {
            watched: chores.iter().filter_map(|chore| chore.worker()).collect(),
            is_nearly_granted: true,
            news: Some(Progress::of(format!(
                "waiting for housekeeping on {}",
                listed(chores.iter().map(name))
            ))),
            ..Self::default()
        }
    }

    pub fn in_queue(
        txn: &Transaction,
        facts: &Facts,
        snapshot: &Snapshot,
        obstacles: &Obstacles,
        applicant: &Applicant,
        standing: &Standing,
    ) -> Result<Self> {
        let (waiter, now) = (&standing.waiter, txn.now.awake);
        let holdings = obstacles.claims.iter().copied().map(holding);
        let reservers =
            obstacles.reservers.iter().map(|reserver| format!("\"{}\" came first", reserver.origin().name()));
        let shortage = match &obstacles.shortage {
            Shortage::Memory => Some("there is too little memory".to_owned()),
            Shortage::Paused(pause) => Some(pause.to_string()),
            Shortage::Slots(_) | Shortage::Devices | Shortage::Turn(_) => None,
        };
        let in_the_way = shortage.into_iter().chain(holdings).chain(reservers);
        let mut plan = Self {
            news: Some(news(applicant, standing, &facts.claims, in_the_way, &txn.now)),
            warning: obstacles
                .deadlock
                .as_ref()
                .map(|deadlock| refusal::deadlock_warning(deadlock, applicant)),
            ..Self::default()
        };

        let mut minded = obstacles.claims.clone();
        if let Some(previous) = txn.first_alive(|| txn.db.previous_waiter(waiter, now))? {
            plan.watched.push(previous.process);
            let first_in_lane = txn.first_in_lane(&waiter.needs)?;
            plan.is_following = !waiter.holds && first_in_lane.is_some_and(|first| first.id != waiter.id);
        } else {
            minded = facts.claims.iter().filter(|claim| facts.classes.contains(&claim.class)).collect();
            plan.watched.extend(minded.iter().flat_map(|claim| processes_that_keep(claim, txn)));
        }
        if !plan.is_following {
            let expiries = minded.iter().map(|claim| claim.deadline + snapshot.config.grace);
            let heartbeats = obstacles.reservers.iter().map(|reserver| reserver.heartbeat_deadline);
            let times = expiries.chain(heartbeats).chain(rule::next_reclaim(snapshot, &obstacles.claims));
            plan.retry_at =
                times.filter(|&time| time >= now).min().map(|time| time + Duration::from_millis(1));
            if let Some(claim) = waiter.borrows().and_then(|id| snapshot.claim(id)) {
                // The job of a `run` that has died must end too.
                let run = claim.borrower.map(|borrower| borrower.run);
                let runner = run.map(|run| run.runner()).filter(|&runner| !txn.is_gone(runner));
                plan.watched.extend(runner.or_else(|| Some(run?.job()?.command)));
                plan.retry_by(now + LOAN_CHECK);
            }
        }
        Ok(plan)
    }

    pub fn following(
        previous: Process,
        applicant: &Applicant,
        claims: &[Claim],
        pause: Option<&Pause>,
        now: &Now,
    ) -> Self {
        let holdings =
            claims.iter().filter(|claim| pause.is_none() && is_wanted(claim, applicant)).map(holding);
        let in_the_way = pause.map(Pause::to_string).into_iter().chain(holdings);
        let news = Some(news(applicant, &applicant.standing, claims, in_the_way, now));
        Self { watched: vec![previous], is_following: true, news, ..Self::default() }
    }

    pub fn retry_by(&mut self, time: Awake) {
        self.retry_at = Some(self.retry_at.map_or(time, |earlier| earlier.min(time)));
    }
}

/// The processes whose exit may end the claim. One that is gone already wakes the waiter at once.
fn processes_that_keep(claim: &Claim, txn: &Transaction) -> Vec<Process> {
    let is_alive = |process: &Process| !txn.is_gone(*process);
    // While a `run` lives, it is the one to end its claim.
    let holder = claim.holder.run().map(Run::runner).filter(is_alive).or(claim.holder.process());
    let borrower = claim.borrower.map(|it| it.run).and_then(|run| {
        Some(run.runner()).filter(is_alive).or(run.job().map(|job| job.command).filter(is_alive))
    });
    let users: Vec<_> = claim.keeper().map(|keeper| keeper.process).into_iter().chain(borrower).collect();
    let holder = holder.filter(|holder| users.is_empty() || is_alive(holder));
    users.into_iter().chain(holder).chain(claim.unconfirmed_by).collect()
}

fn is_wanted(claim: &Claim, applicant: &Applicant) -> bool {
    applicant.waiter().needs.iter().any(|need| need.class == claim.class)
}

fn holding(claim: &Claim) -> String {
    let keeper = claim.keeper().map(|keeper| format!(", which {keeper} is using")).unwrap_or_default();
    format!("\"{}\" holds {}{keeper}", claim.origin().name(), claim.device_name)
}

fn news(
    applicant: &Applicant,
    standing: &Standing,
    claims: &[Claim],
    in_the_way: impl Iterator<Item = String>,
    now: &Now,
) -> Progress {
    if let Some(claim) = claims.iter().find(|claim| standing.waiter.borrows() == Some(&claim.id)) {
        return Progress::of(format!("waiting: {}", refusal::claim_in_use(claim)));
    }
    let position = applicant.seen.position();
    let news = match listed(in_the_way) {
        nobody if nobody.is_empty() => format!("waiting at position {position}"),
        obstacles => format!("waiting at position {position}: {obstacles}"),
    };
    // An agent keeps its device until it has been idle for long enough, of which past claims say nothing.
    let is_agents = |claim: &Claim| claim.idle_from().is_some() && is_wanted(claim, applicant);
    if standing.is_paused || claims.iter().any(is_agents) {
        return Progress::of(news);
    }
    let ages = claims.iter().filter(|claim| is_wanted(claim, applicant)).map(|claim| claim.age(now));
    Progress {
        news,
        estimate: applicant.seen.typical_hold.and_then(|typical| estimate(typical, ages.collect(), position)),
    }
}

/// When the waiter's turn comes, if every claim lasts the typical time and the devices go round in order.
fn estimate(typical: Duration, ages: Vec<Duration>, position: usize) -> Option<Duration> {
    let mut left: Vec<_> = ages.into_iter().map(|age| typical.saturating_sub(age)).collect();
    left.sort();
    let ahead = position - 1;
    let rounds = typical.checked_mul(ahead.checked_div(left.len())?.try_into().ok()?)?;
    // Once a claim has lasted longer than the typical one, the past says nothing of when it will end.
    Some(left[ahead % left.len()] + rounds).filter(|estimate| !estimate.is_zero())
}
