//! `gc`: ending what is due, and stopping what is idle.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::board::Board;
use super::discover::{LIMIT_WITH_CACHE, ListingLimit};
use super::job::PeriodicCheck;
use super::turn::Transaction;
use super::{Broker, Stop};
use crate::error::Result;
use crate::host::WakePipe;
use crate::model::{
    Chore, ChoreKind, Claim, ClaimId, Class, Device, DeviceId, EndReason, Label, Liveness, Trouble,
};
use crate::store::Tx;

/// A waiter whose process can't be seen leaves the queue after this long a silence.
const LOST: Duration = Duration::from_mins(10);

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
}

impl Broker {
    pub fn gc(&self) -> Result<Collected> {
        let config = self.config()?;
        let reclaimed = self.decide(|turn| {
            turn.drop_lost_waiters()?;
            turn.reclaim()
        })?;
        let mut stops = self.finish_chores(None, |_| true)?;
        let tried: Vec<_> = stops.iter().map(|stop| stop.udid.clone()).collect();
        for class in self.classes_with_work()? {
            self.refresh(&config, &class, ListingLimit::Normal, &PeriodicCheck::plain(self))?;
        }
        self.decide(|turn| turn.owe_idle_stops(&tried))?;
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
        for class in self.classes_with_work()? {
            match self.list_with_tool(&config, &class, LIMIT_WITH_CACHE, &PeriodicCheck::plain(self)) {
                Ok(listing) => listings.push((class, listing)),
                Err(cause) => drop(self.do_without(&class, cause, true)?),
            }
        }
        let config = Ok(config);
        self.store.rehearse(|tx| {
            let turn = Transaction::begin(tx, &*self.machine, &config);
            let mut collected = Collected { reclaimed: turn.reclaim()?, ..Collected::default() };
            listings
                .into_iter()
                .try_for_each(|(class, listing)| turn.record_listing(&class, listing, &began, None))?;
            turn.owe_idle_stops(&[])?;
            if let Some(kept) = turn.config()?.history {
                collected.pruned = tx.count_ended_before(turn.now.wall - kept)?;
            }
            for chore in tx.chores()?.iter().filter(|chore| chore.task == ChoreKind::Stop) {
                let device = tx.device(&chore.class, &chore.device)?.filter(|device| device.ours);
                collected.stopped.extend(device.map(|device| Stop::of(&device, None)));
            }
            Ok(collected)
        })
    }

    /// Gives the number of claims that left the history.
    fn prune(&self, kept: Duration) -> Result<usize> {
        let before = self.machine.now().wall - kept;
        let claims = self.in_batches(|tx| tx.prune_claims(before))?;
        let first_kept = self.store.read(|tx| tx.first_event_to_keep(before, self.now()))?;
        self.in_batches(|tx| tx.prune_events(first_kept)).map(|_| claims)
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
        for class in [Class::IOS, Class::ANDROID] {
            if self
                .store
                .read(|tx| tx.devices(&class))?
                .iter()
                .any(|device| device.ours || device.cover.is_some())
            {
                classes.push(class);
            }
        }
        Ok(classes)
    }
}

impl Transaction<'_> {
    fn reclaim(&self) -> Result<Vec<Reclaimed>> {
        let reclaimed = |Claim { id, device, device_name, label, ending, .. }| {
            Some(Reclaimed { claim_id: id, udid: device, device: device_name, label, reason: ending?.reason })
        };
        Ok(self.sweep()?.ended.into_iter().filter_map(reclaimed).collect())
    }

    pub fn drop_lost_waiters(&self) -> Result<()> {
        for waiter in self.tx.waiters()? {
            match self.machine.liveness(waiter.process) {
                Liveness::Alive => {}
                Liveness::InnerNamespace | Liveness::OuterNamespace
                    if self.now.awake.is_within(LOST, waiter.heard) => {}
                _ => self.give_up(&waiter, "died")?,
            }
        }
        Ok(())
    }

    fn owe_idle_stops(&self, already_tried: &[DeviceId]) -> Result<()> {
        let config = self.config()?;
        let board = Board::of_classes(self, config, self.live_claims()?, [Class::IOS, Class::ANDROID])?;
        let is_overdue = |device: &Device| {
            let was_used_within =
                |limit| device.idle_since.is_some_and(|since| self.now.awake.is_within(limit, since));
            device.trouble == Some(Trouble::StopFailed)
                || config.idle_shutdown.is_some_and(|limit| !was_used_within(limit))
        };
        let idle = board.classes().flat_map(|class| board.idle(class));
        idle.filter(|device| device.ours && is_overdue(device) && !already_tried.contains(&device.id))
            .try_for_each(|device| {
                self.tx.insert_chore(&Chore::owed(ChoreKind::Stop, &device.class, &device.id, self.now.awake))
            })
    }
}
