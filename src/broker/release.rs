//! `release` and `revoke`, and the end of an MCP server's claims.

use super::base::Broker;
use super::sweep::DueClaims;
use super::transaction::{LeaveReason, Transaction};
use super::view::ClaimView;
use crate::error::{Code, Result};
use crate::model::{
    Chore, ChoreState, Claim, ClaimId, Device, DeviceId, EndReason, Label, Status, Traces, listed, same_name,
};
use crate::store::Tx;

/// What became of one id.
pub struct Released {
    pub claim_id: ClaimId,
    /// Absent if the claim is unknown.
    pub claim: Option<Claim>,
    pub was_live: bool,
}

/// A last look at the devices of claims that are about to end. It settles beyond doubt whose boot
/// each one is. It is taken before the transaction, since it reads files.
pub(super) struct LastLook(Vec<(Device, Option<Status>, Option<Traces>)>);

impl Broker {
    pub fn release(&self, ids: &[ClaimId]) -> Result<Vec<Released>> {
        ids.iter().try_for_each(|id| self.refuse_device_as_id(id))?;
        self.release_after(|_| Ok(()), ids, None)
    }

    /// Fails if `id` is no claim's, but names a device that is held. "There is no such claim" would make the
    /// caller think that the device was free. Nor may it stand for that claim, which may be somebody else's by now.
    pub(super) fn refuse_device_as_id(&self, id: &ClaimId) -> Result<()> {
        let mut held = self.store.read(|db| {
            if db.claim(id)?.is_some() {
                return Ok(Vec::new());
            }
            let now = self.machine.now();
            db.claims(&now)?.iter().map(|claim| ClaimView::load(claim, db, &now)).collect()
        })?;
        held.retain(|claim| {
            let names = [
                Some(claim.udid.as_str()),
                Some(claim.device.as_str()),
                claim.serial.as_deref(),
                claim.model.as_deref(),
            ];
            names.into_iter().flatten().any(|name| same_name(name, id.as_str()))
        });
        if held.is_empty() {
            return Ok(());
        }
        let claims = listed(
            held.iter().map(|claim| format!("claim {} (\"{}\")", claim.claim_id, claim.label.short())),
        );
        Err(Code::Usage
            .because(format!("\"{id}\" is a device and not a claim id. It is held as {claims}"))
            .hint("nothing was changed; if that claim is yours, pass its id"))
    }

    /// The claim, and the other live claims of its request.
    pub fn with_siblings(&self, id: ClaimId) -> Result<Vec<ClaimId>> {
        let siblings = self.store.read(|db| db.claims_granted_with(&id))?;
        Ok([id].into_iter().chain(siblings).collect())
    }

    /// Runs `first` in the same transaction. Returns when the devices have been stopped, if they must be.
    pub(super) fn release_after(
        &self,
        first: impl FnOnce(&Transaction) -> Result<()>,
        ids: &[ClaimId],
        note: Option<String>,
    ) -> Result<Vec<Released>> {
        let look = self.last_look(|db| ids.iter().filter_map(|id| db.claim(id).transpose()).collect())?;
        let is_theirs = |chore: &Chore| chore.claim.as_ref().is_some_and(|id| ids.contains(id));
        let (released, chore) = self.transact(|txn| {
            first(txn)?;
            let mut released = Vec::new();
            for id in ids {
                let mut claim = txn.db.claim(id)?;
                let live = claim.take_if(|claim| claim.ending.is_none());
                let was_live = live.is_some();
                if let Some(live) = live {
                    claim = Some(look.end(txn, live, EndReason::Released, note.clone())?);
                }
                released.push(Released { claim_id: id.clone(), claim, was_live });
            }
            // Take the first chore now. Otherwise a waiter could take it, and this command would
            // return while the device was still running.
            let chore = txn.config().map(|_| txn.take_next_chore(is_theirs));
            Ok((released, chore))
        })?;
        match chore {
            Ok(Ok(None)) => {}
            Ok(chore) => drop(self.finish_chores(chore?, is_theirs)?),
            Err(bad_config) => self.warn(&format!("{bad_config}; no device is stopped until that is fixed")),
        }
        Ok(released)
    }

    pub(super) fn last_look(&self, claims: impl FnOnce(&Tx) -> Result<Vec<Claim>>) -> Result<LastLook> {
        let now = self.machine.now();
        // Past its deadline the holder may have vanished, and then the boot's own time decides.
        let is_attended = |claim: &Claim| {
            claim.ending.is_none()
                && claim.unconfirmed_by.is_none()
                && claim.boot == now.boot
                && claim.deadline >= now.awake
        };
        let devices = self.store.read(|db| {
            let mut devices = Vec::new();
            for claim in claims(db)?.iter().filter(|claim| claim.class.can_boot() && is_attended(claim)) {
                if let Some(device) = db.device(&claim.class, &claim.device)? {
                    devices.push((device, self.platform(db, &claim.class)?));
                }
            }
            Ok(devices)
        })?;
        let seen = devices.into_iter().map(|(device, platform)| {
            let (status, traces) = (platform.status_from_files(&device), platform.traces(&device.id));
            (device, status, traces)
        });
        Ok(LastLook(seen.collect()))
    }

