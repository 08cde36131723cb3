//! Keeping the places of waiters that could not write their signs of life.
//!
//! A waiter that has gone silent holds nobody up. But while the database is locked or the disk is full,
//! they all go silent, and a newcomer could be the first to write afterwards. So a waiter that is held
//! up says so on its wake pipe, and the first transaction after the fault hears it on its behalf.

use std::time::Duration;

use super::base::Transaction;
use crate::error::Result;
use crate::home::Home;
use crate::host::WakePipe;
use crate::model::Waiter;

/// A sign of life that is this late has been missed.
const LATE: Duration = Duration::from_secs(1);

impl Transaction<'_> {
    pub fn hear_held_up_waiters(&self, home: &Home) -> Result<()> {
        let now = self.now.awake;
        // A locked database delays every heartbeat. If the first waiter's is recent, skip the scan.
        if !self.db.has_waiters()?
            || self.db.first_waiters_heartbeat()? > Some(now - (Waiter::HEARTBEAT + LATE))
        {
            return Ok(());
        }
        let margin = Waiter::SILENCE - Waiter::HEARTBEAT - LATE;
        for mut waiter in self.db.waiters_silent_by(now + margin)? {
            if WakePipe::is_held_up(&home.wake_pipes().join(waiter.id.as_str())) {
                waiter.note_heartbeat(now, Waiter::HEARTBEAT);
                self.db.save_waiter(&waiter)?;
            }
        }
        Ok(())
    }
}
