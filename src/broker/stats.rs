//! `stats`. It ends no claim.

use std::time::Duration;

use serde::Serialize;

use super::base::Broker;
use crate::error::Result;
use crate::model::{Class, Timestamp, millis};
use crate::store::Usage;

#[derive(Serialize)]
pub struct Stats {
    /// No earlier than the first claim on record.
    pub since: Timestamp,
    pub until: Timestamp,
    pub classes: Vec<ClassStats>,
}

#[derive(Serialize)]
pub struct ClassStats {
    pub class: Class,
    pub capacity: usize,
    /// The time held, as a share of what today's capacity allows.
    pub utilisation: Option<f64>,
    #[serde(flatten)]
    pub usage: Usage,
}

impl Broker {
    pub fn stats(&self, period: Duration) -> Result<Stats> {
        self.record_dead_waiters()?;
        let (config, until) = (self.config()?, self.now());
        self.store.read(|db| {
            let since = (until - period).max(db.history_begins()?.unwrap_or(Timestamp(0))).min(until);
            let mut classes = config.classes();
            classes.extend(db.classes_used(since)?.into_iter().filter(|class| !config.has_class(class)));
            let of_class = |class: Class| {
                let (usage, capacity) = (db.usage(&class, since, until)?, config.capacity(&class));
                let offered = millis(until.since(since)) as f64 * capacity as f64;
                let utilisation = (offered > 0.0).then(|| usage.held_ms as f64 / offered);
                Ok(ClassStats { class, capacity, utilisation, usage })
            };
            Ok(Stats { since, until, classes: classes.into_iter().map(of_class).collect::<Result<_>>()? })
        })
    }
}