    /// Ends all that this process holds, in one quick transaction. A detached `gc` does the rest. A claim that is in
    /// use is left to end as that of any dead holder does.
    pub fn retire(&self) -> Result<()> {
        let me = self.machine.me();
        let own_claims = |db: &Tx| {
            let mut claims = db.claims(&self.machine.now())?;
            claims.retain(|claim| claim.holder.process() == Some(me) && claim.borrower.is_none());
            Ok(claims)
        };
        let look = self.last_look(own_claims)?;
        let due = self.store.read(|db| DueClaims::of(&own_claims(db)?, &EndReason::ServerExit, db))?;
        let unused = due.unused(&*self.machine, &self.home);
        let has_chores = self.transact(|txn| {
            for waiter in txn.db.waiters()?.iter().filter(|waiter| waiter.process == me) {
                txn.give_up(waiter, LeaveReason::Interrupted)?;
            }
            for claim in own_claims(txn.db)? {
                if unused.contains(&claim.id) || claim.unconfirmed_by.is_some() {
                    look.end(txn, claim, EndReason::ServerExit, None)?;
                }
            }
            let chores = txn.chores()?;
            for chore in chores.iter().filter(|chore| chore.worker() == Some(me)) {
                txn.db.update_chore(&chore.token, &Chore { state: ChoreState::Owed, ..chore.clone() })?;
            }
            Ok(!chores.is_empty())
        })?;
        if has_chores {
            self.leave_chores_to_gc();
        }
        Ok(())
    }
}

impl LastLook {
    /// Ends a claim with what was seen of its device, unless something newer is known by now.
    pub fn end(
        &self,
        txn: &Transaction,
        claim: Claim,
        reason: EndReason,
        note: Option<String>,
    ) -> Result<Claim> {
        let seen = self.0.iter().find(|(device, ..)| device.id == claim.device && claim.borrower.is_none());
        let Some((device, status, traces)) = seen else { return txn.end(claim, reason, note) };
        if txn.db.device(&claim.class, &claim.device)?.as_ref() != Some(device) {
            return txn.end(claim, reason, note);
        }
        if let Some(status) = status {
            txn.record_status(&claim.class, &claim.device, status.clone())?;
        }
        let claim = txn.end(claim, reason, note)?;
        txn.change_device(&claim.class, &claim.device, |device| {
            if status.is_some() {
                device.ownership.forget_ended_claim();
            }
            // What a person did meanwhile with a device that they had running is not the claim's.
            if let Some(traces) = traces.clone().filter(|_| !device.is_started_outside()) {
                device.record.note_own_traces(traces);
            }
        })?;
        Ok(claim)
    }
}

impl Broker {
    /// Ends the claim that has this id, or that is on the device with this id or name.
    /// Gives nothing if that claim has ended already, or nobody holds that device.
    pub fn revoke(&self, target: &DeviceId, reason: Option<Label>) -> Result<Option<ClaimView>> {
        let as_claim = ClaimId::trusted(target.as_str());
        let is_named = |claim: &Claim| {
            claim.id == as_claim
                || same_name(claim.device.as_str(), target.as_str())
                || same_name(&claim.device_name, target.as_str())
        };
        let look =
            self.last_look(|db| Ok(db.claims(&self.machine.now())?.into_iter().filter(is_named).collect()))?;
        let revoked = self.sweep_and(|txn, swept| {
            let mut named: Vec<_> = swept.live.into_iter().filter(is_named).collect();
            if named.len() > 1 {
                let ids =
                    listed(named.iter().map(|claim| format!("{} (\"{}\")", claim.id, claim.origin().name())));
                let cause = format!("{} claims are on devices called \"{target}\": {ids}", named.len());
                return Err(Code::Usage.because(cause).hint("name one by its claim id"));
            }
            let Some(claim) = named.pop() else { return Ok(None) };
            let view = ClaimView::load(&claim, txn.db, &txn.now)?;
            look.end(txn, claim, EndReason::Revoked, reason.as_ref().map(Label::to_string))?;
            Ok(Some((txn.take_next_chore(|chore| chore.device == view.udid)?, view)))
        })?;
        if let Some((chore, revoked)) = revoked {
            self.finish_chores(chore, |chore| chore.device == revoked.udid)?;
            return Ok(Some(revoked));
        }
        if self.store.read(|db| db.claim(&as_claim))?.is_some() {
            return Ok(None);
        }
        match self.find_devices(target) {
            Err(error) if error.code == Code::NoMatch => Err(Code::NoMatch
                .because(format!("no claim or device is called \"{target}\""))
                .hint("`simbroker list` shows who holds what")),
            found => found.map(|_| None),
        }
    }
}
