//! `revoke`: ending somebody else's claim.

use super::{Broker, ClaimView};
use crate::error::{Code, Result};
use crate::model::{Claim, ClaimId, DeviceId, EndReason, Label, listed, same_name};

impl Broker {
    /// Ends the claim that has this id, or that is on the device with this id or name.
    /// Gives nothing if that claim has ended already, or nobody holds that device.
    pub fn revoke(&self, target: &DeviceId, reason: Option<Label>) -> Result<Option<ClaimView>> {
        let as_claim = ClaimId::trusted(target.as_str());
        let (revoked, is_known) = self.decide(|turn| {
            let is_named = |claim: &Claim| {
                claim.id == as_claim
                    || [claim.device.as_str(), &claim.device_name]
                        .iter()
                        .any(|name| same_name(name, target.as_str()))
            };
            let mut named: Vec<_> = turn.sweep()?.live.into_iter().filter(is_named).collect();
            if named.len() > 1 {
                let ids = listed(named.iter().map(|claim| format!("{} (\"{}\")", claim.id, claim.label)));
                let cause = format!("{} claims are on devices called \"{target}\": {ids}", named.len());
                return Err(Code::Usage.because(cause).hint("name one by its claim id"));
            }
            let Some(claim) = named.pop() else { return Ok((None, turn.tx.claim(&as_claim)?.is_some())) };
            let view = ClaimView::load(&claim, turn.tx, &turn.now)?;
            self.end_seen(turn, claim, EndReason::Revoked, reason.as_ref().map(Label::to_string))?;
            let chore = turn.take_chore(&turn.tx.chores()?, |chore| chore.device == view.udid)?;
            Ok((Some((view, chore)), true))
        })?;
        if !is_known {
            self.find_devices(target).map_err(|error| match error.code {
                Code::NoMatch => Code::NoMatch
                    .because(format!("no claim or device is called \"{target}\""))
                    .hint("`simbroker list` shows who holds what"),
                _ => error,
            })?;
        }
        let Some((revoked, chore)) = revoked else { return Ok(None) };
        self.finish_chores(chore, |chore| chore.device == revoked.udid)?;
        Ok(Some(revoked))
    }
}
