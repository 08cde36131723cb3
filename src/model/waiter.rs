//! A request in the queue.

use std::time::Duration;

use super::{Awake, Label, Need, Obstacle, Priority, Process, Timestamp, WaiterId};

#[derive(Clone, Debug)]
pub struct Waiter {
    pub id: WaiterId,
    pub label: Label,
    pub needs: Vec<Need>,
    pub priority: Priority,
    pub arrived: Awake,
    pub arrived_at: Timestamp,
    pub process: Process,
    /// Holders whose claims count as its own: its `--pid`, and any `run` that encloses it.
    pub kin: Vec<Process>,
    /// Its last sign of life.
    pub heard: Awake,
    /// Whether the history says that it queued. One that only waits for housekeeping has not.
    pub announced: bool,
    /// The first few claims that it found in its way.
    pub in_the_way: Vec<Obstacle>,
}

impl Waiter {
    /// A waiter that has been silent this long holds nobody up.
    pub const SILENCE: Duration = Duration::from_secs(10);
    /// Short enough that two can be missed.
    pub const HEARTBEAT: Duration = Duration::from_secs(3);

    /// The queue is in this order, and then in the order of ids.
    pub fn rank(&self) -> Awake {
        let head_start = Duration::from_mins(10);
        match self.priority {
            Priority::High => self.arrived - head_start,
            Priority::Normal => self.arrived,
            Priority::Low => self.arrived + head_start,
        }
    }

    pub fn is_ahead_of(&self, other: &Self) -> bool {
        (self.rank(), &self.id) < (other.rank(), &other.id)
    }

    pub fn is_attentive(&self, now: Awake) -> bool {
        now.is_within(Self::SILENCE, self.heard)
    }
}
