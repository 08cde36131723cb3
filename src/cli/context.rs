//! What every command is given.

use super::output::Output;
use super::terminal::Terminal;
use crate::broker::{Broker, open_store_within};
use crate::error::Result;
use crate::home::Home;
use crate::host::Interrupt;
use crate::model::Wait;
use crate::store::Store;

pub struct Context {
    pub out: Output,
    pub interrupt: Interrupt,
}

impl Context {
    pub fn broker(&self) -> Result<&'static Broker> {
        self.broker_on(Store::open)
    }

    /// For a command that has something to show even if the database can only be read.
    pub fn reading_broker(&self) -> Result<&'static Broker> {
        self.broker_on(Store::open_at_least_to_read)
    }

    /// It is never dropped: the command's exit closes the database sooner than SQLite would.
    fn broker_on(&self, open: impl FnOnce(&Home) -> Result<Store>) -> Result<&'static Broker> {
        let home = Home::locate()?;
        let store = open(&home)?;
        Ok(Box::leak(Box::new(Broker::new(home, store, Terminal::default(), self.interrupt.clone()))))
    }

    /// For a command that has something to put in order before it dies of a signal.
    pub fn interruptible_broker(&self) -> Result<&'static Broker> {
        self.broker().inspect(|_| self.interrupt.cancel_on_signals())
    }

    /// The same for a request, which spends some of its `wait` if the database can't be opened just now.
    pub fn broker_within(&self, wait: &mut Wait) -> Result<&'static Broker> {
        self.broker_on(|home| open_store_within(home, wait, &Terminal::default()))
            .inspect(|_| self.interrupt.cancel_on_signals())
    }
}
