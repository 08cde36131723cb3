//! The waits that can't end, as `doctor` reports them.

use super::base::Broker;
use super::transaction::Transaction;
use crate::error::Result;
use crate::model::{Claim, Waiter, listed};
use crate::rule::{Deadlock, Queue, deadlock_of};

pub const WAY_OUT: &str = "end that wait, or revoke one of these claims. A job that needs several devices \
    should ask for them together, with a --need for each";

impl Broker {
    /// A sentence for each waiter that will not be granted unless somebody steps in.
    pub(super) fn stuck_waiters(&self) -> Result<Vec<String>> {
        self.sweep_and(|txn, _| txn.stuck_waiters())
    }
}

impl Transaction<'_> {
    fn stuck_waiters(&self) -> Result<Vec<String>> {
        if !self.db.has_waiters()? {
            return Ok(Vec::new());
        }
        let facts = self.facts(self.live_claims()?, &[])?;
        let snapshot = facts.snapshot();
        let mut stuck = Vec::new();
        for waiter in &facts.waiting_holders {
            let queue = self.read_queue(Some(waiter), |ahead| Queue::of(&snapshot, ahead))?;
            if let Some(deadlock) = deadlock_of(&queue, waiter) {
                stuck.push(describe(waiter, &deadlock));
            }
        }
        Ok(stuck)
    }
}

fn describe(waiter: &Waiter, deadlock: &Deadlock) -> String {
    let (label, pid) = (waiter.origin().name(), waiter.process.pid);
    let name = |claim: &&Claim| format!("{} (claim {})", claim.device_name, claim.id);
    let own = listed(deadlock.own.iter().map(name));
    if deadlock.theirs.is_empty() {
        format!("\"{label}\" (pid {pid}) is waiting behind its own {own}")
    } else {
        let theirs = listed(deadlock.theirs.iter().map(name));
        format!(
            "deadlock: \"{label}\" (pid {pid}) holds {own} and waits for {theirs}, whose holder waits too"
        )
    }
}
