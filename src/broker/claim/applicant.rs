//! A request on its way to a grant, with what it has learnt so far.

use std::cell::OnceCell;
use std::time::Duration;

use super::grant::Granted;
use super::observe::Observation;
use crate::broker::base::Broker;
use crate::broker::transaction::{LeaveReason, Transaction};
use crate::error::{Error, Result};
use crate::host::{Machine, WakePipe};
use crate::model::{Awake, Caller, Chore, Claim, ClaimId, Holder, Label, Process, Request, Supply, Waiter};
use crate::workspace;

pub struct Applicant {
    pub request: Request,
    pub branch: Option<Label>,
    pub standing: Standing,
    pub seen: Observation,
    pub idle_checks: IdleChecks,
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

/// What a look at the machine has just shown of the claims that seem idle.
#[derive(Default)]
pub struct IdleChecks {
    pub idle: Vec<ClaimId>,
    pub in_use: Vec<ClaimId>,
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
            standing,
            seen: Observation::default(),
            idle_checks: IdleChecks::default(),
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

impl IdleChecks {
    pub fn note(&mut self, claim: ClaimId, is_in_use: bool) {
        if is_in_use { self.in_use.push(claim) } else { self.idle.push(claim) }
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
