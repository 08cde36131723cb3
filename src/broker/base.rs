//! The broker itself. Each verb's file adds its methods to this type.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use super::transaction::Transaction;
use crate::config::Config;
use crate::deadline::{Deadline, LockWait};
use crate::error::{Error, Fault, Result};
use crate::home::{self, Home};
use crate::host::{Interrupt, Machine, ThisMachine, WakePipe};
use crate::model::{Timestamp, Wait, WaiterId};
use crate::platform::{Installed, Platforms};
use crate::reporter::Reporter;
use crate::store::Store;

pub struct Broker {
    pub(super) home: Home,
    pub(super) store: Store,
    pub(super) machine: Box<dyn Machine>,
    pub(super) platforms: Box<dyn Platforms>,
    pub(super) reporter: Rc<dyn Reporter>,
    pub(super) deadline: Rc<Deadline>,
    pub(super) interrupt: Interrupt,
    pub(super) warned: RefCell<HashSet<String>>,
}

impl Broker {
    pub fn new(home: Home, store: Store, reporter: impl Reporter + 'static, interrupt: Interrupt) -> Self {
        let reporter = Rc::new(reporter);
        let deadline = Rc::new(Deadline::new(reporter.clone(), Some(interrupt.clone())));
        Self {
            machine: Box::new(ThisMachine { wake_pipes: home.wake_pipes() }),
            platforms: Box::new(Installed { home: home.clone(), has_caller: true }),
            store: store.with_deadline(deadline.clone()),
            warned: RefCell::default(),
            home,
            reporter,
            deadline,
            interrupt,
        }
    }

    /// For `gc`, which works for nobody in particular.
    pub fn without_caller(self) -> Self {
        Self { platforms: Box::new(Installed { home: self.home.clone(), has_caller: false }), ..self }
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    pub fn interrupt(&self) -> &Interrupt {
        &self.interrupt
    }

    pub fn now(&self) -> Timestamp {
        self.machine.now().wall
    }

    /// Starts a deadline of `wait`, and tries `work` until it meets no fault or that is up. The time
    /// that it takes is taken from `wait`.
    pub fn within<T>(&self, wait: &mut Wait, work: impl FnMut() -> Result<T>) -> Result<T> {
        let began = Instant::now();
        self.deadline.start(*wait);
        // A caller that has named a limit is not kept long past it by a locked database.
        let lock_wait = if *wait == Wait::NO { LockWait::Long } else { LockWait::Short };
        let outcome = self.deadline.with_lock_wait(lock_wait, || self.deadline.retry(work));
        *wait = wait.less(began.elapsed());
        outcome
    }

    /// Answers with `fully`, which also brings the database up to date. If that can't be written, it
    /// warns, and answers with `by_reading`.
    pub(super) fn answer<T>(
        &self,
        fully: impl FnOnce() -> Result<T>,
        by_reading: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        match self.deadline.with_lock_wait(LockWait::Short, fully) {
            Err(fault) if fault.leaves_readable() => {
                self.warn(&format!(
                    "{fault}; this is what can be read, and the devices' states may be out of date"
                ));
                by_reading()
            }
            outcome => outcome,
        }
    }

    /// The config as it is now. It waits a moment for one that is being saved.
    pub(super) fn config(&self) -> Result<Arc<Config>> {
        let config = self.deadline.retry(|| self.config_unless_being_saved())?;
        self.warn_of_unknown_keys(&config);
        config
    }

    /// The outer error is one to retry. The inner is for whoever needs the config.
    fn config_unless_being_saved(&self) -> Result<Result<Arc<Config>>> {
        match Config::current(&self.home.config()) {
            Err(error) if error.fault == Some(Fault::ConfigBeingSaved) => Err(error),
            config => Ok(config),
        }
    }

    fn warn_of_unknown_keys(&self, config: &Result<Arc<Config>>) {
        config.iter().flat_map(|config| &config.unknown).for_each(|note| self.warn(note));
    }

    /// Runs `change` in one transaction, and then wakes the waiters that it lets move.
    pub(super) fn transact<T>(&self, change: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        // The config is read after the lock is taken, since it may change during the wait. If it is
        // being saved, the lock is let go until the next try.
        let lock_and_read = || Ok((self.store.lock()?, self.config_unless_being_saved()?));
        let (begun, config) = match self.deadline.retry(lock_and_read) {
            Err(error) if error.fault == Some(Fault::ConfigBeingSaved) => (self.store.lock()?, Err(error)),
            locked => locked?,
        };
        let (value, to_wake, needs_gc) = begun.commit(|db| {
            let txn = Transaction::begin(db, &*self.machine, &config);
            txn.count_marks_as_heartbeats(&self.home)?;
            Ok((change(&txn)?, txn.waiters_to_wake()?, txn.needs_gc.get()))
        })?;
        for waiter in &to_wake {
            self.machine.wake(waiter);
        }
        if needs_gc {
            self.ensure_sleeping_gc();
        }
        self.warn_of_unknown_keys(&config);
        Ok(value)
    }

    /// Runs `look` on one snapshot, with no lock. It must write nothing.
    pub(super) fn look_only<T>(&self, look: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        let config = self.config();
        self.store.read(|db| look(&Transaction::begin(db, &*self.machine, &config)))
    }

    /// Says it once, however long the wait in which it keeps coming up.
    pub(super) fn warn(&self, text: &str) {
        if self.warned.borrow_mut().insert(text.to_owned()) {
            self.reporter.warn(text);
        }
    }

    pub(super) fn check_interrupt(&self) -> Result<()> {
        if self.interrupt.is_cancelled() { Err(Error::interrupted()) } else { Ok(()) }
    }

    pub(super) fn create_wake_pipe(&self, waiter: &WaiterId) -> Result<WakePipe> {
        home::create_private(&self.home.wake_pipes())?;
        let path = self.home.wake_pipes().join(waiter.as_str());
        WakePipe::create(path.clone()).map_err(|cause| home::failure("create", &path, &cause))
    }
}
