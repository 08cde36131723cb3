//! The loop of a request: look, attempt, act, and go round until it is granted or refused.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use super::applicant::Applicant;
use super::attempt::{Attempt, Outcome};
use super::grant::Granted;
use super::handover::Handover;
use super::plan::WaitPlan;
use super::refusal;
use crate::broker::base::Broker;
use crate::broker::discover::{Freshness, LIMIT_WITH_CACHE, ListingLimit};
use crate::broker::housekeeping::PeriodicCheck;
use crate::broker::transaction::LeaveReason;
use crate::deadline::LockWait;
use crate::error::{Code, Error, Result};
use crate::model::{Chore, Class, EndReason, Request, Waiter};
use crate::workspace;

/// A chore that is still owed after a `gc` most likely can't be done from here, so another is seldom started.
const GC_INTERVAL: Duration = Duration::from_secs(30);

impl Broker {
    pub fn claim(&self, request: &Request) -> Result<Handover> {
        let request = &self.with_project_defaults(request)?;
        let mut applicant = Applicant::arrive(request, &*self.machine);
        self.pursue(&mut applicant).inspect_err(|error| {
            self.deadline.clear();
            // A row that can't be removed goes silent, and so holds nobody up.
            if applicant.is_queued && error.code != Code::Storage {
                let why = if error.code == Code::Interrupted {
                    LeaveReason::Interrupted
                } else {
                    LeaveReason::Failed
                };
                let _ = self.transact(|txn| applicant.leave(txn, why));
            }
        })
    }

    fn pursue(&self, applicant: &mut Applicant) -> Result<Handover> {
        let mut wait = applicant.request.wait;
        self.within(&mut wait, || {
            loop {
                let ready = self.wait_for_grant(applicant).and_then(|granted| {
                    let make_ready = || self.make_ready_or_requeue(granted, applicant);
                    self.deadline.with_lock_wait(LockWait::Long, make_ready)
                });
                if let Some(handover) = ready.map_err(|it| self.stay_through_config_error(it, applicant))? {
                    return Ok(handover);
                }
            }
        })
    }

    fn wait_for_grant(&self, applicant: &mut Applicant) -> Result<Granted> {
        loop {
            let pipe = self.home.wake_pipes().join(applicant.waiter.id.as_str());
            self.deadline.keep_place(pipe, applicant.position);
            match self.advance(applicant)? {
                Continue(_) if self.interrupt.is_away() => self.stand_aside(applicant)?,
                Continue(plan) => self.sleep(applicant, plan)?,
                Break(granted) => return Ok(granted),
            }
        }
    }

    /// If the disk fills during a boot, the claims can't be given back at once. When they can, the
    /// request takes its old place in the same transaction.
    fn make_ready_or_requeue(&self, granted: Granted, applicant: &mut Applicant) -> Result<Option<Handover>> {
        let ids: Vec<_> = granted.claims.iter().map(|claim| claim.id.clone()).collect();
        match self.make_ready(granted, applicant) {
            Err(fault) if fault.may_pass() && !self.deadline.left().is_zero() => {
                self.deadline.retry(|| {
                    self.end_claims_after(
                        |txn| applicant.stay(txn, Waiter::HEARTBEAT),
                        &ids,
                        EndReason::Released,
                        None,
                    )
                })?;
                Ok(None)
            }
            outcome => outcome,
        }
    }

