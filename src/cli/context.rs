//! What every command is given.

use super::output::Output;
use super::terminal::Terminal;
use crate::broker::Broker;
use crate::error::Result;
use crate::home::Home;
use crate::host::Interrupt;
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
        self.broker_on(|home| Store::open(home).map(Store::or_read_only))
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
}
