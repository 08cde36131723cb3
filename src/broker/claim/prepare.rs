//! Booting and erasing devices for the claims that hold them.

use std::time::Duration;

use serde_json::json;

use super::grant::Granted;
use super::lease::{Lease, Tenure};
use super::{Applicant, Standing, Step};
use crate::broker::base::Broker;
use crate::broker::discover::Failure;
use crate::broker::housekeeping::{ActiveChore, PeriodicCheck};
use crate::broker::transaction::Transaction;
use crate::broker::view::ClaimView;
use crate::deadline::LockWait;
use crate::error::{Code, Error, Result};
use crate::model::{
    Chore, ChoreKind, Claim, Device, EndReason, EventKind, Request, Status, Traces, UsedBy, Waiter, millis,
};
use crate::platform::{Platform, Unresponsive};
use crate::reporter::Progress;

/// How many devices a request tries before it gives up.
const MAX_TRIES: usize = 3;

/// A boot or erase that did not work.
struct Failed {
    claim: Claim,
    error: Error,
    is_devices_fault: bool,
}

impl Broker {
    /// Erases and boots as asked. If that fails no claim is left, and the request may go on to another device.
    pub(super) fn make_ready(&self, granted: Granted, applicant: &mut Applicant) -> Result<Step> {
        let Granted { claims, devices, warnings, mut lease } = granted;
        warnings.iter().for_each(|warning| self.warn(warning));
        let prepare = || {
            // A marker that can't be made must fail the request before its claim is printed. The hand-over
            // makes it again, since a hook may remove it meanwhile.
            let agent = applicant.request.agent.as_ref().filter(|_| applicant.request.holder.run().is_none());
            agent.map_or(Ok(()), |agent| self.create_marker(&agent.session))?;
            self.note_wiped_devices(&claims, &devices, &mut lease)?;
            let failed = self.prepare_all(&claims, &applicant.request, &mut lease)?;
            self.check_interrupt().map(|()| failed)
        };
        let error = match self.deadline.with_lock_wait(LockWait::Long, prepare) {
            Ok(None) => return Ok(Step::Done(lease)),
            // The claim is not this process's to end.
            Ok(Some(failed)) if lease.is_borrowed() => failed.error,
            Ok(Some(failed)) => match self.try_another_device(&claims, failed, applicant) {
                Ok(()) => return Ok(Step::Again),
                Err(error) => error,
            },
            Err(error) => error,
        };
        if error.may_pass() && !self.deadline.left().is_zero() {
            // If the disk has filled, the claims can't be given back at once. When they can, the request takes
            // its old place in the same transaction.
            let requeue = || {
                let mut standing = applicant.standing.clone();
                lease.finish_after(self, |txn| standing.stay(txn, Waiter::HEARTBEAT), None).map(|_| standing)
            };
            applicant.standing = self.deadline.retry(requeue).inspect_err(|_| lease.withdraw(self))?;
            return Ok(Step::Again);
        }
        lease.withdraw(self);
        Err(error)
    }

    fn prepare_all(&self, claims: &[Claim], request: &Request, lease: &mut Lease) -> Result<Option<Failed>> {
        let mut steps = Vec::new();
        for (claim, need) in claims.iter().zip(&request.needs) {
            if claim.class.can_boot() {
                steps.extend(need.erase.then_some((claim, ChoreKind::Erase)));
                steps.extend(request.boot.then_some((claim, ChoreKind::Boot)));
            } else if need.erase {
                self.warn(&format!("{} is a declared device, so there is nothing to erase", claim.device));
            }
        }
        for (at, &(claim, kind)) in steps.iter().enumerate() {
            let is_last = at + 1 == steps.len();
            // The claims may have been ended meanwhile. If not, their TTL starts now.
            let start_ttls = |txn: &Transaction| {
                let load = |claim| ClaimView::load(claim, txn.db, &txn.now);
                lease.claims =
                    txn.start_ttls(claims, Duration::ZERO)?.iter().map(load).collect::<Result<_>>()?;
                Ok(())
            };
            if let Some(failed) = self.prepare(kind, claim, claims, request, is_last.then_some(start_ttls))? {
                return Ok(Some(failed));
            }
        }
        Ok(None)
    }

    /// Gives up the claims. It fails unless the request is back in the queue.
    fn try_another_device(&self, claims: &[Claim], failed: Failed, applicant: &mut Applicant) -> Result<()> {
        if !self.update(applicant, |txn, standing| give_up_claims(txn, claims, &failed, standing))? {
            return Err(applicant
                .standing
                .all_failures()
                .filter(|_| failed.is_devices_fault)
                .unwrap_or(failed.error));
        }
        // The devices that it leaves are this request's own to stop.
        let is_left = |chore: &Chore| claims.iter().any(|claim| chore.claim.as_ref() == Some(&claim.id));
        self.finish_chores_with(None, is_left, &self.keeping_place(applicant)).map(drop)
    }

    fn note_wiped_devices(&self, claims: &[Claim], devices: &[Device], lease: &mut Lease) -> Result<()> {
        let Tenure::Own(receipts) = &mut lease.tenure else { return Ok(()) };
        for (at, device) in devices.iter().enumerate() {
            if claims[at].same_device && self.note_if_wiped(&claims[at], device)? {
                (lease.claims[at].same_device, receipts[at].is_on_record) = (false, false);
            }
        }
        Ok(())
    }

