//! Booting and erasing devices for the claims that hold them.

use std::time::Duration;

use serde_json::json;

use super::applicant::Applicant;
use super::grant::Granted;
use super::handover::Handover;
use crate::broker::base::Broker;
use crate::broker::failure::Failure;
use crate::broker::housekeeping::{ActiveChore, PeriodicCheck};
use crate::broker::transaction::Transaction;
use crate::broker::view::ClaimView;
use crate::error::{Code, Error, Result};
use crate::model::{
    Chore, ChoreKind, Claim, DataStamps, Device, EndReason, EventKind, Status, Traces, UsedBy, millis,
};
use crate::platform::Platform;
use crate::reporter::Progress;

/// One boot or erase.
pub struct Preparation<'a> {
    pub kind: ChoreKind,
    pub claim: &'a Claim,
    /// The claims that were granted together with it, and itself. None of them expires meanwhile.
    pub granted: &'a [Claim],
    pub headless: bool,
}

/// A boot or erase that did not work, as the transaction that records it is told.
pub struct Failed<'a> {
    pub error: &'a Error,
    pub is_devices_fault: bool,
}

impl Broker {
    /// Erases and boots as asked. If that fails, no claim is left. It gives no handover if the
    /// applicant is back in the queue to try another device.
    pub(in crate::broker) fn make_ready(
        &self,
        granted: Granted,
        applicant: &mut Applicant,
    ) -> Result<Option<Handover>> {
        let (request, claims) = (applicant.request, &granted.claims);
        let mut steps = Vec::new();
        for (claim, need) in claims.iter().zip(&request.needs) {
            if claim.class.can_boot() {
                steps.extend(need.erase.then_some((claim, ChoreKind::Erase)));
                steps.extend(request.boot.then_some((claim, ChoreKind::Boot)));
            } else if need.erase {
                self.warn(&format!("{} is a declared device, so there is nothing to erase", claim.device));
            }
        }
        let mut handover = Handover { views: granted.views, is_borrowed: false, receipts: granted.receipts };
        let mut moves_on = false;
        let mut run_steps = || {
            for (at, device) in granted.devices.iter().enumerate() {
                if claims[at].same_device && self.note_if_wiped(&claims[at], device)? {
                    (handover.views[at].same_device, handover.receipts[at].is_on_record) = (false, false);
                }
            }
            for &(claim, kind) in &steps {
                let preparation = Preparation { kind, claim, granted: claims, headless: request.headless };
                self.prepare(&preparation, |txn, failed| {
                    moves_on = give_up_claims(txn, &preparation, &failed, applicant)?;
                    Ok(())
                })?;
            }
            if !steps.is_empty() {
                // The claims may have been ended meanwhile. If not, their TTL starts now.
                handover.views = self.transact(|txn| {
                    let claims = txn.start_ttls(claims, Duration::ZERO)?;
                    claims.iter().map(|claim| ClaimView::load(claim, txn.db, &txn.now)).collect()
                })?;
            }
            self.check_interrupt()
        };
        match run_steps() {
            Ok(()) => Ok(Some(handover)),
            Err(error) if moves_on && error.code == Code::Device => {
                // The devices that it leaves are this request's own to stop.
                let is_left =
                    |chore: &Chore| chore.claim.as_ref().is_some_and(|id| handover.ids().contains(id));
                self.finish_chores_with(None, is_left, &self.keeping_place(applicant)).map(|_| None)
            }
            Err(error) => {
                self.withdraw(&handover);
                let has_tried_enough =
                    applicant.failures.last().is_some_and(|last| last.message == error.message);
                Err(applicant.all_failures().filter(|_| has_tried_enough).unwrap_or(error))
            }
        }
    }

    /// Tells whether the device has been wiped by hand since its last claim. No listing shows that.
    fn note_if_wiped(&self, claim: &Claim, device: &Device) -> Result<bool> {
        let known = &device.record.stamps;
        if *known == DataStamps::default() {
            return Ok(false);
        }
        let traces = self.store.read(|db| self.platform(db, &device.class))?.traces(&device.id);
        if traces.is_none_or(|traces| known.are_kept_in(&traces.stamps)) {
            return Ok(false);
        }
        self.transact(|txn| {
            txn.change_device(&device.class, &device.id, |device| device.record.note_disturbed())?;
            txn.db.unset_same_device(&claim.id).map(|()| true)
        })
    }

