//! One try at a grant: load a snapshot, ask the rule, and write what it says.

use std::time::Duration;

use serde_json::json;

use super::grant::{Granted, grant, lend};
use super::observe::SecondOpinion;
use super::wait::WaitPlan;
use super::{Applicant, Standing, refusal};
use crate::broker::sweep::Doubtful;
use crate::broker::transaction::{Facts, LeaveReason, Swept, Transaction, request_detail};
use crate::error::{Code, Error, Result};
use crate::model::{
    Chore, ChoreKind, Claim, Creator, Device, DeviceId, EndReason, EventKind, Made, Need, Obstacle, Supply,
    Waiter, brief,
};
use crate::rule;
use crate::rule::{Activity, Ask, Decision, Manner, Never, Obstacles, Shortage, Snapshot};

/// The history keeps this many of the claims that were in a waiter's way.
const MAX_OBSTACLES: usize = 16;
/// How long a `run` that was given no `--wait` stays in a wait that can't end.
const DEADLOCK_LIMIT: Duration = Duration::from_secs(10);

pub struct Attempted {
    pub standing: Standing,
    pub action: NextAction,
    /// The owed chores that are not in this request's way.
    pub other_chores: Vec<Chore>,
    /// The rule's decisions, for the log. They can't be written while the lock is held.
    pub log: Vec<String>,
}

/// What the request does next, with no lock. The chores here are this process's by now.
pub enum NextAction {
    Prepare(Granted),
    Show(Option<Box<Device>>),
    Refuse(Error),
    Sleep(WaitPlan),
    DoChore(Chore),
    /// Make a device for one of the needs.
    Make {
        need: usize,
        chore: Chore,
    },
    /// Delete a device to make room for that.
    Delete {
        need: usize,
        chore: Chore,
    },
    /// Look whether this claim's device is really unused.
    CheckUse(Box<Doubtful>),
    /// Have the device tools asked for a new listing.
    AskTools,
    /// The wake pipe must be there before the request is in the queue, or a release could miss it.
    MakePipe,
    /// A pause has ended, or the config has changed, so what was observed won't do.
    LookAgain,
}

struct Attempt<'a> {
    txn: &'a Transaction<'a>,
    applicant: &'a Applicant,
    swept: &'a Swept,
    next: Standing,
    log: Vec<String>,
    /// The device of an implicit claim that it has just ended, in order to have it.
    succeeds_to: Option<DeviceId>,
    /// The ports that it was offered, and on which something is listening.
    listened_on: Vec<DeviceId>,
}

/// With a `refusal` from its observation, the request only leaves the queue.
pub fn attempt(
    txn: &Transaction,
    applicant: &Applicant,
    mut swept: Swept,
    refusal: Option<Error>,
) -> Result<Attempted> {
    let live = std::mem::take(&mut swept.live);
    let mut attempt = Attempt {
        txn,
        applicant,
        swept: &swept,
        next: applicant.standing.clone(),
        log: Vec::new(),
        succeeds_to: None,
        listened_on: Vec::new(),
    };
    let (action, other_chores) = match refusal {
        Some(refusal) => (attempt.refuse(refusal)?, Vec::new()),
        None => attempt.decide_until_settled(live)?,
    };
    Ok(Attempted { standing: attempt.next, action, other_chores, log: attempt.log })
}

