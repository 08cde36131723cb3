//! `claim`: wait for devices, make them ready, and hand them over as a [`Lease`].
//!
//! A request goes round one loop. Each step *observes* with no lock, makes one `attempt` in a transaction, and
//! then *acts* with no lock on what the attempt says: it does a chore, makes a device, sleeps, or prepares the
//! devices that it was granted.

mod attempt;
mod choice;
mod grant;
mod lease;
mod observe;
mod prepare;
mod refusal;
mod wait;

use std::cell::OnceCell;
use std::time::Duration;

use self::attempt::{Attempted, NextAction, attempt};
pub use self::choice::{Choice, how_to_get_a_model};
use self::grant::Granted;
pub use self::lease::Lease;
use self::observe::Observation;
pub use self::refusal::check_classes;
use self::wait::WaitPlan;
use super::base::Broker;
use super::sweep::Sightings;
use super::transaction::{LeaveReason, Transaction};
use crate::error::{Code, Error, Fault, Result};
use crate::host::{Machine, WakePipe};
use crate::model::{
    Awake, Caller, Chore, Claim, Device, Holder, Label, Process, Request, Supply, Wait, Waiter,
};
use crate::workspace;

/// A chore that is still owed after a `gc` most likely can't be done from here, so another is seldom started.
const GC_INTERVAL: Duration = Duration::from_secs(30);

/// Where one step has left a request.
pub enum Step {
    Again,
    Sleep(WaitPlan),
    Done(Lease),
    /// The answer to a preview.
    Shown(Option<Box<Device>>),
}

impl Broker {
    pub fn claim(&self, request: &Request) -> Result<Lease> {
        match self.step_until_done(request, false)? {
            Step::Done(lease) => Ok(lease),
            _ => Err(Code::Internal.because("a request has ended with no claim")),
        }
    }

    /// The device that the request would get, which is made if need be. It claims nothing, and waits for no slot.
    pub fn preview(&self, request: &Request) -> Result<Option<Device>> {
        match self.step_until_done(&Request { wait: Wait::NO, ..request.clone() }, true)? {
            Step::Shown(device) => Ok(device.map(|device| *device)),
            _ => Ok(None),
        }
    }

    fn step_until_done(&self, request: &Request, is_preview: bool) -> Result<Step> {
        let mut wait = request.wait;
        let request = self.within(&mut wait, || self.complete(request))?;
        let mut applicant = Applicant::arrive(Request { wait, ..request }, &*self.machine);
        applicant.is_preview = is_preview;
        let until_done = |applicant: &mut Applicant| loop {
            match self.step(applicant)? {
                Step::Again => {}
                Step::Sleep(plan) => self.sleep(applicant, plan)?,
                last => return Ok(last),
            }
        };
        self.within(&mut wait, || {
            until_done(&mut applicant).map_err(|it| self.stay_through(it, &mut applicant))
        })
        .inspect_err(|error| self.leave_queue(&mut applicant, error))
    }

    pub(in crate::broker) fn step(&self, applicant: &mut Applicant) -> Result<Step> {
        if let Some(granted) = applicant.granted.take() {
            return self.make_ready(granted, applicant);
        }
        self.check_interrupt()?;
        let refusal = self.observe(applicant)?;
        let mut seen = std::mem::take(&mut applicant.sightings);
        let Attempted { standing, action, other_chores, log } = self.sweep_some_and(
            &mut seen,
            |_, _| true,
            |txn, swept| attempt(txn, applicant, swept, refusal),
        )?;
        applicant.standing = standing;

        let waiter = &applicant.standing.waiter;
        log.iter().for_each(|decision| {
            tracing::debug!("request {} of \"{}\": {decision}", waiter.id, waiter.label)
        });
        applicant.standing.failures.iter().for_each(|failure| self.warn(&failure.message));
        self.leave_to_gc_once(other_chores, applicant);
        match action {
            NextAction::Refuse(refusal) => return Err(refusal),
            NextAction::Sleep(plan) => return Ok(Step::Sleep(plan)),
            NextAction::Show(device) => return Ok(Step::Shown(device)),
            NextAction::Prepare(granted) => applicant.granted = Some(granted),
            NextAction::DoChore(chore) => drop(self.perform(chore, &self.keeping_place(applicant))?),
            NextAction::Make { need, chore } => self.make_for(applicant, need, chore)?,
            NextAction::Delete { need, chore } => self.delete_for(applicant, need, chore)?,
            NextAction::CheckUse(claim) => {
                seen.look(&[*claim], &*self.machine, &self.home);
                applicant.sightings = seen;
            }
            NextAction::AskTools => self.distrust_listings(applicant)?,
            NextAction::MakePipe => self.get_ready_to_queue(applicant)?,
            NextAction::LookAgain => {}
        }
        Ok(Step::Again)
    }

