//! `stats`. It ends no claim.

use std::time::Duration;

use serde::Serialize;

use super::base::Broker;
use super::claim::unknown_class;
use crate::config::Config;
use crate::error::Result;
use crate::host::hostname;
use crate::model::{Class, Now, PastRequest, Timestamp, Wait, Waiter, millis};
use crate::rule::{Demand, Record, WhatIf, replay};
use crate::store::{Tx, Usage};

#[derive(Serialize)]
pub struct Stats {
    pub hostname: String,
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
    #[serde(flatten)]
    pub demand: Demand,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub what_if: Option<WhatIf>,
}

impl Broker {
    /// The period's requests are also replayed if there are `capacities` to suppose.
    pub fn stats(&self, period: Duration, capacities: &[(Class, usize)]) -> Result<Stats> {
        self.record_dead_waiters()?;
        let (config, now) = (self.config()?, self.machine.now());
        if let Some((unknown, _)) = capacities.iter().find(|(class, _)| !config.has_class(class)) {
            return Err(unknown_class(&config, unknown));
        }
        let (record, mut classes) = self.store.read(|db| {
            let record = load_record(db, period, &now)?;
            let classes = class_stats(db, &config, &record)?;
            Ok((record, classes))
        })?;
        if !capacities.is_empty() {
            self.add_what_if(&mut classes, &record, (*config).clone(), capacities)?;
        }
        Ok(Stats { hostname: hostname(), since: record.period.start, until: record.period.end, classes })
    }

    fn add_what_if(
        &self,
        classes: &mut [ClassStats],
        record: &Record,
        mut config: Config,
        capacities: &[(Class, usize)],
    ) -> Result<()> {
        let mut devices = Vec::new();
        for class in config.classes() {
            devices.append(&mut self.store.read(|db| db.devices(&class))?);
        }
        for (class, capacity) in capacities {
            config.set_capacity(class.clone(), *capacity);
        }
        let mut figures = replay(record, &config, &devices);
        for stats in classes.iter_mut().filter(|it| capacities.iter().any(|(class, _)| *class == it.class)) {
            stats.what_if = figures.remove(&stats.class);
        }
        Ok(())
    }
}

fn load_record(db: &Tx, period: Duration, now: &Now) -> Result<Record> {
    let until = now.wall;
    let since = (until - period).max(db.history_begins()?.unwrap_or(Timestamp(0))).min(until);
    let mut requests = db.past_requests(since, until)?;
    let waiting = db.waiters()?.into_iter().filter(|waiter| waiter.announced);
    requests.extend(waiting.map(|waiter| still_waiting(waiter, now)));
    Ok(Record { period: since..until, requests, pauses: db.past_pauses(until)? })
}

fn still_waiting(waiter: Waiter, now: &Now) -> PastRequest {
    let waited = Duration::from_millis(millis(now.awake.since(waiter.arrived)) as u64);
    PastRequest {
        needs: waiter.needs.into(),
        has_known_needs: true,
        priority: waiter.priority,
        passed_others: false,
        // It leaves a replay just before the period ends, since its wait is not in the real figures either.
        limit: Wait(waited.saturating_sub(Duration::from_millis(1))),
        arrived: now.wall - waited,
        left_queue: now.wall,
        holds: Vec::new(),
    }
}

fn class_stats(db: &Tx, config: &Config, record: &Record) -> Result<Vec<ClassStats>> {
    let (since, until) = (record.period.start, record.period.end);
    let mut classes = config.classes();
    classes.extend(db.classes_used(since)?.into_iter().filter(|class| !config.has_class(class)));
    let of_class = |class: Class| {
        let (usage, capacity) = (db.usage(&class, since, until)?, config.capacity(&class));
        let offered = millis(until.since(since)) as f64 * capacity as f64;
        let utilisation = (offered > 0.0).then(|| usage.held_ms as f64 / offered);
        let demand = Demand::of(&class, &record.requests, &record.period);
        Ok(ClassStats { class, capacity, utilisation, usage, demand, what_if: None })
    };
    classes.into_iter().map(of_class).collect()
}
