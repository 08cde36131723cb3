//! Reading the queue, leaving it, and choosing whom to wake.

use std::time::Duration;

use serde_json::{Value, json};

use super::Transaction;
use crate::error::Result;
use crate::home::Home;
use crate::host::WakePipe;
use crate::model::{EventKind, Liveness, Need, Waiter, WaiterId, millis};
use crate::rule::Queue;

/// A waiter whose process can't be seen leaves the queue after this long without a heartbeat.
const LOST_AFTER: Duration = Duration::from_mins(10);

/// Why a waiter left the queue with no device.
#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum LeaveReason {
    TimedOut,
    Refused,
    Interrupted,
    Failed,
    Died,
}

impl Transaction<'_> {
    /// Lets `read` go through the live, attentive waiters in order, as far as it likes. With a `last`
    /// one, it gets only those ahead of that. Dead waiters that it comes to leave the queue.
    pub fn read_queue<T>(
        &self,
        last: Option<&Waiter>,
        read: impl FnOnce(&mut dyn Iterator<Item = Waiter>) -> T,
    ) -> Result<T> {
        let (mut previous, mut failure) = (None, None);
        let mut waiters = std::iter::from_fn(|| {
            let next = match last.filter(|last| last.borrows().is_some()) {
                // Only another `run --claim` of the same claim can be in its way.
                Some(_) if previous.is_some() => Ok(None),
                Some(borrower) => self.first_in_lane(&borrower.needs),
                None => self.next_live_waiter(previous.as_ref()),
            };
            let next = next.map_err(|error| failure = Some(error)).ok()??;
            previous = Some(next.clone());
            last.is_none_or(|last| next.is_ahead_of(last)).then_some(next)
        });
        let value = read(&mut waiters);
        failure.map_or(Ok(value), Err)
    }

    fn next_live_waiter(&self, previous: Option<&Waiter>) -> Result<Option<Waiter>> {
        self.first_alive(|| self.db.next_waiter(previous, self.now.awake))
    }

    pub fn first_in_lane(&self, needs: &[Need]) -> Result<Option<Waiter>> {
        self.first_alive(|| self.db.first_in_lane(needs, self.now.awake))
    }

    /// Asks `find` until it gives a waiter that is alive. The dead ones leave the queue.
    pub fn first_alive(&self, find: impl Fn() -> Result<Option<Waiter>>) -> Result<Option<Waiter>> {
        loop {
            match find()? {
                Some(dead) if self.is_gone(dead.process) => self.give_up(&dead, LeaveReason::Died)?,
                found => return Ok(found),
            }
        }
    }

    /// Takes a waiter out of the queue, and tells whether it was there.
    pub fn dequeue(&self, waiter: &Waiter) -> Result<bool> {
        let was_queued = self.db.delete_waiter(waiter)?;
        if was_queued {
            self.note_leaver(waiter);
        }
        Ok(was_queued)
    }

    /// Notes that a waiter no longer holds others up, nor keeps watch for them.
    pub fn note_leaver(&self, waiter: &Waiter) {
        self.note_change();
        self.leavers.borrow_mut().push(waiter.clone());
    }

    /// Takes a waiter out of the queue with no device.
    pub fn give_up(&self, waiter: &Waiter, why: LeaveReason) -> Result<()> {
        if !self.dequeue(waiter)? || !waiter.announced {
            return Ok(());
        }
        // One that was found dead stopped waiting some time after its last heartbeat.
        let until = if waiter.process == self.machine.me() { self.now.awake } else { waiter.last_heartbeat };
        let mut detail = request_detail(waiter);
        detail["why"] = json!(why.to_string());
        detail["waited_ms"] = json!(millis(until.since(waiter.arrived)));
        detail["in_the_way"] = json!(waiter.in_the_way);
        self.record(&EventKind::GaveUp.of_need(waiter.needs.first(), detail))
    }

    /// Goes through the whole queue for waiters that have died.
    pub fn drop_lost_waiters(&self) -> Result<()> {
        for waiter in self.db.waiters()? {
            let is_lost = match self.machine.liveness(waiter.process) {
                Liveness::Alive => false,
                Liveness::Gone => true,
                Liveness::InnerNamespace | Liveness::OuterNamespace => {
                    !self.now.awake.is_within(LOST_AFTER, waiter.last_heartbeat)
                }
            };
            if is_lost {
                self.give_up(&waiter, LeaveReason::Died)?;
            }
        }
        Ok(())
    }

    /// Has a waiter look again after the commit, even if it can't be granted.
    pub fn wake(&self, waiter: Waiter) {
        self.to_wake.borrow_mut().push(waiter);
    }

    /// Wakes the first waiter in the queue, which watches the holders for all the others.
    pub fn wake_first(&self) -> Result<()> {
        if let Some(first) = self.next_live_waiter(None)? {
            self.wake(first);
        }
        Ok(())
    }

    pub fn wake_first_in_lane(&self, needs: &[Need]) -> Result<()> {
        self.first_in_lane(needs).map(|first| self.to_wake.borrow_mut().extend(first))
    }

    /// Says whose attempt this is, so that it doesn't wake itself.
    pub fn act_for(&self, waiter: &Waiter) {
        self.awake_waiter.replace(Some(waiter.id.clone()));
    }

    /// Whom to wake once this transaction is committed.
    pub fn waiters_to_wake(&self) -> Result<Vec<WaiterId>> {
        if self.has_changed.get() && self.config().is_ok() && self.db.has_waiters()? {
            let facts = self.facts(self.live_claims()?, &[])?;
            let snapshot = facts.snapshot();
            for ready in self.read_queue(None, |waiters| Queue::of(&snapshot, waiters).ready())? {
                self.wake(ready);
            }
            self.wake_first()?;
            for leaver in self.leavers.take() {
                self.wake_first_in_lane(&leaver.needs)?;
            }
        }
        let mut ids = Vec::new();
        for waiter in self.to_wake.take() {
            if ids.contains(&waiter.id) || self.awake_waiter.borrow().as_ref() == Some(&waiter.id) {
                continue;
            }
            // Far back in the queue its heartbeats could be far apart. Now it may be holding others up.
            let answer_by = self.now.awake + Waiter::HEARTBEAT_TIMEOUT;
            if waiter.heartbeat_deadline > answer_by {
                self.db.expect_answer_by(&waiter, answer_by)?;
            }
            ids.push(waiter.id);
        }
        Ok(ids)
    }
}