    /// Starts a `gc` for the owed chores that are not in this request's way, unless it has just done so.
    fn leave_to_gc_once(&self, chores: Vec<Chore>, applicant: &mut Applicant) {
        if chores.is_empty() {
            return;
        }
        let now = self.machine.now().awake;
        applicant.left_to_gc.retain(|(left, _)| now.is_within(GC_INTERVAL, *left));
        // Each try at a chore changes its token, and wakes the waiters, so the token can't tell.
        let is_new = |chore: &Chore| {
            let is_same = |old: &Chore| {
                (&old.device, old.kind, &old.claim) == (&chore.device, chore.kind, &chore.claim)
            };
            !applicant.left_to_gc.iter().any(|(_, old)| is_same(old))
        };
        if chores.iter().any(is_new) {
            applicant.left_to_gc.extend(chores.into_iter().map(|chore| (now, chore)));
            self.leave_chores_to_gc();
        }
    }

    /// A request in the queue waits for a mistake in the config to be put right, and keeps its place. A
    /// new command fails at once, since whoever started it is the likeliest to have made the mistake.
    fn stay_through(&self, error: Error, applicant: &mut Applicant) -> Error {
        if error.code != Code::Config || !applicant.standing.is_queued {
            return error;
        }
        if !self.machine.now().awake.is_within(Waiter::HEARTBEAT, applicant.standing.waiter.last_heartbeat) {
            // If this fails too, the next attempt will say why.
            let _ = self.write_heartbeat(applicant);
        }
        error.fault(Fault::ConfigBeingEdited)
    }

    /// A row that can't be removed misses its heartbeats, and so holds nobody up.
    fn leave_queue(&self, applicant: &mut Applicant, error: &Error) {
        self.deadline.clear();
        if applicant.standing.is_queued && error.code != Code::Storage {
            let why =
                if error.code == Code::Interrupted { LeaveReason::Interrupted } else { LeaveReason::Failed };
            let _ = self.update(applicant, |txn, standing| standing.leave(txn, why));
        }
    }
}

pub struct Applicant {
    pub request: Request,
    pub is_preview: bool,
    pub branch: Option<Label>,
    pub standing: Standing,
    pub seen: Observation,
    /// What the last step saw of the use of claims that seemed idle. It is good for one attempt.
    pub sightings: Sightings,
    /// It is made when the request may have to sleep.
    pub pipe: Option<WakePipe>,
    /// The claims that the next step makes ready.
    pub granted: Option<Granted>,
    /// The chores for which it has started a `gc`, and when.
    pub left_to_gc: Vec<(Awake, Chore)>,
    /// This process and its ancestors. They are looked up only when some claim could be theirs.
    ancestry: OnceCell<Vec<Process>>,
}

/// All that a transaction can change about a request. It changes a copy, which counts only once it is committed.
#[derive(Clone)]
pub struct Standing {
    pub waiter: Waiter,
    /// Whether it has a row in the queue.
    pub is_queued: bool,
    /// Whether a pause was last seen to hold it back. It does not look at the devices meanwhile.
    pub is_paused: bool,
    pub deferring_since: Option<Awake>,
    pub deadlocked_since: Option<Awake>,
    /// Why each device that it has tried would not boot or erase.
    pub failures: Vec<Error>,
    /// Why one of its needs can't have a new device.
    pub cannot_make: Option<Error>,
    pub makings: usize,
    pub failed_makings: usize,
}