    /// Tells whether the device may have been wiped by hand since its last claim. No listing shows that.
    fn note_if_wiped(&self, claim: &Claim, device: &Device) -> Result<bool> {
        let traces = self.store.read(|db| self.platform(db, &device.class))?.traces(&device.id);
        if traces.is_none_or(|traces| device.record.stamps.are_kept_in(&traces.stamps)) {
            return Ok(false);
        }
        self.transact(|txn| {
            txn.change_device(&device.class, &device.id, |device| device.record.note_disturbed())?;
            txn.db.unset_same_device(&claim.id).map(|()| true)
        })
    }

    /// One boot or erase. None of the claims that were `granted` together expires meanwhile. If it works,
    /// `then` runs in the transaction that records that.
    fn prepare(
        &self,
        kind: ChoreKind,
        claim: &Claim,
        granted: &[Claim],
        request: &Request,
        then: Option<impl FnOnce(&Transaction) -> Result<()>>,
    ) -> Result<Option<Failed>> {
        // Making a platform looks for its tools on disk, so that is done with no lock.
        let platform = self.store.read(|db| self.platform(db, &claim.class))?;
        let (chore, device) = self.transact(|txn| {
            txn.start_ttls(granted, kind.allowance())?;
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
        work.headless = request.headless;
        let result = match kind {
            ChoreKind::Erase => self.erase(&device, &*platform, &work),
            _ => self.boot(claim, &device, &*platform, &work),
        };

        let (cause, is_devices_fault) = match result.map_err(Failure::of) {
            Ok(status) => {
                let took = self.machine.now().awake.since(began);
                let traces = platform.traces(&device.id);
                // The boot is recorded even if the claim has just ended, so that it counts as ours.
                let outcome = work.finish(|txn, chore| {
                    record_success(txn, chore, status, traces, work.has_launched.get(), took)?;
                    match then.map_or(Ok(()), |then| then(txn)) {
                        Err(gone) if gone.code == Code::ClaimGone => Ok(Err(gone)),
                        other => other.map(Ok),
                    }
                });
                return outcome?.map(|()| None);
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
            if is_devices_fault && txn.live_claim(&claim.id)?.is_ok() {
                txn.change_device(&claim.class, &claim.device, |device| device.note_failure(txn.now.wall))?;
                // The cause may be one that no file shows, such as a runtime that has been removed.
                txn.db.distrust_listing(&claim.class)?;
            }
            Ok(())
        });
        // A chore that was taken over has most likely lost its claim.
        recorded.or_else(|_| self.peek(&claim.id))?;
        Ok(Some(Failed { claim: claim.clone(), error, is_devices_fault }))
    }

    /// A device of ours that is running but dead is restarted once, unless its holder is driving it all the same.
    fn boot(
        &self,
        claim: &Claim,
        device: &Device,
        platform: &dyn Platform,
        work: &ActiveChore,
    ) -> anyhow::Result<Status> {
        let cause = match platform.boot(device, work) {
            Err(cause) if cause.is::<Unresponsive>() => cause,
            outcome => return outcome,
        };
        if claim.borrower.is_some() && self.may_have_driver(claim)? {
            return Err(cause);
        }
        let Some(device) = work.record_status(platform.status(device, work)?)?.filter(Device::is_ours) else {
            return Err(cause);
        };
        self.warn(&format!("restarting {device}: {cause}"));
        self.stop(&device, platform, work)?;
        let status = platform.boot(&Device { status: Status::DOWN, ..device.clone() }, work)?;
        // It is running now, so this checks it.
        platform.boot(&Device { status, ..device }, work)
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

/// Ends the claim whose device failed. Tells whether the request will try another device.
fn give_up_claims(
    txn: &Transaction,
    granted: &[Claim],
    failed: &Failed,
    standing: &mut Standing,
) -> Result<bool> {
    let claim = &failed.claim;
    txn.end(txn.live_claim(&claim.id)??, EndReason::BootFailed, Some(failed.error.message.clone()))?;
    if !failed.is_devices_fault {
        return Ok(false);
    }
    // It may be half up, and taking memory.
    if !txn.chores()?.iter().any(|chore| chore.device == claim.device && chore.kind == ChoreKind::Stop) {
        txn.db.insert_chore(&Chore::for_claim(ChoreKind::Stop, claim))?;
    }
    standing.failures.push(failed.error.clone());
    if standing.failures.len() >= MAX_TRIES {
        return Ok(false);
    }
    for need in standing.waiter.needs.iter_mut().filter(|need| need.class == claim.class) {
        need.failed.push(claim.device.clone());
    }
    standing.deferring_since = None;
    standing.stay(txn, Waiter::HEARTBEAT)?;
    // A request is granted whole, and holding part of it while waiting for the rest could deadlock.
    for other in granted {
        if let Ok(other) = txn.live_claim(&other.id)? {
            txn.end(other, EndReason::Released, None)?;
        }
    }
    Ok(true)
}
