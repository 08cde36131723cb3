//! One try at a grant: load a snapshot, ask the rule, and write what it says.

use std::time::Duration;

use serde_json::json;

use super::applicant::Applicant;
use super::grant::{Granted, grant};
use super::plan::WaitPlan;
use super::refusal;
use crate::broker::transaction::{Facts, LeaveReason, Transaction, request_detail};
use crate::error::{Code, Error, Result};
use crate::model::{
    Chore, ChoreKind, Claim, Creator, EndReason, EventKind, Made, Need, Obstacle, Supply, Waiter, brief,
};
use crate::rule::{self, Ask, Decision, Never, Obstacles, Shortage, Snapshot};

/// The history keeps this many of the claims that were in a waiter's way.
const MAX_OBSTACLES: usize = 16;
/// How long a `run` that was given no `--wait` stays in a wait that can't end.
const DEADLOCK_LIMIT: Duration = Duration::from_secs(10);

pub struct Attempt {
    pub outcome: Outcome,
    /// The owed chores that are not in this request's way.
    pub other_chores: Vec<Chore>,
    /// The rule's decisions, for the log. They can't be written while the lock is held.
    pub log: Vec<String>,
}

/// What the applicant does next, with no lock.
pub enum Outcome {
    Granted(Granted),
    Refused(Error),
    /// Do this chore, which is now this process's, and try again.
    DoChore(Chore),
    /// Do this chore, which makes a device for one of the needs, and try again.
    Make {
        need: usize,
        chore: Chore,
    },
    /// Do this chore, which deletes a device to make room for that, and try again.
    Delete {
        need: usize,
        chore: Chore,
    },
    /// Look whether this claim's device is really unused, and try again.
    CheckIdle(Box<Claim>),
    /// Ask the device tools for a new listing, and try again.
    AskTools,
    /// A pause has ended, or the config has changed. Look at the devices, and try again.
    LookAgain,
    /// Make a wake pipe, and try again. It must be there before the request is in the queue, or a
    /// release could try to wake us before it exists.
    MakePipe,
    Sleep(WaitPlan),
}

