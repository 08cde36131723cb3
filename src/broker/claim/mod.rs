//! `claim`: wait for devices, make them ready, and hand them over as a [`Lease`].
//!
//! A request goes round one loop. Each step *observes* with no lock, makes one `attempt` in a transaction, and
//! then *acts* with no lock on what the attempt says: it does a chore, makes a device, sleeps, or prepares the
//! devices that it was granted.

mod applicant;
mod attempt;
mod choice;
mod grant;
mod lease;
mod observe;
mod prepare;
mod refusal;
mod supply;
mod wait;

use std::time::Duration;

pub use self::applicant::Applicant;
use self::attempt::{Action, Attempted, attempt};
pub use self::choice::Choice;
pub use self::lease::Lease;
pub use self::refusal::unknown_class;
pub use self::supply::how_to_get_a_model;
use self::wait::WaitPlan;
use super::base::Broker;
use super::transaction::LeaveReason;
use crate::error::{Code, Error, Fault, Result};
use crate::model::{Chore, Request, Waiter};

/// A chore that is still owed after a `gc` most likely can't be done from here, so another is seldom started.
const GC_INTERVAL: Duration = Duration::from_secs(30);

/// Where one step has left a request.
pub enum Step {
    Again,
    Sleep(WaitPlan),
    Done(Lease),
}

impl Broker {
    pub fn claim(&self, request: &Request) -> Result<Lease> {
        let mut wait = request.wait;
        let request = self.within(&mut wait, || self.complete(request))?;
        let mut applicant = Applicant::arrive(Request { wait, ..request }, &*self.machine);
        let until_done = |applicant: &mut Applicant| loop {
            match self.step(applicant)? {
                Step::Again => {}
                Step::Sleep(plan) => self.sleep(applicant, plan)?,
                Step::Done(lease) => return Ok(lease),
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
        let idle_checks = std::mem::take(&mut applicant.idle_checks);
        let Attempted { standing, action, other_chores, log } =
            self.transact(|txn| attempt(txn, applicant, &idle_checks, refusal))?;
        applicant.standing = standing;

        let waiter = &applicant.standing.waiter;
        log.iter().for_each(|decision| {
            tracing::debug!("request {} of \"{}\": {decision}", waiter.id, waiter.label)
        });
        applicant.standing.failures.iter().for_each(|failure| self.warn(&failure.message));
        self.leave_to_gc_once(other_chores, applicant);
        match action {
            Action::Refuse(refusal) => return Err(refusal),
            Action::Sleep(plan) => return Ok(Step::Sleep(plan)),
            Action::Prepare(granted) => applicant.granted = Some(granted),
            Action::DoChore(chore) => drop(self.perform(chore, &self.keeping_place(applicant))?),
            Action::Make { need, chore } => self.make_for(applicant, need, chore)?,
            Action::Delete { need, chore } => self.delete_for(applicant, need, chore)?,
            Action::CheckIdle(claim) => {
                applicant.idle_checks = idle_checks;
                applicant.idle_checks.note(claim.id.clone(), self.is_in_use(&claim));
            }
            Action::AskTools => self.distrust_listings(applicant)?,
            Action::MakePipe => self.get_ready_to_queue(applicant)?,
            Action::LookAgain => {}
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