    /// Goes as far as it can without sleeping: to a grant, a refusal, or a place in the queue.
    pub(in crate::broker) fn advance(
        &self,
        applicant: &mut Applicant,
    ) -> Result<ControlFlow<Granted, WaitPlan>> {
        applicant.idle_checks.clear();
        loop {
            self.check_interrupt()?;
            let refusal = self.look_unless_paused(applicant)?;
            let before = (applicant.is_queued, applicant.waiter.announced, applicant.failures.clone());
            let outcome = match refusal {
                Some(refusal) => self.transact(|txn| applicant.refuse(txn, refusal)),
                None => self.attempt(applicant),
            };
            // A transaction that fails leaves no trace in the database, so it must leave none here.
            let outcome = outcome.inspect_err(|_| {
                (applicant.is_queued, applicant.waiter.announced, applicant.failures) = before
            })?;
            for failure in &applicant.failures {
                self.warn(&failure.message);
            }
            match outcome {
                Outcome::Granted(granted) => {
                    for warning in &granted.warnings {
                        self.warn(warning);
                    }
                    return Ok(Break(granted));
                }
                Outcome::Refused(refusal) => return Err(refusal),
                Outcome::Sleep(plan) => return Ok(Continue(plan)),
                Outcome::LookAgain => {}
                Outcome::MakePipe => self.get_ready_to_queue(applicant)?,
                Outcome::DoChore(chore) => drop(self.perform(chore, &self.keeping_place(applicant))?),
                Outcome::Make { need, chore } => self.make_for(applicant, need, chore)?,
                Outcome::Delete { need, chore } => self.delete_for(applicant, need, chore)?,
                Outcome::CheckIdle(claim) => {
                    applicant.idle_checks.push((claim.id.clone(), !self.is_in_use(&claim)))
                }
                Outcome::AskTools => self.distrust_listings(applicant)?,
            }
        }
    }

    fn attempt(&self, applicant: &mut Applicant) -> Result<Outcome> {
        let Attempt { outcome, other_chores, log } = self.transact(|txn| applicant.attempt(txn))?;
        for decision in log {
            tracing::debug!("request {} of \"{}\": {decision}", applicant.waiter.id, applicant.waiter.label);
        }
        // Each try at a chore changes its token, and wakes the waiters.
        let now = self.machine.now().awake;
        let tried = applicant.last_gc.as_ref().filter(|(started, _)| now.is_within(GC_INTERVAL, *started));
        let is_new = |chore: &Chore| {
            let is_same = |old: &Chore| {
                (&old.device, old.kind, &old.claim) == (&chore.device, chore.kind, &chore.claim)
            };
            tried.is_none_or(|(_, chores)| !chores.iter().any(is_same))
        };
        if other_chores.iter().any(is_new) {
            let earlier = tried.into_iter().flat_map(|(_, chores)| chores.iter().cloned());
            applicant.last_gc = Some((now, other_chores.into_iter().chain(earlier).collect()));
            self.leave_chores_to_gc();
        }
        Ok(outcome)
    }

    /// The device tools may be broken during a pause, as while Xcode is replaced. That fails no request
    /// that the pause holds back.
    fn look_unless_paused(&self, applicant: &mut Applicant) -> Result<Option<Error>> {
        if !applicant.is_paused {
            let looked = self.look(applicant);
            if matches!(looked, Ok(None)) || !self.is_held_back(applicant)? {
                return looked;
            }
            applicant.is_paused = true;
        }
        self.look_at_queue(applicant).map(|()| None)
    }

    fn is_held_back(&self, applicant: &mut Applicant) -> Result<bool> {
        let (config, now, needs) = (self.config()?, self.machine.now(), &applicant.request.needs);
        let (pauses, claims) = self.store.read(|db| Ok((db.pauses()?, db.claims(&now)?)))?;
        let caller = applicant.caller_among(&claims, &*self.machine);
        Ok(needs.iter().all(|need| config.has_class(&need.class))
            && pauses.iter().any(|pause| pause.holds_back(needs, &caller, &claims)))
    }

