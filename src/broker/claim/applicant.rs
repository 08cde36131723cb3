//! A request on its way to a grant, with what it has learnt so far.

use std::time::Duration;

use crate::broker::transaction::{LeaveReason, Transaction};
use crate::error::{Error, Result};
use crate::host::{Machine, WakePipe};
use crate::model::{
    Awake, Caller, Chore, Claim, ClaimId, Class, DeviceId, Holder, Label, Process, Request, Waiter,
    WorkspaceId,
};
use crate::workspace;

/// A request tries at most this many devices that fail to boot or erase.
const MAX_TRIES: usize = 3;

pub struct Applicant<'a> {
    pub request: &'a Request,
    pub waiter: Waiter,
    pub branch: Option<Label>,
    /// Whether it has a row in the queue.
    pub is_queued: bool,
    /// It is made when the request may have to sleep.
    pub pipe: Option<WakePipe>,
    /// Its place in the queue when that was last counted, which is done with no lock.
    pub position: usize,
    /// How long claims like the one that it wants have lasted, if there have been enough of them.
    pub typical_hold: Option<Duration>,
    /// The classes whose devices could not be listed just now.
    pub stale_classes: Vec<Class>,
    pub has_asked_tools_again: bool,
    /// Whether a pause was last seen to hold it back. It does not look at the devices meanwhile.
    pub is_paused: bool,
    pub has_chosen_again: bool,
    pub gone_workspaces: Vec<WorkspaceId>,
    /// Why one of its needs can't have a new device.
    pub cannot_make: Option<Error>,
    pub makings: usize,
    pub failed_makings: usize,
    /// Claims that look idle, each with whether a look at the machine has confirmed that.
    pub idle_checks: Vec<(ClaimId, bool)>,
    /// When it last started a `gc`, and for which chores.
    pub last_gc: Option<(Awake, Vec<Chore>)>,
    /// Why each device that it has tried failed.
    pub failures: Vec<Error>,
    pub deferring_since: Option<Awake>,
    pub deadlocked_since: Option<Awake>,
    /// This process and its ancestors. They are looked up only when some claim could be theirs.
    ancestry: Vec<Process>,
}

impl<'a> Applicant<'a> {
    pub fn arrive(request: &'a Request, machine: &dyn Machine) -> Self {
        Self {
            request,
            waiter: Waiter::arrive(
                request,
                request.workspace.as_ref().map(workspace::identify),
                machine.me(),
                &machine.now(),
            ),
            branch: request.workspace.as_ref().and_then(workspace::branch_of),
            is_queued: false,
            pipe: None,
            position: 1,
            typical_hold: None,
            stale_classes: Vec::new(),
            has_asked_tools_again: false,
            is_paused: false,
            has_chosen_again: false,
            gone_workspaces: Vec::new(),
            cannot_make: None,
            makings: 0,
            failed_makings: 0,
            idle_checks: Vec::new(),
            last_gc: None,
            failures: Vec::new(),
            deferring_since: None,
            deadlocked_since: None,
            ancestry: Vec::new(),
        }
    }

    /// How much longer it is willing to wait.
    pub fn time_left(&self, now: Awake) -> Duration {
        (self.waiter.arrived + self.request.wait.0).since(now)
    }

    /// The time between its signs of life. It grows along the queue, so that thousands of waiters
    /// together write hardly more often than a few hundred.
    pub fn heartbeat(&self) -> Duration {
        Waiter::HEARTBEAT * (1 + self.position as u32 / 100)
    }

    /// Who is asking, with those holders of `claims` that are its own.
    pub fn caller_among(&mut self, claims: &[Claim], machine: &dyn Machine) -> Caller {
        let mut own_holders = Vec::from_iter(self.request.holder.process());
        for claim in claims {
            let commands = claim.runs().filter_map(|run| Some(run.job()?.command));
            for process in claim.holder.process().into_iter().chain(commands) {
                if !own_holders.contains(&process) && self.is_ancestor(process, machine) {
                    own_holders.push(process);
                }
            }
            // An agent's MCP server is no ancestor of its shells, but both descend from the agent.
            if let (Some(agent), Holder::Server(holder) | Holder::Process(holder)) =
                (self.request.agent_pid, claim.holder)
                && !own_holders.contains(&holder)
                && holder.space == self.waiter.process.space
                && machine.ancestry(holder).iter().any(|process| process.pid == agent)
            {
                own_holders.push(holder);
            }
        }
        Caller { own_holders, ..self.waiter.caller.clone() }
    }

    fn is_ancestor(&mut self, process: Process, machine: &dyn Machine) -> bool {
        if self.ancestry.is_empty() {
            self.ancestry = machine.ancestry(machine.me());
        }
        self.ancestry.contains(&process)
    }

    /// Takes or keeps its place in the queue, and promises a sign of life within `interval`.
    pub fn stay(&mut self, txn: &Transaction, interval: Duration) -> Result<()> {
        self.is_queued = true;
        self.waiter.hear(txn.now.awake, interval);
        txn.db.save_waiter(&self.waiter)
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

    /// Rules out a device that would not boot or erase. If the request may try another, it goes back
    /// into the queue with its first time of arrival, and the answer is true.
    pub fn move_on(
        &mut self,
        txn: &Transaction,
        class: &Class,
        device: &DeviceId,
        failure: Error,
    ) -> Result<bool> {
        self.failures.push(failure);
        if self.failures.len() >= MAX_TRIES {
            return Ok(false);
        }
        for need in self.waiter.needs.iter_mut().filter(|need| need.class == *class) {
            need.failed.push(device.clone());
        }
        self.deferring_since = None;
        self.stay(txn, Waiter::HEARTBEAT).map(|()| true)
    }
}
