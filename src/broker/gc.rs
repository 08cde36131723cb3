//! `gc`: ending what is due, stopping what is idle, and deleting the made devices that nobody needs.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::base::Broker;
use super::discover::{LIMIT_WITH_CACHE, ListingLimit};
use super::housekeeping::ChoreReport;
use super::housekeeping::PeriodicCheck;
use super::transaction::Transaction;
use crate::error::Result;
use crate::host::{self, WakePipe};
use crate::model::{
    Chore, ChoreKind, Claim, ClaimId, Class, Creator, Device, DeviceId, EndReason, Label, Megabytes, Need,
    Timestamp,
};
use crate::platform::EmulatorLog;
use crate::rule;
use crate::store::Tx;
use crate::workspace;

/// With less free, a made device whose workspace or runtime is gone is not kept for a while.
pub const LOW_DISK: Megabytes = Megabytes::from_gb(10.0);
/// How long the record of a device is kept after no listing shows it, and that of a conversation after its last event.
const KEEP_RECORDS: Duration = Duration::from_hours(30 * 24);

/// What a look at the disk says of one made device.
struct MadeDevice {
    class: Class,
    id: DeviceId,
    workspace_gone_by: Option<Timestamp>,
    is_short_of_disk: bool,
}

#[derive(Default, Serialize)]
pub struct Collected {
    pub reclaimed: Vec<Reclaimed>,
    pub stopped: Vec<ChoreReport>,
    pub failed_to_stop: Vec<ChoreReport>,
    pub deleted: Vec<ChoreReport>,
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
        let mut gone =
            self.store.write(|db| db.delete_damaged_waiters().and_then(|()| db.known_workspaces()))?;
        gone.retain(|name| workspace::is_gone(&workspace::identify(name)));
        let (reclaimed, forgotten) = self.sweep_and(|txn, swept| {
            for workspace in &gone {
                txn.db.forget_workspace(workspace)?;
            }
            txn.db.prune_device_records(txn.now.wall - KEEP_RECORDS)?;
            txn.drop_lost_waiters()?;
            let reclaimed = swept.ended.into_iter().filter_map(Reclaimed::of).collect();
            Ok((reclaimed, txn.db.prune_conversations(txn.now.wall - KEEP_RECORDS)?))
        })?;
        forgotten.iter().try_for_each(|session| self.remove_marker(session))?;
        let mut reports = self.finish_chores(None, |_| true)?;
        let tried: Vec<_> = reports.iter().map(|report| report.udid.clone()).collect();
        let made = self.look_at_made_devices()?;
        for class in self.classes_with_work(&made)? {
            self.refresh(&config, &class, ListingLimit::Normal, &PeriodicCheck::plain(self))?;
        }
        self.transact(|txn| txn.owe_deletions(&made, &tried).and_then(|()| txn.owe_idle_stops(&tried)))?;
        reports.append(&mut self.finish_chores(None, |_| true)?);
        EmulatorLog::trim_all(&self.home.emulator_logs());
        // What has just failed is not worth a process of its own.
        if self.gc_due_in(Duration::ZERO)?.iter().any(|wait| !wait.is_zero()) {
            self.ensure_sleeping_gc();
        }
        WakePipe::clear_abandoned(&self.home.wake_pipes());

