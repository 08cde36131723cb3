//! How long a verb waits for a [`Fault`] to pass, and the one loop that does the waiting.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::error::{Error, Fault, Result};
use crate::host::{Interrupt, WakePipe};
use crate::model::{Wait, Waiter};
use crate::reporter::{Progress, Reporter, Silent};

/// A wait that is shorter than this may only mean that the machine is busy.
pub const NOTICEABLE: Duration = Duration::from_secs(1);
/// A wait that is shorter than this is not worth a look at who causes it.
pub const MOMENT: Duration = Duration::from_millis(200);
/// Any verb waits this long for the config to be saved. It is a little over what a save may take.
const SAVE_TIMEOUT: Duration = Duration::from_millis(1250);
/// Well under the second for which a request lets an earlier waiter go first.
const LONGEST_PAUSE: Duration = Duration::from_millis(400);

/// How to wait for the database's lock.
#[derive(Clone, Copy, PartialEq)]
pub enum LockWait {
    Long,
    /// For a caller that has named a limit of its own, or that can do without the lock.
    Short,
    /// Short, and with few tries, for a heartbeat. If a long queue tried often, it would leave the
    /// lock's holder no processor to finish on.
    Background,
}

pub struct Deadline {
    pub reporter: Rc<dyn Reporter>,
    interrupt: Option<Interrupt>,
    /// When the verb began, and how long it is willing to wait.
    wait: Cell<(Instant, Wait)>,
    lock_wait: Cell<LockWait>,
    /// The wake pipe and the position of a request that is in the queue.
    waiter: RefCell<Option<(PathBuf, usize)>>,
    was_interrupted: Cell<bool>,
}

impl Deadline {
    /// It has no time to wait until it is [started](Self::start).
    pub fn new(reporter: Rc<dyn Reporter>, interrupt: Option<Interrupt>) -> Self {
        Self {
            reporter,
            interrupt,
            wait: Cell::new((Instant::now(), Wait::NO)),
            lock_wait: Cell::new(LockWait::Long),
            waiter: RefCell::default(),
            was_interrupted: Cell::new(false),
        }
    }

    /// For work that has nobody to report to.
    pub fn silent(wait: Wait) -> Self {
        let deadline = Self::new(Rc::new(Silent), None);
        deadline.start(wait);
        deadline
    }

    pub fn start(&self, wait: Wait) {
        self.wait.set((Instant::now(), wait));
        self.waiter.take();
    }

    /// Ends the time to wait, for what comes after a request: its job, or tidying up.
    pub fn clear(&self) {
        self.start(Wait::NO);
    }

    /// It is zero once the caller has cancelled.
    pub fn left(&self) -> Duration {
        let (began, wait) = self.wait.get();
        if self.is_cancelled() { Duration::ZERO } else { wait.0.saturating_sub(began.elapsed()) }
    }

    /// While a fault keeps the request from writing its heartbeat, it marks this wake pipe instead.
    pub fn keep_place(&self, pipe: PathBuf, position: usize) {
        self.waiter.replace(Some((pipe, position)));
    }

    pub fn with_lock_wait<T>(&self, lock_wait: LockWait, work: impl FnOnce() -> T) -> T {
        let before = self.lock_wait.replace(lock_wait);
        let value = work();
        self.lock_wait.set(before);
        value
    }

    /// How long one process may keep the lock before that is a fault. A transaction takes under a
    /// millisecond, so this is for one whose process is stopped.
    pub fn lock_timeout(&self) -> Duration {
        Duration::from_secs(if self.lock_wait.get() == LockWait::Long { 10 } else { 2 })
    }

    /// Tries until there is no fault that may pass, or no time to wait for it.
    pub fn retry<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let mut first_failure = None;
        loop {
            let error = match attempt() {
                Err(error) if error.may_pass() => error,
                outcome => return outcome,
            };
            let waited = first_failure.get_or_insert_with(Instant::now).elapsed();
            let pause = match error.fault {
                Some(Fault::Contended) => self.wait_turn(waited)?,
                Some(Fault::ConfigBeingSaved) if waited < SAVE_TIMEOUT => self.wait_turn(waited)?,
                _ => self.wait_for_repair(error, waited)?,
            };
            if let Some((pipe, _)) = self.waiter.borrow().as_ref().filter(|_| waited >= MOMENT) {
                WakePipe::mark_held_up(pipe);
            }
            // The jitter keeps those who wait from trying in step.
            std::thread::sleep(pause.mul_f64(0.5 + f64::from(waited.subsec_nanos() % 1000) / 1000.0));
        }
    }

    /// The pause in a wait that every verb makes, whatever its deadline. A process that is cancelled must
    /// still tidy up, so only a signal ends it, and not at once.
    fn wait_turn(&self, waited: Duration) -> Result<Duration> {
        let grace = if self.was_interrupted.get() { MOMENT } else { NOTICEABLE };
        if waited >= grace && self.interrupt.as_ref().and_then(Interrupt::signal).is_some() {
            self.was_interrupted.set(true);
            return Err(Error::interrupted());
        }
        Ok(if self.lock_wait.get() == LockWait::Background {
            slow_pause(waited)
        } else if waited < NOTICEABLE {
            // With longer pauses, as SQLite's own busy handler has, newcomers would overtake it.
            (waited / 4).clamp(Duration::from_micros(100), Duration::from_millis(10))
        } else {
            // On a machine this slow, a crowd that tried often would leave the holder no processor.
            (waited / 10).min(LONGEST_PAUSE)
        })
    }

    /// The pause in a wait that lasts until the deadline. After that it gives the error back.
    fn wait_for_repair(&self, error: Error, waited: Duration) -> Result<Duration> {
        if self.left().is_zero() {
            let is_cut_short = self.is_cancelled() && self.wait.get().1 != Wait::NO;
            return Err(if is_cut_short { Error::interrupted() } else { error });
        }
        // The store reports a lock itself, since it can see who has it.
        if error.fault == Some(Fault::Locked) {
            return Ok(slow_pause(waited));
        }
        self.reporter.progress(&Progress::of(format!("waiting until this is put right: {error}")));
        // Each try is a whole attempt, and thousands of waiters must not swamp the machine.
        let position = self.waiter.borrow().as_ref().map_or(0, |(_, position)| *position as u32);
        Ok((slow_pause(waited) * (1 + position / 100)).min(Waiter::HEARTBEAT).min(self.left()))
    }

    fn is_cancelled(&self) -> bool {
        self.interrupt.as_ref().is_some_and(Interrupt::is_cancelled)
    }
}

fn slow_pause(waited: Duration) -> Duration {
    waited.clamp(Duration::from_millis(5), LONGEST_PAUSE)
}
