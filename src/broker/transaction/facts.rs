//! Loading what the rule needs to know.

use std::collections::BTreeSet;

use super::base::Transaction;
use crate::config::Config;
use crate::error::Result;
use crate::model::{Chore, Claim, Class, Device, Now, Pause, Waiter};
use crate::rule::Snapshot;

/// The rows that a [`Snapshot`] borrows.
pub struct Facts<'a> {
    now: &'a Now,
    config: &'a Config,
    pub claims: Vec<Claim>,
    pub chores: Vec<Chore>,
    pauses: Vec<Pause>,
    /// The classes whose devices are loaded.
    pub classes: BTreeSet<Class>,
    devices: Vec<Device>,
    /// Empty when nobody is waiting.
    pub awaited_classes: Vec<Class>,
    pub waiting_holders: Vec<Waiter>,
}

impl Transaction<'_> {
    /// Loads the devices of `classes`, and of every class that competes with those.
    pub fn facts(&self, claims: Vec<Claim>, classes: impl IntoIterator<Item = Class>) -> Result<Facts<'_>> {
        let config = self.config()?;
        let (mut awaited_classes, mut waiting_holders) = (Vec::new(), Vec::new());
        if self.db.has_waiters()? {
            awaited_classes = self.db.awaited_classes()?;
            waiting_holders = self.db.waiting_holders(self.now.awake)?;
            waiting_holders.retain(|waiter| !self.is_gone(waiter.process));
        }
        let mut classes: BTreeSet<_> = classes.into_iter().chain(awaited_classes.clone()).collect();
        if config.memory.budget.is_some() && classes.iter().any(Class::can_boot) {
            classes.extend(Class::BOOTABLE);
        }
        let mut devices = Vec::new();
        for class in &classes {
            let mut of_class = self.db.devices(class)?;
            // Mostly there is one class, whose devices then need not be copied.
            if devices.is_empty() {
                devices = of_class;
            } else {
                devices.append(&mut of_class);
            }
        }
        let chores = self.chores()?;
        Ok(Facts {
            now: &self.now,
            config,
            claims,
            chores,
            pauses: self.db.pauses()?,
            classes,
            devices,
            awaited_classes,
            waiting_holders,
        })
    }
}

impl Facts<'_> {
    pub fn snapshot(&self) -> Snapshot<'_> {
        Snapshot {
            now: self.now,
            config: self.config,
            claims: self.claims.iter().collect(),
            chores: &self.chores,
            pauses: &self.pauses,
            devices: &self.devices,
            awaited_classes: &self.awaited_classes,
            waiting_holders: &self.waiting_holders,
            gone_workspaces: &[],
            not_idle: &[],
        }
    }
}