        let pruned = config.history.map_or(Ok(0), |kept| self.prune(kept))?;
        let mut collected = Collected { reclaimed, pruned, ..Collected::default() };
        for report in reports {
            match (report.kind, &report.error) {
                (ChoreKind::Delete, None) => collected.deleted.push(report),
                (ChoreKind::Delete, Some(cause)) => {
                    self.warn(&format!("can't delete {}: {cause}", report.device))
                }
                (_, None) => collected.stopped.push(report),
                (_, Some(_)) => collected.failed_to_stop.push(report),
            }
        }
        Ok(collected)
    }

    fn look_at_made_devices(&self) -> Result<Vec<MadeDevice>> {
        let mut seen = Vec::new();
        for class in Class::BOOTABLE {
            let (devices, platform) =
                self.store.read(|db| Ok((db.devices(&class)?, self.platform(db, &class)?)))?;
            for device in devices {
                let Some(made) = device.record.made() else { continue };
                let free_space = platform.folder_of(&device.id).and_then(|folder| host::free_space(&folder));
                seen.push(MadeDevice {
                    workspace_gone_by: made
                        .workspace
                        .as_ref()
                        .and_then(|id| workspace::gone_by(id, made.volume.as_deref())),
                    is_short_of_disk: free_space.is_some_and(|free| free < LOW_DISK),
                    class: device.class,
                    id: device.id,
                });
            }
        }
        Ok(seen)
    }

    /// What [`gc`](Self::gc) would do.
    pub fn rehearse_gc(&self) -> Result<Collected> {
        let config = self.config()?;
        let began = self.machine.now();
        let mut listings = Vec::new();
        let made = self.look_at_made_devices()?;
        for class in self.classes_with_work(&made)?.into_iter().filter(|class| config.may_ask_tool(class)) {
            match self.list_with_tool(&config, &class, LIMIT_WITH_CACHE, &PeriodicCheck::plain(self)) {
                Ok(listing) => listings.push((class, listing)),
                Err(cause) => drop(self.do_without(&class, cause, true)?),
            }
        }
        let (config, lapsed) = (Ok(config), self.lapsed_claims()?);
        self.store.rehearse(|db| {
            let txn = Transaction::begin(db, &*self.machine, &config);
            let mut collected = Collected::default();
            for live in txn.unended_claims()?.into_iter().filter(|live| lapsed.contains(&live.claim.id)) {
                if let Some(reason) = rule::due(&live, txn.machine, txn.now.awake) {
                    collected.reclaimed.extend(Reclaimed::of(txn.end(live.claim, reason, None)?));
                }
            }
            listings
                .into_iter()
                .try_for_each(|(class, listing)| txn.record_listing(&class, listing, &began, None))?;
            txn.owe_deletions(&made, &[])?;
            txn.owe_idle_stops(&[])?;
            if let Some(kept) = txn.config()?.history {
                collected.pruned = db.count_ended_before(txn.now.wall - kept)?;
            }
            for chore in txn.chores()? {
                let Some(device) = db.device(&chore.class, &chore.device)? else { continue };
                let report = ChoreReport::of(chore.kind, &device, None);
                match chore.kind {
                    ChoreKind::Stop if device.is_ours() => collected.stopped.push(report),
                    ChoreKind::Delete => collected.deleted.push(report),
                    _ => {}
                }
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

    /// The classes in which a device may have to be stopped or deleted. Cron need not start a tool for the others.
    fn classes_with_work(&self, made: &[MadeDevice]) -> Result<Vec<Class>> {
        let mut classes = Vec::new();
        for class in Class::BOOTABLE {
            let may_go = |it: &MadeDevice| {
                it.class == class && (it.workspace_gone_by.is_some() || it.is_short_of_disk)
            };
            let devices = self.store.read(|db| db.devices(&class))?;
            if made.iter().any(may_go) || devices.iter().any(|device| device.ownership.may_be_ours()) {
                classes.push(class);
            }
        }
        Ok(classes)
    }
}

impl Reclaimed {
    fn of(ended: Claim) -> Option<Self> {
        Some(Self {
            origin: ended.origin().name(),
            claim_id: ended.id,
            udid: ended.device,
            device: ended.device_name,
            label: ended.label,
            reason: ended.ending?.reason,
        })
    }
}

impl Transaction<'_> {
    fn owe_deletions(&self, seen: &[MadeDevice], already_tried: &[DeviceId]) -> Result<()> {
        for MadeDevice { class, id, workspace_gone_by, .. } in seen {
            self.change_device(class, id, |device| {
                if let Some(Creator::OnDemand(made)) = &mut device.record.creator {
                    // Later changes beside its folder must not put the time off.
                    made.workspace_gone_since =
                        workspace_gone_by.map(|by| made.workspace_gone_since.unwrap_or(by));
                }
            })?;
        }
        let facts = self.facts(self.live_claims()?, &Class::BOOTABLE.map(Need::any))?;
        let is_short_of_disk =
            |device: &Device| seen.iter().any(|it| it.id == device.id && it.is_short_of_disk);
        for device in rule::due_for_deletion(&facts.snapshot(), is_short_of_disk) {
            if !already_tried.contains(&device.id) {
                self.db.insert_chore(&Chore::owed(ChoreKind::Delete, &device.class, &device.id))?;
            }
        }
        Ok(())
    }

    fn owe_idle_stops(&self, already_tried: &[DeviceId]) -> Result<()> {
        let facts = self.facts(self.live_claims()?, &Class::BOOTABLE.map(Need::any))?;
        for device in rule::due_for_stopping(&facts.snapshot()) {
            if !already_tried.contains(&device.id) {
                self.db.insert_chore(&Chore::owed(ChoreKind::Stop, &device.class, &device.id))?;
            }
        }
        Ok(())
    }
}