    /// If the device tool fails, `on_failure` runs in the transaction that records it.
    pub(in crate::broker) fn prepare(
        &self,
        preparation: &Preparation,
        on_failure: impl FnOnce(&Transaction, Failed) -> Result<()>,
    ) -> Result<()> {
        let &Preparation { kind, claim, granted, headless } = preparation;
        // Making a platform looks for its tools on disk, so that is done with no lock.
        let platform = self.store.read(|db| self.platform(db, &claim.class))?;
        let (chore, device) = self.transact(|txn| {
            if claim.borrower.is_some() {
                txn.live_claim(&claim.id)??;
            } else {
                txn.start_ttls(granted, kind.allowance())?;
            }
            let device = txn.db.device(&claim.class, &claim.device)?.ok_or_else(|| {
                Code::Device.because(format!("{} has vanished", claim.device_name)).hint("claim again")
            })?;
            Ok((txn.begin_chore(Chore::for_claim(kind, claim))?, device))
        })?;

        let began = self.machine.now().awake;
        let news = Progress::of(format!(
            "{} {device}",
            if kind == ChoreKind::Erase { "erasing" } else { "booting" }
        ));
        if kind == ChoreKind::Erase || !device.is_running() {
            self.reporter.progress(&news);
        }
        let check = PeriodicCheck::new(self, || {
            self.reporter.progress(&news);
            granted.iter().try_for_each(|claim| self.keep_alive(&claim.id))
        });
        let mut work = ActiveChore::new(chore, &check);
        work.headless = headless;
        let result = match kind {
            ChoreKind::Erase => self.erase(&device, &*platform, &work),
            _ => platform.boot(&device, &work),
        };

        let (cause, is_devices_fault) = match result.map_err(Failure::of) {
            Ok(status) => {
                let took = self.machine.now().awake.since(began);
                let traces = platform.traces(&device.id);
                return work.finish(|txn, chore| {
                    record_success(txn, chore, status, traces, work.has_launched.get(), took)
                });
            }
            Err(Failure::Device(cause)) => (cause, true),
            Err(Failure::CutOff(cause) | Failure::NotInstalled(cause)) => (cause, false),
            // The device may still be on its way up or down, so the chore stays owed until it has been seen.
            Err(Failure::Broker(error)) => {
                let _ = work.put_off(Duration::ZERO);
                return Err(error);
            }
        };
        let error = Code::Device
            .because(format!("can't {kind} {}: {cause}", claim.device_name))
            .hint(cause.hint.as_deref().unwrap_or("`simbroker doctor` shows the devices that are set aside"));
        let device = self.store.read(|db| db.device(&claim.class, &claim.device)).unwrap_or_default();
        let status = device.and_then(|device| platform.status(&device, &PeriodicCheck::plain(self)).ok());
        let recorded = work.finish(|txn, _| {
            if let Some(status) = status {
                txn.record_status(&claim.class, &claim.device, status)?;
            }
            // A claim that was revoked meanwhile is the news, and its device is not to blame.
            txn.live_claim(&claim.id)?.map_or(Ok(()), |_| {
                if is_devices_fault {
                    txn.change_device(&claim.class, &claim.device, |device| {
                        device.note_failure(txn.now.wall)
                    })?;
                    // The cause may be one that no file shows, such as a runtime that has been removed.
                    txn.db.distrust_listing(&claim.class)?;
                }
                on_failure(txn, Failed { error: &error, is_devices_fault })
            })
        });
        // A chore that was taken over has most likely lost its claim.
        recorded.or_else(|_| self.peek(&claim.id))?;
        Err(error)
    }

    fn erase(&self, device: &Device, platform: &dyn Platform, work: &ActiveChore) -> anyhow::Result<Status> {
        // The grant may have gone by a cached listing, which doesn't show what a person has done since.
        let last_used = platform.traces(&device.id).and_then(|traces| traces.last_used);
        if !device.is_running() && last_used > device.last_used.max(device.record.explained_until) {
            let note_use = |device: &mut Device| device.record.note_use_by_person();
            let used = work.step(|txn, chore| txn.change_device(&chore.class, &chore.device, note_use))?;
            let config = self.config()?;
            anyhow::ensure!(
                used.is_none_or(|it| config.may_erase(&it)),
                "a person has used it since it was listed"
            );
        }
        match work.record_status(platform.status(device, work)?)? {
            Some(device) if device.is_started_outside() => {
                anyhow::bail!("somebody has started it outside a claim")
            }
            Some(device) if device.is_running() => self.stop(&device, platform, work)?,
            _ => {}
        }
        platform.erase(&Device { status: Status::DOWN, ..device.clone() }, work)
    }
}

fn record_success(
    txn: &Transaction,
    chore: &Chore,
    status: Status,
    traces: Option<Traces>,
    has_launched: bool,
    took: Duration,
) -> Result<()> {
    txn.record_status(&chore.class, &chore.device, status)?;
    txn.change_device(&chore.class, &chore.device, |device| {
        if chore.kind == ChoreKind::Erase {
            (device.record.used_by, device.went_down) = (UsedBy::ClaimsSinceErase, false);
        }
        if let Some(traces) = traces.filter(|_| !device.is_started_outside()) {
            device.record.note_own_traces(traces);
        }
        // An erase that works says nothing of whether the device will boot.
        if device.is_running() {
            device.forget_failures();
        }
    })?;
    let detail = json!({ "duration_ms": millis(took) });
    if chore.kind == ChoreKind::Erase {
        txn.record(&EventKind::Erased.of_chore(chore, detail.clone()))?;
    }
    if has_launched {
        txn.record(&EventKind::Booted.of_chore(chore, detail))?;
    }
    Ok(())
}

/// Ends the claim whose device failed. Tells whether the applicant will try another device.
fn give_up_claims(
    txn: &Transaction,
    preparation: &Preparation,
    failed: &Failed,
    applicant: &mut Applicant,
) -> Result<bool> {
    let claim = preparation.claim;
    txn.end(txn.live_claim(&claim.id)??, EndReason::BootFailed, Some(failed.error.message.clone()))?;
    if !failed.is_devices_fault {
        return Ok(false);
    }
    // It may be half up, and taking memory.
    if !txn.chores()?.iter().any(|chore| chore.device == claim.device && chore.kind == ChoreKind::Stop) {
        txn.db.insert_chore(&Chore::for_claim(ChoreKind::Stop, claim))?;
    }
    if !applicant.move_on(txn, &claim.class, &claim.device, failed.error.clone())? {
        return Ok(false);
    }
    // A request is granted whole, and holding part of it while waiting for the rest could deadlock.
    for other in preparation.granted {
        if let Ok(other) = txn.live_claim(&other.id)? {
            txn.end(other, EndReason::Released, None)?;
        }
    }
    Ok(true)
}
