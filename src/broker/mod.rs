//! The operations. Each has three beats:
//!
//! 1. **Look**, with no lock: read the config, discover devices.
//! 2. **Decide**, in one transaction (a [`Transaction`]): end what is due, grant, write the history.
//! 3. **Act**, with no lock: boot, stop, erase, wake the waiters.
//!
//! A process may die between any two steps, so nothing relies on cleaning up after itself.

mod attempt;
mod board;
mod ceiling;
mod chores;
mod claim;
mod disable;
mod discover;
mod doctor;
mod gc;
mod history;
mod holdings;
mod job;
mod list;
mod prepare;
mod provision;
mod refusal;
mod release;
mod renew;
mod revoke;
mod shares;
mod turn;
mod view;
mod wait;

#[cfg(test)]
mod simulation;

use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt;
use std::time::Duration;

pub use chores::Stop;
pub use claim::{Choice, Handover};
pub use discover::ListingLimit;
pub use doctor::{Checkup, Verdict, examine};
pub use gc::Collected;
pub use history::{History, Stats};
pub use holdings::{Holding, Holdings};
pub use provision::Provisioned;
pub use release::Released;
pub use view::{ClaimView, ClassView, DeviceView, Overview, WaiterView};

use self::turn::Transaction;
use crate::config::Config;
use crate::error::{Code, Error, Result};
use crate::home::Home;
use crate::host::{Interrupt, Machine, ThisMachine};
use crate::model::brief;
use crate::platform::{Installed, NotInstalled, Platforms};
use crate::store::Store;

/// Whoever the broker is working for.
pub trait Reporter {
    fn warn(&self, text: &str);

    /// Called again every few seconds, also when there is no news.
    fn progress(&self, progress: &Progress);
}

/// For work whose result says it all.
struct Nobody;

impl Reporter for Nobody {
    fn warn(&self, _: &str) {}
    fn progress(&self, _: &Progress) {}
}

/// What is being waited for.
pub struct Progress {
    pub news: String,
    pub estimate: Option<Duration>,
}

impl Progress {
    pub fn of(news: String) -> Self {
        Self { news, estimate: None }
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.news)?;
        self.estimate.iter().try_for_each(|&estimate| write!(f, "; about {} to go", brief(estimate)))
    }
}

pub struct Broker {
    home: Home,
    store: Store,
    machine: Box<dyn Machine>,
    platforms: Box<dyn Platforms>,
    reporter: Box<dyn Reporter>,
    interrupt: Interrupt,
    warned: RefCell<HashSet<String>>,
}

impl Broker {
    pub fn new(home: Home, store: Store, reporter: impl Reporter + 'static, interrupt: Interrupt) -> Self {
        Self {
            machine: Box::new(ThisMachine { wake_pipes: home.wake_pipes() }),
            platforms: Box::new(Installed(home.clone())),
            reporter: Box::new(reporter),
            warned: RefCell::default(),
            home,
            store,
            interrupt,
        }
    }

    pub fn interrupt(&self) -> &Interrupt {
        &self.interrupt
    }

    /// The config as it is now.
    fn config(&self) -> Result<Config> {
        let config = Config::load(&self.home.config())?;
        config.unknown.iter().for_each(|note| self.warn(note));
        Ok(config)
    }

    /// Runs `decision` in one transaction, and then wakes the waiters whom it let move.
    fn decide<T>(&self, decision: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        let config = self.config();
        let (value, to_wake) = self.store.write(|tx| {
            let turn = Transaction::begin(tx, &*self.machine, &config);
            Ok((decision(&turn)?, turn.waiters_to_wake()?))
        })?;
        to_wake.iter().for_each(|waiter| self.machine.wake(waiter));
        Ok(value)
    }

    /// Says it once, however long the wait in which it keeps coming up.
    fn warn(&self, text: &str) {
        if self.warned.borrow_mut().insert(text.to_owned()) {
            self.reporter.warn(text);
        }
    }

    fn check_interrupt(&self) -> Result<()> {
        if self.interrupt.is_cancelled() {
            Err(Code::Interrupted.because("interrupted").hint("run it again"))
        } else {
            Ok(())
        }
    }
}

/// What a platform reports is a device error, unless it only passes on one of the broker's own.
fn tool_failure(cause: anyhow::Error) -> Error {
    match cause.downcast() {
        Ok(NotInstalled(refusal)) => Error { code: Code::Device, ..refusal },
        Err(cause) => Error::classify(Code::Device, cause),
    }
}
