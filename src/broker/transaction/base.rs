//! One write transaction, with one reading of the clock and of the config.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use crate::config::Config;
use crate::error::{Error, Result};
use crate::host::Machine;
use crate::model::{Event, Liveness, Now, Process, Waiter, WaiterId};
use crate::store::Tx;

pub struct Transaction<'a> {
    pub db: &'a Tx<'a>,
    pub machine: &'a dyn Machine,
    /// Read once the lock is held, so that transactions are in the order of their times.
    pub now: Now,
    /// A release must work while the config is broken, so its error is kept for whoever needs it.
    config: &'a Result<Arc<Config>>,
    pub(super) has_changed: Cell<bool>,
    /// The waiters that left the queue. The next waiter with the same needs takes over their watch.
    pub(super) leavers: RefCell<Vec<Waiter>>,
    /// Waiters to wake whether or not they can move.
    pub(super) to_wake: RefCell<Vec<Waiter>>,
    /// The waiter whose attempt this is. It is awake already.
    pub(super) awake_waiter: RefCell<Option<WaiterId>>,
}

impl<'a> Transaction<'a> {
    pub fn begin(db: &'a Tx<'a>, machine: &'a dyn Machine, config: &'a Result<Arc<Config>>) -> Self {
        Self {
            db,
            machine,
            now: machine.now(),
            config,
            has_changed: Cell::new(false),
            leavers: RefCell::default(),
            to_wake: RefCell::default(),
            awake_waiter: RefCell::default(),
        }
    }

    pub fn config(&self) -> Result<&'a Config> {
        self.config.as_deref().map_err(Error::clone)
    }

    pub fn record(&self, event: &Event) -> Result<()> {
        self.db.record(self.now.wall, event)
    }

    /// Notes a change that may let a waiter move.
    pub fn note_change(&self) {
        self.has_changed.set(true);
    }

    pub fn is_gone(&self, process: Process) -> bool {
        self.machine.liveness(process) == Liveness::Gone
    }
}
