//! Passing faults: a locked database, a full disk, and a config that is being edited.

use std::time::{Duration, Instant};

use super::base::Broker;
use super::reporter::{Progress, Reporter};
use crate::error::{Code, Error, Result};
use crate::home::Home;
use crate::model::{Wait, Waiter};
use crate::store::{self, Store};

/// Well under the second for which a request lets an earlier waiter go first.
pub const RETRY: Duration = Duration::from_millis(250);

impl Broker {
    /// Does `work` that has no place in the queue, and waits out the database's faults for up to `wait`.
    /// The time that it takes is taken from `wait`.
    pub fn within<T>(&self, wait: &mut Wait, work: impl FnMut() -> Result<T>) -> Result<T> {
        let began = Instant::now();
        self.patience.begin_request(wait.0, None);
        let outcome =
            if wait.0.is_zero() { self.outlast(work) } else { self.patience.briefly(|| self.outlast(work)) };
        self.patience.end_request();
        *wait = wait.less(began.elapsed());
        outcome
    }

    /// Tries `work` until the database takes it, for as long as the present request is willing to wait.
    pub(super) fn outlast<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            match work() {
                Err(fault) if store::is_passing(&fault) => self.wait_out(fault, RETRY)?,
                outcome => return outcome,
            }
        }
    }

    /// Sleeps for about `pause`. If the request's time is up, it gives the fault back instead.
    pub(super) fn wait_out(&self, fault: Error, pause: Duration) -> Result<()> {
        self.check_interrupt()?;
        if self.patience.left().is_zero() {
            return Err(fault);
        }
        self.reporter.progress(&news_of(&fault));
        for _ in 0..pause.min(Waiter::HEARTBEAT).div_duration_f32(RETRY).ceil() as u32 {
            self.patience.mark_held_up();
            std::thread::sleep(RETRY.min(self.patience.left()));
        }
        Ok(())
    }

    /// Answers with `fully`, which also brings the database up to date. If that can't be written, it
    /// warns, and answers with `by_reading`.
    pub(super) fn answer<T>(
        &self,
        fully: impl FnOnce() -> Result<T>,
        by_reading: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        match self.patience.briefly(fully) {
            Err(fault) if store::leaves_readable(&fault) => {
                self.warn(&format!(
                    "{fault}; this is what can be read, and the devices' states may be out of date"
                ));
                by_reading()
            }
            outcome => outcome,
        }
    }
}

/// Opens the database for a request that is willing to `wait`. The time that it takes is taken from `wait`.
pub fn open_store_within(home: &Home, wait: &mut Wait, reporter: &dyn Reporter) -> Result<Store> {
    let began = Instant::now();
    let limit = if wait.0.is_zero() { store::BUSY_LIMIT } else { store::SHORT_LIMIT };
    loop {
        match Store::open_within(home, limit) {
            Err(fault) if store::is_passing(&fault) && began.elapsed() < wait.0 => {
                reporter.progress(&news_of(&fault));
                std::thread::sleep(RETRY);
            }
            opened => {
                *wait = wait.less(began.elapsed());
                return opened;
            }
        }
    }
}

fn news_of(fault: &Error) -> Progress {
    Progress::of(format!("waiting until this is put right: {fault}"))
}

/// Whether a request waits for the fault to pass. A new command fails at once on a mistake in the
/// config, since whoever started it is the likeliest to have made it.
pub fn is_worth_waiting_out(fault: &Error, is_queued: bool) -> bool {
    store::is_passing(fault)
        || (fault.code == Code::Config && (is_queued || crate::config::is_being_saved(fault)))
}
