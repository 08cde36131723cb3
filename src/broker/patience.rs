//! How long the work in hand waits for a locked database, and what its caller hears meanwhile.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::reporter::{Progress, Reporter};
use crate::error::{Code, Result};
use crate::host::{Interrupt, WakePipe};
use crate::store::{BUSY_LIMIT, LockWait, Observer, SHORT_LIMIT};

/// A lock that is kept for less than this may only mean that the machine is busy.
const NOTICEABLE: Duration = Duration::from_secs(1);
const BUSY_MACHINE: &str = "waiting for the database, which other simbrokers are using";

pub struct Patience {
    reporter: Rc<dyn Reporter>,
    interrupt: Interrupt,
    /// When the present request came, and how long it is willing to wait.
    request: Cell<Option<(Instant, Duration)>>,
    /// How long one process may keep the lock once that time is up.
    lock_limit: Cell<Duration>,
    /// The request's wake pipe.
    pipe: RefCell<Option<PathBuf>>,
    has_reported: Cell<bool>,
}

impl Patience {
    pub fn new(reporter: Rc<dyn Reporter>, interrupt: Interrupt) -> Self {
        Self {
            reporter,
            interrupt,
            request: Cell::new(None),
            lock_limit: Cell::new(BUSY_LIMIT),
            pipe: RefCell::default(),
            has_reported: Cell::new(false),
        }
    }

    /// Faults are waited out from now on, for up to `wait`.
    pub fn begin_request(&self, wait: Duration, pipe: Option<PathBuf>) {
        self.request.set(Some((Instant::now(), wait)));
        self.pipe.replace(pipe);
    }

    pub fn end_request(&self) {
        self.request.set(None);
        self.pipe.take();
    }

    /// How much longer a fault is waited out.
    pub fn left(&self) -> Duration {
        match self.request.get() {
            Some((came, wait)) if !self.interrupt.is_cancelled() => wait.saturating_sub(came.elapsed()),
            _ => Duration::ZERO,
        }
    }

    /// Does `work` with a short limit on how long it waits for the lock.
    pub fn briefly<T>(&self, work: impl FnOnce() -> T) -> T {
        let before = self.lock_limit.replace(SHORT_LIMIT);
        let value = work();
        self.lock_limit.set(before);
        value
    }

    /// Gives the sign of life that the request can't write to the database.
    pub fn mark_held_up(&self) {
        if let Some(pipe) = &*self.pipe.borrow() {
            WakePipe::mark_held_up(pipe);
        }
    }
}

impl Observer for Patience {
    fn keeps_waiting(&self, wait: &LockWait) -> Result<bool> {
        self.mark_held_up();
        let stalled = wait.stalled();
        // Only a signal ends the wait at once. A server goes on after a cancellation, so it must tidy up.
        if self.interrupt.signal().is_some() && (wait.elapsed() >= NOTICEABLE || self.has_reported.get()) {
            return Err(Code::Interrupted.because("interrupted"));
        }
        if stalled >= NOTICEABLE {
            self.has_reported.set(true);
            self.reporter.progress(&Progress::of(match wait.holder() {
                Some(holder) if holder.is_only_slow() => BUSY_MACHINE.to_owned(),
                Some(holder) => format!("waiting for the database, which {holder} has locked"),
                // The lock may be passing from one process to the next, or its holder may be out of sight.
                None if stalled < BUSY_LIMIT / 2 => BUSY_MACHINE.to_owned(),
                None => "waiting for the database, which another process has locked".to_owned(),
            }));
        }
        Ok(stalled < self.lock_limit.get() || !self.left().is_zero())
    }

    fn is_heard(&self) -> bool {
        self.reporter.is_heard()
    }

    fn warn(&self, text: &str) {
        self.reporter.warn(text);
    }
}