impl Attempt<'_> {
    /// Some decisions only change the facts, as by ending an idle claim. The rule is then asked again in the same
    /// transaction, so that no newcomer gets what was freed.
    fn decide_until_settled(&mut self, mut live: Vec<Claim>) -> Result<(NextAction, Vec<Chore>)> {
        let txn = self.txn;
        txn.act_for(&self.next.waiter);
        loop {
            let facts = txn.facts(live, &self.next.waiter.needs)?;
            if let Some(action) = self.decide(&facts)? {
                let is_taken =
                    |chore: &Chore| matches!(&action, NextAction::DoChore(it) if it.device == chore.device);
                let others =
                    facts.chores.iter().filter(|chore| chore.can_start(&facts.chores) && !is_taken(chore));
                let others = others.cloned().collect();
                return Ok((action, others));
            }
            live = txn.live_claims()?;
        }
    }

    fn decide(&mut self, facts: &Facts) -> Result<Option<NextAction>> {
        let Self { txn, applicant, .. } = *self;
        if let Some(holder) = applicant.request.holder.process().filter(|&holder| txn.is_gone(holder)) {
            let gone =
                Code::Usage.because(format!("process {}, which was to be the holder, is gone", holder.pid));
            return self.refuse(gone.hint("name a process that will outlive the wait")).map(Some);
        }
        let waiter = &mut self.next.waiter;
        waiter.caller = applicant.caller_among(&facts.claims, txn.machine);
        let is_own_and_wanted =
            |claim: &Claim| facts.classes.contains(&claim.class) && waiter.caller.owns(claim);
        waiter.holds = waiter.borrows().is_none() && facts.claims.iter().any(is_own_and_wanted);

        let (gone_workspaces, out_of_sight) = (&applicant.seen.gone_workspaces, &self.swept.out_of_sight);
        let (listened_on, test_clones) = (&self.listened_on.clone(), applicant.seen.test_clones);
        let snapshot =
            Snapshot { gone_workspaces, out_of_sight, listened_on, test_clones, ..facts.snapshot() };
        // This reads the whole queue, and matters only where there is a choice of which device to stop.
        let has_choice =
            snapshot.devices.iter().filter(|it| snapshot.activity(it) == Activity::Idle).count() > 1;
        let awaited_workspaces = &if has_choice { txn.db.awaited_workspaces()? } else { Vec::new() };
        let snapshot = Snapshot { awaited_workspaces, ..snapshot };
        txn.note_upkeep(&snapshot);
        let is_paused = snapshot.pause_against(waiter).is_some();
        if std::mem::replace(&mut self.next.is_paused, is_paused) && !is_paused {
            return Ok(Some(NextAction::LookAgain));
        }
        let may_wait = !applicant.time_left(txn.now.awake).is_zero();
        let manner = match &self.succeeds_to {
            Some(device) => Manner::Succeeding(device),
            None if applicant.is_preview => Manner::Preview,
            None if applicant.request.is_implicit => Manner::Implicit,
            None => Manner::Explicit,
        };
        let ask =
            Ask { waiter: &self.next.waiter, may_wait, deferring_since: self.next.deferring_since, manner };
        let decision = txn.read_queue(Some(ask.waiter), |ahead| rule::decide(&snapshot, ahead, &ask))?;
        if tracing::enabled!(tracing::Level::DEBUG) {
            self.log.push(decision.to_string());
        }
        self.apply(decision, facts, &snapshot)
    }

    /// Gives no action if it has changed the facts.
    fn apply(
        &mut self,
        decision: Decision,
        facts: &Facts,
        snapshot: &Snapshot,
    ) -> Result<Option<NextAction>> {
        let Self { txn, applicant, .. } = *self;
        let (now, name) = (txn.now.awake, || applicant.waiter().origin().name());
        let end =
            |claim: &Claim, reason, note: String| txn.end(claim.clone(), reason, Some(note)).map(|_| None);
        let action = match decision {
            Decision::Grant(offer) => {
                // Only the ports that are offered are tried, since a range can have thousands.
                let has_new_listener = |device: &&&Device| {
                    !self.listened_on.contains(&device.id)
                        && device.port_number().is_some_and(|port| txn.machine.has_listener(port))
                };
                if let Some(port) = offer.devices.iter().find(has_new_listener) {
                    self.listened_on.push(port.id.clone());
                    return Ok(None);
                }
                NextAction::Prepare(grant(txn, snapshot, applicant, &mut self.next, &offer)?)
            }
            Decision::Lend(claim) => NextAction::Prepare(lend(txn, &mut self.next, claim)?),
            Decision::Stop(devices) => {
                for device in devices {
                    txn.db.insert_chore(&Chore::owed(ChoreKind::Stop, &device.class, &device.id))?;
                }
                return Ok(None);
            }
            Decision::DoChore(chore) => self.busy_with(NextAction::DoChore(txn.take_chore(chore)?))?,
            Decision::Make { need, name } => {
                let Need { class, supply, .. } = &self.next.waiter.needs[need];
                let Some(model) = supply.model().cloned() else { return Ok(Some(NextAction::LookAgain)) };
                let made = Made { workspace: self.next.waiter.workspace.clone(), ..Made::default() };
                let chore = txn.begin_chore(Chore::making(class, &name, model, Creator::OnDemand(made)))?;
                self.busy_with(NextAction::Make { need, chore })?
            }
            Decision::Delete { need, device } => {
                let chore = txn.begin_chore(Chore::owed(ChoreKind::Delete, &device.class, &device.id))?;
                self.busy_with(NextAction::Delete { need, chore })?
            }
            Decision::CannotMake { need } => {
                let why = refusal::at_max_devices(snapshot, &self.next.waiter.needs[need].class);
                self.next.do_without_making(need, why);
                return Ok(None);
            }
            Decision::Show(device) => {
                self.next.step_out(txn)?;
                NextAction::Show(device.cloned().map(Box::new))
            }
            Decision::EndIdle(claim) | Decision::EndImplicit { claim, .. }
                if !self.swept.seen.contains(&claim.id) =>
            {
                NextAction::CheckUse(Box::new(Doubtful::load(claim, txn.db)?))
            }
            Decision::EndIdle(claim) => {
                let idle = brief(now.since(claim.idle_from().unwrap_or(now)));
                return end(
                    claim,
                    EndReason::Idle,
                    format!("\"{}\" needed it after {idle} of idleness", name()),
                );
            }
            Decision::EndImplicit { claim, succeeds } => {
                self.succeeds_to = succeeds.then(|| claim.device.clone());
                return end(claim, EndReason::Released, "its conversation asked for a device".to_owned());
            }
            Decision::EndOverheld(claim) => {
                let excess = match (
                    snapshot.config.max_hold.filter(|&most| claim.age(&txn.now) > most),
                    claim.keeper(),
                ) {
                    (None, Some(keeper)) => {
                        format!("only {keeper} had kept it for {}", brief(rule::DRIVER_LIMIT))
                    }
                    (most, _) => format!("held past max_hold_seconds ({})", brief(most.unwrap_or_default())),
                };
                let note = format!("{excess} while \"{}\" waited", name());
                return end(claim, EndReason::Revoked, note);
            }
            Decision::EndForTake(claim) => {
                self.next.waiter.in_the_way.push(claim.into());
                return end(
                    claim,
                    EndReason::Revoked,
                    format!("\"{}\" took it with `simbroker take`", name()),
                );
            }
            // Nobody waits for a spare, since the next request may well be able to make a device.
            Decision::Busy(obstacles) | Decision::Wait(obstacles)
                if obstacles.shortage == Shortage::Devices && self.next.has_given_up_making() =>
            {
                self.refuse_for_good(snapshot, &Never::TooLittle(Shortage::Devices))?
            }
            Decision::Busy(obstacles) => self.refuse(refusal::busy(snapshot, &obstacles, applicant))?,
            Decision::Never(never) => self.refuse_for_good(snapshot, &never)?,
            Decision::Defer { .. } | Decision::AwaitChores(_) | Decision::Wait(_)
                if applicant.pipe.is_none() =>
            {
                NextAction::MakePipe
            }
            Decision::Defer { until } => {
                self.next.deferring_since.get_or_insert(now);
                self.busy_with(NextAction::Sleep(WaitPlan::until(until.min(now + applicant.time_left(now)))))?
            }
            Decision::AwaitChores(chores) => {
                self.busy_with(NextAction::Sleep(WaitPlan::for_chores(snapshot, &chores)))?
            }
            Decision::Wait(obstacles) => self.wait(facts, snapshot, &obstacles)?,
        };
        Ok(Some(action))
    }

    /// The request is in the queue meanwhile, which reserves what it has been offered.
    fn busy_with(&mut self, action: NextAction) -> Result<NextAction> {
        self.next.stay(self.txn, Waiter::HEARTBEAT).map(|()| action)
    }

    fn wait(&mut self, facts: &Facts, snapshot: &Snapshot, obstacles: &Obstacles) -> Result<NextAction> {
        let Self { txn, applicant, .. } = *self;
        let now = txn.now.awake;
        self.next.deferring_since = None;
        // The holders that it is waiting for are in the deadlock too, and must be told.
        if let (Some(deadlock), None) = (&obstacles.deadlock, self.next.deadlocked_since) {
            for other in &facts.waiting_holders {
                if deadlock.theirs.iter().any(|claim| other.caller.owns(claim)) {
                    txn.wake(other.clone());
                }
            }
        }
        self.next.deadlocked_since =
            obstacles.deadlock.as_ref().and(self.next.deadlocked_since.or(Some(now)));
        let deadlocked_since = self.next.deadlocked_since.filter(|_| applicant.request.gives_up_on_deadlock);
        let gives_up_at = deadlocked_since.map(|since| since + DEADLOCK_LIMIT);
        if let Some(deadlock) =
            obstacles.deadlock.as_ref().filter(|_| gives_up_at.is_some_and(|at| at <= now))
        {
            return self.refuse(refusal::deadlocked(deadlock, applicant));
        }

        let in_the_way = &mut self.next.waiter.in_the_way;
        for obstacle in obstacles.claims.iter().copied().map(Obstacle::from) {
            if in_the_way.len() < MAX_OBSTACLES && !in_the_way.contains(&obstacle) {
                in_the_way.push(obstacle);
            }
        }
        if !self.next.waiter.announced && self.is_in_history() {
            self.announce(facts, obstacles)?;
        }
        self.next.stay(txn, applicant.heartbeat())?;
        let mut plan = WaitPlan::in_queue(txn, facts, snapshot, obstacles, applicant, &self.next)?;
        gives_up_at.into_iter().for_each(|time| plan.retry_by(time));
        Ok(NextAction::Sleep(plan))
    }

    /// The history is about the demand for devices, to which a borrower adds nothing.
    fn is_in_history(&self) -> bool {
        self.applicant.request.borrows.is_none()
    }

    /// Records in the history that the request has queued.
    fn announce(&mut self, facts: &Facts, obstacles: &Obstacles) -> Result<()> {
        let waiter = &mut self.next.waiter;
        waiter.announced = true;
        let mut detail = request_detail(waiter);
        detail["why"] = json!(obstacles.shortage.to_string());
        detail["position"] = json!(self.applicant.seen.position());
        detail["in_the_way"] = json!(waiter.in_the_way);
        detail["kept_by"] =
            json!(obstacles.reservers.iter().map(|reserver| &reserver.label).collect::<Vec<_>>());
        self.txn.record(&EventKind::Queued.of_need(waiter.needs.first(), detail))?;
        // The first waiter watches only the holders of the classes that somebody is waiting for.
        if waiter.needs.iter().any(|need| !facts.awaited_classes.contains(&need.class)) {
            self.txn.wake_first()?;
        }
        Ok(())
    }

    fn refuse_for_good(&mut self, snapshot: &Snapshot, never: &Never) -> Result<NextAction> {
        if let Some(failure) = self.next.all_failures() {
            self.next.leave(self.txn, LeaveReason::Failed)?;
            return Ok(NextAction::Refuse(failure));
        }
        let waiter = &self.next.waiter;
        let lacks_devices = matches!(never, Never::TooLittle(Shortage::Devices));
        if lacks_devices && self.applicant.seen.second_opinion == SecondOpinion::NotSought {
            return Ok(NextAction::AskTools);
        }
        let has_no_model = |need: &Need| {
            need.supply == Supply::NoModel && rule::withheld_for_good(snapshot, waiter, need).is_empty()
        };
        let is_for_making =
            lacks_devices && (self.next.has_given_up_making() || waiter.needs.iter().any(has_no_model));
        let refusal = match (never, &self.next.cannot_make) {
            (Never::ClaimEnded(id), _) => self.txn.live_claim(id)?.err(),
            (_, cannot_make) => cannot_make.clone().filter(|_| is_for_making),
        };
        self.refuse(refusal.unwrap_or_else(|| refusal::never(snapshot, never, waiter)))
    }

    fn refuse(&mut self, refusal: Error) -> Result<NextAction> {
        let why = if refusal.code == Code::Busy { LeaveReason::TimedOut } else { LeaveReason::Refused };
        self.next.leave(self.txn, why)?;
        let waiter = &self.next.waiter;
        if !waiter.announced && self.is_in_history() {
            let mut detail = request_detail(waiter);
            detail["code"] = json!(refusal.code);
            detail["message"] = json!(refusal.message);
            self.txn.record(&EventKind::Refused.of_need(waiter.needs.first(), detail))?;
        }
        Ok(NextAction::Refuse(refusal))
    }
}