/// What the event log keeps of a request.
pub fn request_detail(waiter: &Waiter) -> Value {
    json!({
        "waiter": waiter.id,
        "label": waiter.label,
        "needs": waiter.needs.iter().map(Need::to_string).collect::<Vec<_>>(),
        "priority": waiter.priority,
        "since": waiter.arrived_at,
    })
}

// Keeping the places of waiters that could not write their heartbeats.
//
// A waiter that misses its heartbeats holds nobody up. But while the database is locked or the disk is full,
// they all miss them, and a newcomer could be the first to write afterwards. So a waiter that is held
// up says so on its wake pipe, and the first transaction after the fault counts that as its heartbeat.

/// A heartbeat that is this late has been missed.
const LATE: Duration = Duration::from_secs(1);

impl Transaction<'_> {
    pub fn count_marks_as_heartbeats(&self, home: &Home) -> Result<()> {
        let now = self.now.awake;
        // A locked database delays every heartbeat. If the first waiter's is recent, skip the scan.
        if !self.db.has_waiters()?
            || self.db.first_waiters_heartbeat()? > Some(now - (Waiter::HEARTBEAT + LATE))
        {
            return Ok(());
        }
        let margin = Waiter::HEARTBEAT_TIMEOUT - Waiter::HEARTBEAT - LATE;
        for mut waiter in self.db.waiters_overdue_by(now + margin)? {
            if WakePipe::is_held_up(&home.wake_pipes().join(waiter.id.as_str())) {
                waiter.note_heartbeat(now, Waiter::HEARTBEAT);
                self.db.save_waiter(&waiter)?;
            }
        }
        Ok(())
    }
}