    /// Finds out, with no lock, what an attempt will need. Gives the refusal if a class can't exist.
    fn look(&self, applicant: &mut Applicant) -> Result<Option<Error>> {
        let config = &self.config()?;
        let mut classes: BTreeSet<_> =
            applicant.request.needs.iter().map(|need| need.class.clone()).collect();
        if let Some(unknown) = classes.iter().find(|class| !config.has_class(class)) {
            return Ok(Some(refusal::unknown_class(config, unknown)));
        }
        classes.retain(|class| config.capacity(class) > 0);

        let mut stale_classes = Vec::new();
        for class in &classes {
            // A tool that has hung once must not hold up every later try by as long.
            let has_hung = applicant.stale_classes.contains(class);
            let wait = applicant.request.wait.0;
            let is_in_a_hurry = !wait.is_zero() && wait < LIMIT_WITH_CACHE;
            let limit = if has_hung || is_in_a_hurry { ListingLimit::Short } else { ListingLimit::Normal };
            match self.refresh(config, class, limit, &self.keeping_place(applicant))? {
                Freshness::Fresh => {}
                Freshness::Cached => stale_classes.push(class.clone()),
                Freshness::NotInstalled(refusal) => return Ok(Some(refusal)),
            }
        }
        applicant.stale_classes = stale_classes;
        self.choose_models(config, applicant)?;
        if config.memory.budget.is_some() && classes.iter().any(Class::can_boot) {
            // What runs in the other class takes memory too. Its tools' faults are not this request's.
            for other in Class::BOOTABLE.iter().filter(|it| !classes.contains(it)) {
                if let Err(error) =
                    self.refresh(config, other, ListingLimit::Short, &self.keeping_place(applicant))
                {
                    tracing::debug!(
                        "the memory of {other} devices is counted from their last listing: {error}"
                    );
                }
            }
        }
        self.look_at_queue(applicant).map(|()| None)
    }

    fn look_at_queue(&self, applicant: &mut Applicant) -> Result<()> {
        let (waiter, now) = (&applicant.waiter, self.machine.now().awake);
        let may_wait = !applicant.time_left(now).is_zero();
        let (mut workspaces, position) = self.store.read(|db| {
            let workspaces = db.workspaces_with_devices()?;
            let position = if may_wait && db.has_waiters()? { db.position(waiter, now)? } else { 1 };
            Ok((workspaces, position))
        })?;
        workspaces.retain(|it| Some(it) != waiter.workspace.as_ref() && workspace::is_gone(it));
        (applicant.gone_workspaces, applicant.position) = (workspaces, position);
        // Behind others it will most likely have to wait, so this saves a transaction.
        if position > 1 && applicant.pipe.is_none() {
            self.get_ready_to_queue(applicant)?;
        }
        Ok(())
    }

    fn get_ready_to_queue(&self, applicant: &mut Applicant) -> Result<()> {
        applicant.pipe = Some(self.create_wake_pipe(&applicant.waiter.id)?);
        // With conditions, the queue ahead says little of when its turn comes.
        if let [need] = &applicant.request.needs[..]
            && !need.has_conditions()
        {
            applicant.typical_hold = self.store.read(|db| db.typical_hold(&need.class))?;
        }
        Ok(())
    }

    /// Makes the next look ask the tools, unless they have been asked since the request came.
    fn distrust_listings(&self, applicant: &mut Applicant) -> Result<()> {
        applicant.has_asked_tools_again = true;
        self.store.write(|db| {
            for class in
                applicant.request.needs.iter().map(|need| &need.class).filter(|class| class.can_boot())
            {
                let is_recent =
                    db.listed(class)?.is_some_and(|listed| listed.asked >= applicant.waiter.arrived);
                if !is_recent && !applicant.stale_classes.contains(class) {
                    db.distrust_listing(class)?;
                }
            }
            Ok(())
        })
    }

    /// Gives the applicant's signs of life while it is busy with something slow.
    pub(super) fn keeping_place<'a>(&'a self, applicant: &'a Applicant) -> PeriodicCheck<'a> {
        PeriodicCheck::new(self, || {
            if !applicant.is_queued {
                return Ok(());
            }
            self.transact(|txn| {
                let mut waiter = applicant.waiter.clone();
                waiter.hear(txn.now.awake, Waiter::HEARTBEAT);
                txn.db.save_waiter(&waiter)
            })
        })
    }
}
