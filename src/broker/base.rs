//! The broker itself. Each verb's file adds its methods to this type.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;

use super::patience::Patience;
use super::reporter::Reporter;
use super::transaction::Transaction;
use crate::config::Config;
use crate::error::{Code, Result};
use crate::home::{self, Home};
use crate::host::{Interrupt, Machine, ThisMachine, WakePipe};
use crate::model::{Timestamp, WaiterId};
use crate::platform::{Installed, Platforms};
use crate::store::Store;

pub struct Broker {
    pub(super) home: Home,
    pub(super) store: Store,
    pub(super) machine: Box<dyn Machine>,
    pub(super) platforms: Box<dyn Platforms>,
    pub(super) reporter: Rc<dyn Reporter>,
    pub(super) patience: Rc<Patience>,
    pub(super) interrupt: Interrupt,
    pub(super) warned: RefCell<HashSet<String>>,
}

impl Broker {
    pub fn new(home: Home, store: Store, reporter: impl Reporter + 'static, interrupt: Interrupt) -> Self {
        let reporter = Rc::new(reporter);
        let patience = Rc::new(Patience::new(reporter.clone(), interrupt.clone()));
        Self {
            machine: Box::new(ThisMachine { wake_pipes: home.wake_pipes() }),
            platforms: Box::new(Installed(home.clone())),
            store: store.observed_by(patience.clone()),
            warned: RefCell::default(),
            home,
            reporter,
            patience,
            interrupt,
        }
    }

    pub fn interrupt(&self) -> &Interrupt {
        &self.interrupt
    }

    pub fn now(&self) -> Timestamp {
        self.machine.now().wall
    }

    /// The config as it is now.
    pub(super) fn config(&self) -> Result<Config> {
        let config = Config::load_settled(&self.home.config())?;
        for note in &config.unknown {
            self.warn(note);
        }
        Ok(config)
    }

    /// Runs `change` in one transaction, and then wakes the waiters that it lets move.
    pub(super) fn transact<T>(&self, change: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        let config = self.config();
        let (value, to_wake) = self.store.write(|db| {
            let txn = Transaction::begin(db, &*self.machine, &config);
            txn.hear_held_up_waiters(&self.home)?;
            Ok((change(&txn)?, txn.waiters_to_wake()?))
        })?;
        for waiter in &to_wake {
            self.machine.wake(waiter);
        }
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
        if self.interrupt.is_cancelled() { Err(Code::Interrupted.because("interrupted")) } else { Ok(()) }
    }

    pub(super) fn create_wake_pipe(&self, waiter: &WaiterId) -> Result<WakePipe> {
        home::create_private(&self.home.wake_pipes())?;
        let path = self.home.wake_pipes().join(waiter.as_str());
        WakePipe::create(path.clone()).map_err(|cause| home::failure("create", &path, &cause))
    }
}
