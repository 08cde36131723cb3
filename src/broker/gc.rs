//! `gc`: ending what is due, and stopping what is idle.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::base::Broker;
use super::discover::{LIMIT_WITH_CACHE, ListingLimit};
use super::housekeeping::PeriodicCheck;
use super::housekeeping::Stop;
use super::transaction::Transaction;
use crate::config::Exclusion;
use crate::error::Result;
use crate::host::WakePipe;
use crate::model::{Chore, ChoreKind, Claim, ClaimId, Class, Device, DeviceId, EndReason, Label};
use crate::rule::Activity;
use crate::store::Tx;
use crate::workspace;

#[derive(Default, Serialize)]
pub struct Collected {
    pub reclaimed: Vec<Reclaimed>,
    pub stopped: Vec<Stop>,
    pub failed_to_stop: Vec<Stop>,
    /// How many claims left the history.
    pub pruned: usize,
}

#[derive(Serialize)]
pub struct Reclaimed {
    pub claim_id: ClaimId,
    pub udid: DeviceId,
    pub device: String,
    pub label: Label,
    pub reason: EndReason,
    /// The label, or the workspace's folder and branch, for people.
    #[serde(skip)]
    pub origin: String,
}

impl Broker {
    pub fn gc(&self) -> Result<Collected> {
        let config = self.config()?;
        let mut lapsed = self.store.read(|db| db.known_workspaces())?;
        lapsed.retain(workspace::has_lapsed);
        let reclaimed = self.transact(|txn| {
            for workspace in &lapsed {
                txn.db.forget_workspace(workspace)?;
            }
            txn.drop_lost_waiters()?;
            txn.reclaim()
        })?;
        let mut stops = self.finish_chores(None, |_| true)?;
        let tried: Vec<_> = stops.iter().map(|stop| stop.udid.clone()).collect();
        for class in self.classes_with_work()? {
            self.refresh(&config, &class, ListingLimit::Normal, &PeriodicCheck::plain(self))?;
        }
        self.transact(|txn| txn.owe_idle_stops(&tried))?;
        stops.append(&mut self.finish_chores(None, |_| true)?);
        WakePipe::clear_abandoned(&self.home.wake_pipes());
        let (stopped, failed_to_stop) = stops.into_iter().partition(|stop| stop.error.is_none());
        let pruned = config.history.map_or(Ok(0), |kept| self.prune(kept))?;
        Ok(Collected { reclaimed, stopped, failed_to_stop, pruned })
    }

    /// What [`gc`](Self::gc) would do.
    pub fn rehearse_gc(&self) -> Result<Collected> {
        let config = self.config()?;
        let began = self.machine.now();
        let mut listings = Vec::new();
        for class in self.classes_with_work()?.into_iter().filter(|class| config.may_ask_tool(class)) {
            match self.list_with_tool(&config, &class, LIMIT_WITH_CACHE, &PeriodicCheck::plain(self)) {
                Ok(listing) => listings.push((class, listing)),
                Err(cause) => drop(self.do_without(&class, cause, true)?),
            }
        }
        let config = Ok(config);
        self.store.rehearse(|db| {
            let txn = Transaction::begin(db, &*self.machine, &config);
            let mut collected = Collected { reclaimed: txn.reclaim()?, ..Collected::default() };
            listings
                .into_iter()
                .try_for_each(|(class, listing)| txn.record_listing(&class, listing, &began, None))?;
            txn.owe_idle_stops(&[])?;
            if let Some(kept) = txn.config()?.history {
                collected.pruned = db.count_ended_before(txn.now.wall - kept)?;
            }
            for chore in txn.chores()?.iter().filter(|chore| chore.kind == ChoreKind::Stop) {
                let device = db.device(&chore.class, &chore.device)?.filter(Device::is_ours);
                collected.stopped.extend(device.map(|device| Stop::of(&device, None)));
            }
            Ok(collected)
        })
    }

    /// Gives the number of claims that left the history.
    fn prune(&self, kept: Duration) -> Result<usize> {
        let before = self.machine.now().wall - kept;
        let claims = self.in_batches(|db| db.prune_claims(before))?;
        let first_kept = self.store.read(|db| db.first_event_to_keep(before, self.now()))?;
        self.in_batches(|db| db.prune_events(first_kept)).map(|_| claims)
    }

    fn in_batches(&self, delete: impl Fn(&Tx) -> Result<usize>) -> Result<usize> {
        let mut total = 0;
        loop {
            let began = Instant::now();
            match self.store.write(&delete)? {
                0 => return Ok(total),
                deleted => total += deleted,
            }
            // The lock has no queue, so others get it only while it is left alone.
            std::thread::sleep(began.elapsed());
            self.check_interrupt()?;
        }
    }

    /// The classes in which a device of ours may be running. Cron need not start a tool for the others.
    fn classes_with_work(&self) -> Result<Vec<Class>> {
        let mut classes = Vec::new();
        for class in Class::BOOTABLE {
            if self.store.read(|db| db.devices(&class))?.iter().any(|device| device.ownership.may_be_ours()) {
                classes.push(class);
            }
        }
        Ok(classes)
    }
}

impl Transaction<'_> {
    fn reclaim(&self) -> Result<Vec<Reclaimed>> {
        let reclaimed = |claim: Claim| {
            Some(Reclaimed {
                origin: claim.origin().name(),
                claim_id: claim.id,
                udid: claim.device,
                device: claim.device_name,
                label: claim.label,
                reason: claim.ending?.reason,
            })
        };
        Ok(self.sweep()?.ended.into_iter().filter_map(reclaimed).collect())
    }

    fn owe_idle_stops(&self, already_tried: &[DeviceId]) -> Result<()> {
        let facts = self.facts(self.live_claims()?, Class::BOOTABLE)?;
        let snapshot = facts.snapshot();
        let is_overdue = |device: &Device| {
            let was_used_within =
                |limit| device.idle_since.is_some_and(|since| self.now.awake.is_within(limit, since));
            // Nobody can claim an outdated simulator again, and `provision --prune` needs it stopped.
            let is_outdated = snapshot.config.exclusion(device) == Some(Exclusion::Outdated);
            is_outdated || snapshot.config.idle_shutdown.is_some_and(|limit| !was_used_within(limit))
        };
        for device in snapshot.devices.iter().filter(|it| !it.has_vanished && !already_tried.contains(&it.id))
        {
            let activity = snapshot.activity(device);
            if activity == Activity::WontStop || (activity == Activity::Idle && is_overdue(device)) {
                self.db.insert_chore(&Chore::owed(ChoreKind::Stop, &device.class, &device.id))?;
            }
        }
        Ok(())
    }
}