impl Applicant<'_> {
    pub fn attempt(&mut self, txn: &Transaction) -> Result<Attempt> {
        txn.act_for(&self.waiter);
        let mut log = Vec::new();
        loop {
            let facts =
                txn.facts(txn.sweep()?.live, self.waiter.needs.iter().map(|need| need.class.clone()))?;
            if let Some(outcome) = self.decide(txn, &facts, &mut log)? {
                let mut other_chores = facts.chores.clone();
                other_chores.retain(|chore| chore.can_start(&facts.chores));
                if let Outcome::DoChore(taken) = &outcome {
                    other_chores.retain(|chore| chore.device != taken.device);
                }
                return Ok(Attempt { outcome, other_chores, log });
            }
        }
    }

    /// Gives nothing if it has changed the facts, so that the rule must be asked again.
    fn decide(&mut self, txn: &Transaction, facts: &Facts, log: &mut Vec<String>) -> Result<Option<Outcome>> {
        if let Some(holder) = self.request.holder.process().filter(|&holder| txn.is_gone(holder)) {
            let gone =
                Code::Usage.because(format!("process {}, which was to be the holder, is gone", holder.pid));
            return self.refuse(txn, gone.hint("name a process that will outlive the wait")).map(Some);
        }
        self.note_own_claims(txn, facts);

        let gone_workspaces = self.gone_workspaces.clone();
        let not_idle: Vec<_> =
            self.idle_checks.iter().filter(|check| !check.1).map(|check| check.0.clone()).collect();
        let snapshot =
            Snapshot { gone_workspaces: &gone_workspaces, not_idle: &not_idle, ..facts.snapshot() };
        let was_paused =
            std::mem::replace(&mut self.is_paused, snapshot.pause_against(&self.waiter).is_some());
        if was_paused && !self.is_paused {
            return Ok(Some(Outcome::LookAgain));
        }
        let may_wait = !self.time_left(txn.now.awake).is_zero();
        let ask = Ask { waiter: &self.waiter, may_wait, deferring_since: self.deferring_since };
        let decision = txn.read_queue(Some(&self.waiter), |ahead| rule::decide(&snapshot, ahead, &ask))?;
        if tracing::enabled!(tracing::Level::DEBUG) {
            log.push(decision.to_string());
        }
        self.carry_out(txn, facts, &snapshot, decision)
    }

    fn note_own_claims(&mut self, txn: &Transaction, facts: &Facts) {
        self.waiter.caller = self.caller_among(&facts.claims, txn.machine);
        let is_own_and_wanted =
            |claim: &Claim| facts.classes.contains(&claim.class) && self.waiter.caller.owns(claim);
        self.waiter.holds = facts.claims.iter().any(is_own_and_wanted);
    }

    fn carry_out(
        &mut self,
        txn: &Transaction,
        facts: &Facts,
        snapshot: &Snapshot,
        decision: Decision,
    ) -> Result<Option<Outcome>> {
        let outcome = match decision {
            Decision::Grant(offer) => Outcome::Granted(grant(txn, snapshot, self, &offer)?),
            Decision::Stop(devices) => {
                for device in devices {
                    txn.db.insert_chore(&Chore::owed(ChoreKind::Stop, &device.class, &device.id))?;
                }
                return Ok(None);
            }
            Decision::DoChore(chore) => {
                self.stay(txn, Waiter::HEARTBEAT)?;
                Outcome::DoChore(txn.take_chore(chore)?)
            }
            Decision::Make { need, name } => {
                let Need { class, supply, .. } = &self.waiter.needs[need];
                let Some(model) = supply.model().cloned() else { return Ok(Some(Outcome::LookAgain)) };
                let creator =
                    Creator::OnDemand(Made { workspace: self.waiter.workspace.clone(), ..Made::default() });
                let chore = txn.begin_chore(Chore::making(class, &name, model, creator))?;
                self.stay(txn, Waiter::HEARTBEAT)?;
                Outcome::Make { need, chore }
            }
            Decision::Delete { need, device } => {
                self.stay(txn, Waiter::HEARTBEAT)?;
                let chore = txn.begin_chore(Chore::owed(ChoreKind::Delete, &device.class, &device.id))?;
                Outcome::Delete { need, chore }
            }
            Decision::CannotMake { need } => {
                self.do_without_making(
                    need,
                    refusal::at_max_devices(snapshot, &self.waiter.needs[need].class),
                );
                return Ok(None);
            }
            // Nobody waits for a spare, since the next request may well be able to make a device.
            Decision::Busy(obstacles) | Decision::Wait(obstacles)
                if obstacles.shortage == Shortage::Devices && self.has_given_up_making() =>
            {
                self.refuse_for_good(txn, snapshot, &Never::TooLittle(Shortage::Devices))?
            }
            Decision::EndIdle(claim) if !self.idle_checks.contains(&(claim.id.clone(), true)) => {
                Outcome::CheckIdle(Box::new(claim.clone()))
            }
            Decision::EndIdle(claim) => {
                let idle = brief(txn.now.awake.since(claim.idle_from().unwrap_or(txn.now.awake)));
                let note = format!("\"{}\" needed it after {idle} of idleness", self.waiter.origin().name());
                return txn.end(claim.clone(), EndReason::Idle, Some(note)).map(|_| None);
            }
            Decision::EndOverheld(claim) => {
                let limit = brief(snapshot.config.max_hold.unwrap_or_default());
                let note = format!(
                    "held past max_hold_seconds ({limit}) while \"{}\" waited",
                    self.waiter.origin().name()
                );
                return txn.end(claim.clone(), EndReason::Revoked, Some(note)).map(|_| None);
            }
            Decision::EndForTake(claim) => {
                let note = format!("\"{}\" took it with `simbroker take`", self.waiter.origin().name());
                self.waiter.in_the_way.push(claim.into());
                return txn.end(claim.clone(), EndReason::Revoked, Some(note)).map(|_| None);
            }
            Decision::Busy(obstacles) => self.refuse(txn, refusal::busy(snapshot, &obstacles, self))?,
            Decision::Never(never) => self.refuse_for_good(txn, snapshot, &never)?,
            Decision::Defer { .. } | Decision::AwaitChores(_) | Decision::Wait(_) if self.pipe.is_none() => {
                Outcome::MakePipe
            }
            Decision::Defer { until } => {
                self.deferring_since.get_or_insert(txn.now.awake);
                self.stay(txn, Waiter::HEARTBEAT)?;
                let limit = until.min(txn.now.awake + self.time_left(txn.now.awake));
                Outcome::Sleep(WaitPlan::until(limit))
            }
            Decision::AwaitChores(chores) => {
                self.stay(txn, Waiter::HEARTBEAT)?;
                Outcome::Sleep(WaitPlan::for_chores(snapshot, &chores))
            }
            Decision::Wait(obstacles) => self.wait(txn, facts, snapshot, &obstacles)?,
        };
        Ok(Some(outcome))
    }

    fn wait(
        &mut self,
        txn: &Transaction,
        facts: &Facts,
        snapshot: &Snapshot,
        obstacles: &Obstacles,
    ) -> Result<Outcome> {
        let now = txn.now.awake;
        self.deferring_since = None;
        // The holders that it is waiting for are in the deadlock too, and must be told.
        if let (Some(deadlock), None) = (&obstacles.deadlock, self.deadlocked_since) {
            for other in &facts.waiting_holders {
                if deadlock.theirs.iter().any(|claim| other.caller.owns(claim)) {
                    txn.wake(other.clone());
                }
            }
        }
        self.deadlocked_since = obstacles.deadlock.as_ref().and(self.deadlocked_since.or(Some(now)));
        let gives_up_at = self
            .deadlocked_since
            .filter(|_| self.request.gives_up_on_deadlock)
            .map(|since| since + DEADLOCK_LIMIT);
        if let Some(deadlock) = &obstacles.deadlock
            && gives_up_at.is_some_and(|limit| limit <= now)
        {
            return self.refuse(txn, refusal::deadlocked(deadlock, self));
        }

        for obstacle in obstacles.claims.iter().copied().map(Obstacle::from) {
            if self.waiter.in_the_way.len() < MAX_OBSTACLES && !self.waiter.in_the_way.contains(&obstacle) {
                self.waiter.in_the_way.push(obstacle);
            }
        }
        if !self.waiter.announced {
            self.announce(txn, facts, obstacles)?;
        }
        self.stay(txn, self.heartbeat())?;
        let mut plan = WaitPlan::in_queue(txn, facts, snapshot, obstacles, self)?;
        if let Some(limit) = gives_up_at {
            plan.retry_by(limit);
        }
        Ok(Outcome::Sleep(plan))
    }

    /// Records in the history that the request has queued.
    fn announce(&mut self, txn: &Transaction, facts: &Facts, obstacles: &Obstacles) -> Result<()> {
        self.waiter.announced = true;
        let mut detail = request_detail(&self.waiter);
        detail["why"] = json!(obstacles.shortage.to_string());
        detail["position"] = json!(self.position);
        detail["in_the_way"] = json!(self.waiter.in_the_way);
        detail["kept_by"] = json!(obstacles.keepers.iter().map(|keeper| &keeper.label).collect::<Vec<_>>());
        txn.record(&EventKind::Queued.of_need(self.waiter.needs.first(), detail))?;
        // The first waiter watches only the holders of the classes that somebody is waiting for.
        if self.waiter.needs.iter().any(|need| !facts.awaited_classes.contains(&need.class)) {
            txn.wake_first()?;
        }
        Ok(())
    }

    fn refuse_for_good(&mut self, txn: &Transaction, snapshot: &Snapshot, never: &Never) -> Result<Outcome> {
        if let Some(failure) = self.all_failures() {
            self.leave(txn, LeaveReason::Failed)?;
            return Ok(Outcome::Refused(failure));
        }
        // The files on disk can't show everything, such as a runtime that has been added.
        let lacks_devices = matches!(never, Never::TooLittle(Shortage::Devices));
        if lacks_devices && !self.has_asked_tools_again {
            return Ok(Outcome::AskTools);
        }
        let has_no_model = |need: &Need| {
            need.supply == Supply::NoModel && rule::withheld_for_good(snapshot, &self.waiter, need).is_empty()
        };
        let is_for_making =
            lacks_devices && (self.has_given_up_making() || self.waiter.needs.iter().any(has_no_model));
        let refusal = self.cannot_make.clone().filter(|_| is_for_making);
        self.refuse(txn, refusal.unwrap_or_else(|| refusal::never(snapshot, never, &self.waiter)))
    }

    fn has_given_up_making(&self) -> bool {
        self.waiter.needs.iter().any(|need| matches!(need.supply, Supply::Spare(_)))
    }

    pub fn refuse(&mut self, txn: &Transaction, refusal: Error) -> Result<Outcome> {
        self.leave(
            txn,
            if refusal.code == Code::Busy { LeaveReason::TimedOut } else { LeaveReason::Refused },
        )?;
        if !self.waiter.announced {
            let mut detail = request_detail(&self.waiter);
            detail["code"] = json!(refusal.code);
            detail["message"] = json!(refusal.message);
            txn.record(&EventKind::Refused.of_need(self.waiter.needs.first(), detail))?;
        }
        Ok(Outcome::Refused(refusal))
    }
}
