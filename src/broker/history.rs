//! `history` and `stats`. They end no claim.

use std::time::Duration;

use serde::Serialize;

use super::base::Broker;
use super::claim::check_classes;
use crate::config::Config;
use crate::error::Result;
use crate::host::hostname;
use crate::model::{
    Agent, Claim, ClaimId, Class, DeviceId, EndReason, Label, Liveness, Now, Obstacle, PastRequest,
    Timestamp, Wait, Waiter, Workspace, millis,
};
use crate::rule::{Demand, Record, WhatIf, replay};
use crate::store::{Bookmark, Filter, GaveUp, Tx, Usage};

#[derive(Serialize)]
pub struct History {
    pub claims: Vec<PastClaim>,
    pub gave_up: Vec<GaveUp>,
}

/// A row of the view `claim_history`, and a little more.
#[derive(Serialize)]
pub struct PastClaim {
    pub claim_id: ClaimId,
    pub udid: DeviceId,
    pub device: String,
    pub model: Option<String>,
    pub class: Class,
    pub label: Label,
    pub pid: Option<i32>,
    pub hostname: String,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub end_reason: Option<EndReason>,
    pub waited_ms: i64,
    pub held_ms: Option<i64>,
    pub end_note: Option<String>,
    pub warm: bool,
    pub in_the_way: Vec<Obstacle>,
    pub workspace: Option<Workspace>,
    pub same_device: bool,
    pub agent: Option<Agent>,
    pub exit_status: Option<u8>,
    #[serde(skip)]
    pub origin: String,
}

impl Broker {
    /// A waiter that was killed is on record only once somebody has found it dead.
    fn record_dead_waiters(&self) -> Result<()> {
        let is_dead = |waiter: &Waiter| self.machine.liveness(waiter.process) == Liveness::Gone;
        if self.store.read(|db| db.waiters())?.iter().any(is_dead) {
            self.answer(|| self.transact(|txn| txn.drop_lost_waiters()), || Ok(()))
        } else {
            Ok(())
        }
    }

    /// All that matches, at once.
    pub fn history(&self, filter: &Filter) -> Result<History> {
        let claims = self.past_claims(filter)?.collect::<Result<_>>()?;
        Ok(History { claims, gave_up: self.waits_given_up(filter).collect::<Result<_>>()? })
    }

    /// Newest first. They are read as they are asked for.
    pub fn past_claims<'a>(
        &'a self,
        filter: &'a Filter,
    ) -> Result<impl Iterator<Item = Result<PastClaim>> + 'a> {
        self.record_dead_waiters()?;
        let claims = self.paged(filter, |db, bookmark| db.claim_history(filter, bookmark));
        Ok(claims.map(|claim| claim.map(PastClaim::from)))
    }

    /// Newest first. They are read as they are asked for.
    pub fn waits_given_up<'a>(&'a self, filter: &'a Filter) -> impl Iterator<Item = Result<GaveUp>> + 'a {
        self.paged(filter, |db, bookmark| db.waits_given_up(filter, bookmark))
    }

    fn paged<'a, T: 'a>(
        &'a self,
        filter: &Filter,
        read_page: impl Fn(&Tx, &mut Bookmark) -> Result<Vec<T>> + 'a,
    ) -> impl Iterator<Item = Result<T>> + 'a {
        let (mut bookmark, mut page) = (Bookmark::at_start(filter), Vec::new().into_iter());
        std::iter::from_fn(move || {
            if page.len() == 0 && !bookmark.is_at_end() {
                match self.store.read(|db| read_page(db, &mut bookmark)) {
                    Ok(rows) => page = rows.into_iter(),
                    Err(error) => return Some(Err(error)),
                }
            }
            page.next().map(Ok)
        })
    }
}

impl From<Claim> for PastClaim {
    fn from(claim: Claim) -> Self {
        let ending = claim.ending.as_ref();
        Self {
            origin: claim.origin().to_string(),
            pid: claim.holder.process().map(|holder| holder.pid),
            ended_at: ending.map(|ending| ending.at),
            end_reason: ending.map(|ending| ending.reason.clone()),
            held_ms: ending.map(|ending| millis(ending.held)),
            end_note: ending.and_then(|ending| ending.note.clone()),
            waited_ms: millis(claim.waited),
            claim_id: claim.id,
            udid: claim.device,
            device: claim.device_name,
            model: claim.model,
            class: claim.class,
            label: claim.label,
            hostname: claim.hostname,
            created_at: claim.created_at,
            expires_at: claim.expires_at,
            warm: claim.warm,
            in_the_way: claim.in_the_way,
            workspace: claim.workspace,
            same_device: claim.same_device,
            agent: claim.agent,
            exit_status: claim.exit_status,
        }
    }
}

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
        check_classes(&config, capacities.iter().map(|(class, _)| class))?;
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
        let mut figures = replay(record, &config, &devices, self.machine.memory().ram);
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
