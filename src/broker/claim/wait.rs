//! Sleeping in the queue, by a plan.

use std::time::Duration;

use super::applicant::Applicant;
use super::plan::WaitPlan;
use crate::broker::base::Broker;
use crate::config::Config;
use crate::deadline::LockWait;
use crate::error::{Code, Error, Fault, Result};
use crate::model::{Process, Waiter};

/// How long an MCP ticket keeps its turn between two calls.
const TICKET_TURN: Duration = Duration::from_secs(20);
/// How often a request that waits for housekeeping looks whether its worker has been suspended.
const WORKER_CHECK: Duration = Duration::from_secs(1);

impl Broker {
    /// Sleeps until another attempt is worth making.
    pub(super) fn sleep(&self, applicant: &mut Applicant, mut plan: WaitPlan) -> Result<()> {
        if let Some(warning) = &plan.warning {
            self.warn(warning);
        }
        let config = self.config()?;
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
            match self.keep_following(applicant, &config)? {
                Some(next) => plan = next,
                None => return Ok(()),
            }
        }
    }

    /// A request in the queue waits for a mistake in the config to be put right, and keeps its place. A
    /// new command fails at once, since whoever started it is the likeliest to have made the mistake.
    pub(super) fn stay_through_config_error(&self, error: Error, applicant: &mut Applicant) -> Error {
        if error.code != Code::Config || !applicant.is_queued {
            return error;
        }
        if !self.machine.now().awake.is_within(Waiter::HEARTBEAT, applicant.waiter.heard) {
            // If this fails too, the next attempt will say why.
            let _ = self.transact(|txn| applicant.stay(txn, applicant.heartbeat()));
        }
        error.fault(Fault::ConfigBeingEdited)
    }

    fn sleep_on_pipe(&self, applicant: &Applicant, watched: &[Process], limit: Duration) -> bool {
        applicant.pipe.as_ref().is_none_or(|pipe| pipe.sleep(watched, &self.interrupt, limit))
    }

    /// Gives a sign of life, with as little work under the lock as can be. Gives no plan if something
    /// has changed that calls for a full attempt.
    fn keep_following(&self, applicant: &mut Applicant, config: &Config) -> Result<Option<WaitPlan>> {
        let (waiter, now) = (applicant.waiter.clone(), self.machine.now());
        let (position, previous, first_in_lane, claims, awaited, pauses) = self.store.read(|db| {
            Ok((
                db.position(&waiter, now.awake)?,
                db.previous_waiter(&waiter, now.awake)?,
                db.first_in_lane(&waiter, now.awake)?,
                db.claims(&now)?,
                db.awaited_classes()?,
                db.pauses()?,
            ))
        })?;
        applicant.position = position;
        let caller = applicant.caller_among(&claims, &*self.machine);
        let holds = claims.iter().any(|claim| awaited.contains(&claim.class) && caller.owns(claim));
        let is_behind_another = first_in_lane.is_some_and(|first| first.is_ahead_of(&waiter));
        let Some(previous) =
            previous.filter(|_| is_behind_another && !holds && self.config().is_ok_and(|it| *it == *config))
        else {
            return Ok(None);
        };
        let heartbeat = || self.transact(|txn| applicant.stay(txn, applicant.heartbeat()));
        self.deadline.with_lock_wait(LockWait::Background, heartbeat)?;
        let pause = pauses.iter().find(|pause| pause.holds_back(&waiter.needs, &caller, &claims));
        applicant.is_paused = pause.is_some();
        Ok(Some(WaitPlan::following(previous.process, applicant, &claims, pause, &now)))
    }

    /// Sleeps while the caller is away, between two MCP calls. The request keeps its turn for a short
    /// while. After that it keeps only its time of arrival, and holds nobody up.
    pub(super) fn stand_aside(&self, applicant: &mut Applicant) -> Result<()> {
        let turn_ends = self.machine.now().awake + TICKET_TURN;
        let mut keeps_turn = true;
        while self.interrupt.is_away() {
            self.check_interrupt()?;
            if keeps_turn {
                keeps_turn = self.transact(|txn| {
                    let waiter = &mut applicant.waiter;
                    if txn.now.awake < turn_ends {
                        waiter.hear(txn.now.awake, Waiter::HEARTBEAT);
                    } else {
                        waiter.fall_silent(txn.now.awake);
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
