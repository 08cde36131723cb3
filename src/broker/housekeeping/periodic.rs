//! What slow work checks while it waits for a tool.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::broker::base::Broker;
use crate::error::Result;
use crate::host::CancelCheck;

/// Ends slow work when its caller leaves, and runs a check of its own once a second.
pub struct PeriodicCheck<'a> {
    pub(super) broker: &'a Broker,
    each_second: Box<dyn Fn() -> Result<()> + 'a>,
    checked: Cell<Instant>,
}

impl<'a> PeriodicCheck<'a> {
    pub fn new(broker: &'a Broker, each_second: impl Fn() -> Result<()> + 'a) -> Self {
        Self { broker, each_second: Box::new(each_second), checked: Cell::new(Instant::now()) }
    }

    pub fn plain(broker: &'a Broker) -> Self {
        Self::new(broker, || Ok(()))
    }

    pub fn run(&self) -> Result<()> {
        self.broker.check_interrupt()?;
        if self.checked.get().elapsed() >= Duration::from_secs(1) {
            (self.each_second)()?;
            self.checked.set(Instant::now());
        }
        Ok(())
    }
}

impl CancelCheck for PeriodicCheck<'_> {
    fn check(&self) -> anyhow::Result<()> {
        Ok(self.run()?)
    }
}