impl Applicant {
    pub fn arrive(request: Request, machine: &dyn Machine) -> Self {
        let workspace = request.workspace.as_ref().map(workspace::identify);
        let standing = Standing {
            waiter: Waiter::arrive(&request, workspace, machine.me(), &machine.now()),
            is_queued: false,
            is_paused: false,
            deferring_since: None,
            deadlocked_since: None,
            failures: Vec::new(),
            cannot_make: None,
            makings: 0,
            failed_makings: 0,
        };
        Self {
            branch: request.workspace.as_ref().and_then(workspace::branch_of),
            request,
            is_preview: false,
            standing,
            seen: Observation::default(),
            sightings: Sightings::default(),
            pipe: None,
            granted: None,
            left_to_gc: Vec::new(),
            ancestry: OnceCell::new(),
        }
    }

    pub fn waiter(&self) -> &Waiter {
        &self.standing.waiter
    }

    /// How much longer it is willing to wait.
    pub fn time_left(&self, now: Awake) -> Duration {
        (self.waiter().arrived + self.request.wait.0).since(now)
    }

    /// The time between its heartbeats. It grows along the queue, so that thousands of waiters together
    /// write hardly more often than a few hundred.
    pub fn heartbeat(&self) -> Duration {
        Waiter::HEARTBEAT * (1 + self.seen.position() as u32 / 100)
    }

    /// Who is asking, with those holders of `claims` that are its own.
    pub fn caller_among(&self, claims: &[Claim], machine: &dyn Machine) -> Caller {
        let is_ancestor =
            |process| self.ancestry.get_or_init(|| machine.ancestry(machine.me())).contains(&process);
        let mut own_holders = Vec::from_iter(self.request.holder.process());
        for claim in claims {
            let commands = claim.runs().filter_map(|run| Some(run.job()?.command));
            for process in claim.holder.process().into_iter().chain(commands) {
                if !own_holders.contains(&process) && is_ancestor(process) {
                    own_holders.push(process);
                }
            }
            // An agent's MCP server is no ancestor of its shells, but both descend from the agent.
            if let (Some(agent), Holder::Server(holder) | Holder::Process(holder)) =
                (self.request.agent_pid, claim.holder)
                && !own_holders.contains(&holder)
                && holder.space == self.waiter().process.space
                && machine.ancestry(holder).iter().any(|process| process.pid == agent)
            {
                own_holders.push(holder);
            }
        }
        Caller { own_holders, ..self.waiter().caller.clone() }
    }
}

impl Standing {
    /// Takes or keeps its place in the queue, and promises a heartbeat within `interval`.
    pub fn stay(&mut self, txn: &Transaction, interval: Duration) -> Result<()> {
        self.is_queued = true;
        self.waiter.note_heartbeat(txn.now.awake, interval);
        txn.db.save_waiter(&self.waiter)
    }

    /// Leaves the queue with what it came for.
    pub fn step_out(&mut self, txn: &Transaction) -> Result<()> {
        if std::mem::take(&mut self.is_queued) { txn.dequeue(&self.waiter).map(drop) } else { Ok(()) }
    }

    pub fn leave(&mut self, txn: &Transaction, why: LeaveReason) -> Result<()> {
        if std::mem::take(&mut self.is_queued) { txn.give_up(&self.waiter, why) } else { Ok(()) }
    }

    /// The error for a request that has nothing left to try, with what each device said.
    pub fn all_failures(&mut self) -> Option<Error> {
        let messages: Vec<_> = self.failures.iter().map(|failure| failure.message.as_str()).collect();
        let message = messages.join("; and ");
        std::mem::take(&mut self.failures).pop().map(|last| Error { message, ..last })
    }

    /// From now on the need takes a spare simulator, and fails with `why` if there is none.
    pub fn do_without_making(&mut self, need: usize, why: Error) {
        let supply = &mut self.waiter.needs[need].supply;
        *supply = Supply::Spare(supply.model().cloned());
        self.cannot_make = Some(why);
    }

    pub fn has_given_up_making(&self) -> bool {
        self.waiter.needs.iter().any(|need| matches!(need.supply, Supply::Spare(_)))
    }
}

impl Broker {
    /// Changes the request's standing in one transaction, and not at all if that fails.
    pub(in crate::broker) fn update<T>(
        &self,
        applicant: &mut Applicant,
        change: impl FnOnce(&Transaction, &mut Standing) -> Result<T>,
    ) -> Result<T> {
        let mut standing = applicant.standing.clone();
        let value = self.transact(|txn| change(txn, &mut standing))?;
        applicant.standing = standing;
        Ok(value)
    }
}
