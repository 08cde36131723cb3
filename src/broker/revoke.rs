//! `revoke`: ending somebody else's claim.

use super::base::Broker;
use super::view::ClaimView;
use crate::error::{Code, Result};
use crate::model::{Claim, ClaimId, DeviceId, EndReason, Label, listed, same_name};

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
        let revoked = self.transact(|txn| {
            let mut named: Vec<_> = txn.sweep()?.live.into_iter().filter(is_named).collect();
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
