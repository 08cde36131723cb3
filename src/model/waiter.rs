//! A request in the queue, and the pause that can hold it there.

use std::fmt;
use std::time::Duration;

use super::caller::{Caller, Origin};
use super::claim::{Claim, Obstacle};
use super::ids::{ClaimId, Class, Label, WaiterId};
use super::process::Process;
use super::record::WorkspaceId;
use super::request::{Need, Priority, Request};
use super::time::{Awake, Now, Timestamp};

/// Every waiter of a lower tier is ahead of every waiter of a higher one, whenever they came.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Take = 0,
    Ordinary = 1,
}

#[derive(Clone, Debug)]
pub struct Waiter {
    pub id: WaiterId,
    /// The time of arrival, moved by the priority.
    pub rank: Awake,
    pub label: Label,
    pub needs: Vec<Need>,
    pub priority: Priority,
    /// Whether it is a `simbroker take`, which goes ahead of all others.
    pub is_take: bool,
    pub workspace: Option<WorkspaceId>,
    pub arrived: Awake,
    pub arrived_at: Timestamp,
    pub process: Process,
    pub caller: Caller,
    /// Whether it owns a claim in a class that somebody is waiting for. Only such a waiter can pass
    /// another, or be part of a deadlock.
    pub holds: bool,
    pub last_heartbeat: Awake,
    /// Without a new heartbeat by then, it holds nobody up from this time on.
    pub heartbeat_deadline: Awake,
    /// Whether the history says that it queued. One that only waits for housekeeping has not.
    pub announced: bool,
    /// The first few claims that it found in its way.
    pub in_the_way: Vec<Obstacle>,
}

impl Waiter {
    /// A waiter near the front that has written no heartbeat for this long holds nobody up.
    pub const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);
    /// Short enough that two can be missed.
    pub const HEARTBEAT: Duration = Duration::from_secs(3);

    pub fn arrive(request: &Request, workspace: Option<WorkspaceId>, process: Process, now: &Now) -> Self {
        let priority = if request.is_take { Priority::High } else { request.priority };
        Self {
            id: WaiterId::random(),
            rank: priority.rank(now.awake),
            label: request.label.clone(),
            needs: request.needs.clone(),
            priority,
            is_take: request.is_take,
            workspace,
            arrived: now.awake,
            arrived_at: now.wall,
            process,
            caller: Caller {
                own_holders: Vec::new(),
                agent: request.agent.clone(),
                agent_pid: request.agent_pid,
                inherited: request.inherited.clone(),
            },
            holds: false,
            last_heartbeat: now.awake,
            heartbeat_deadline: now.awake + Self::HEARTBEAT_TIMEOUT,
            announced: false,
            in_the_way: Vec::new(),
        }
    }

    pub fn origin(&self) -> Origin<'_> {
        Origin { label: &self.label, workspace: self.workspace.as_ref().map(|it| &it.name), branch: None }
    }

    pub fn tier(&self) -> Tier {
        if self.is_take { Tier::Take } else { Tier::Ordinary }
    }

    /// The queue is in this order.
    pub fn place(&self) -> (Tier, Awake, &WaiterId) {
        (self.tier(), self.rank, &self.id)
    }

    /// The claim on which it waits for a turn, if it is a `run --claim`.
    pub fn borrows(&self) -> Option<&ClaimId> {
        self.needs.first()?.claim.as_ref()
    }

    pub fn is_ahead_of(&self, other: &Self) -> bool {
        self.place() < other.place()
    }

    pub fn is_attentive(&self, now: Awake) -> bool {
        (self.last_heartbeat..self.heartbeat_deadline).contains(&now)
    }

    /// The next one is due in `interval`.
    pub fn note_heartbeat(&mut self, now: Awake, interval: Duration) {
        self.last_heartbeat = now;
        self.heartbeat_deadline = now + interval + (Self::HEARTBEAT_TIMEOUT - Self::HEARTBEAT);
    }

    /// From now on it holds nobody up.
    pub fn expire_heartbeat(&mut self, now: Awake) {
        self.heartbeat_deadline = now;
    }

    /// Whether the claim was granted by passing this waiter.
    pub fn was_passed_by(&self, claim: &Claim) -> bool {
        claim.passed_rank.is_some_and(|rank| self.is_take || self.rank < rank)
            && self.arrived <= claim.granted
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pause {
    /// `None` is the whole machine, with any class that is declared later.
    pub class: Option<Class>,
    pub reason: Label,
    /// The claims in what is paused that were live when the pause began. They are kept by id, since a
    /// pause outlasts a reboot and a change of the clock.
    pub earlier_claims: Vec<ClaimId>,
}

impl Pause {
    pub fn covers(&self, class: &Class) -> bool {
        self.class.as_ref().is_none_or(|paused| paused == class)
    }

    pub fn began_after(&self, claim: &Claim) -> bool {
        self.earlier_claims.contains(&claim.id)
    }

    /// Whether a request must wait for the pause to end. A holder from before the pause need not:
    /// it may be unable to finish without another device, and then the machine would never drain.
    /// Nor need a `run --claim`, which takes no device.
    pub fn holds_back<'c>(
        &self,
        waiter: &Waiter,
        caller: &Caller,
        live: impl IntoIterator<Item = &'c Claim>,
    ) -> bool {
        // Whoever is doing the maintenance must be able to try a device before it ends the pause.
        !waiter.is_take
            && waiter.needs.iter().any(|need| need.claim.is_none() && self.covers(&need.class))
            && !live.into_iter().any(|claim| self.began_after(claim) && caller.owns(claim))
    }
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.class {
            Some(class) => write!(f, "{class} is paused ({})", self.reason),
            None => write!(f, "this machine is paused ({})", self.reason),
        }
    }
}
