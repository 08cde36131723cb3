//! `renew` and `check`: is this claim still mine?

use serde_json::json;

use super::turn::{due, live_claim};
use super::{Broker, ClaimView};
use crate::error::Result;
use crate::model::{Claim, ClaimId, EndReason, EventKind, Ttl};

impl Broker {
    /// Moves the deadline to `ttl` from now. A late renewal works, unless the claim has been ended.
    pub fn renew(&self, id: &ClaimId, ttl: Option<Ttl>) -> Result<ClaimView> {
        self.decide(|turn| {
            if let Some(standing) = turn.standings()?.into_iter().find(|standing| standing.claim.id == *id)
                && let Some(reason) =
                    due(&standing, turn.machine).filter(|reason| *reason != EndReason::Expired)
            {
                turn.end(standing.claim, reason, None)?;
            }
            let mut claim = match turn.live_claim(id)? {
                Ok(claim) => claim,
                Err(gone) => return Ok(Err(gone)),
            };
            claim.extend(ttl.unwrap_or(claim.ttl).duration(), &turn.now);
            claim.renewed_at = turn.now.wall;
            turn.tx.save_deadline(&claim)?;
            turn.record(&EventKind::Renewed.of_claim(&claim, json!({ "expires_at": claim.expires_at })))?;
            // A waiter may be asleep until the old deadline, and the new one may be sooner.
            if ttl.is_some() {
                turn.stir();
            }
            ClaimView::load(&claim, turn.tx, &turn.now).map(Ok)
        })?
    }

    /// Renews a claim of this process's own, but never brings its deadline forward.
    pub fn keep_alive(&self, id: &ClaimId) -> Result<()> {
        let claim = self.read_live(id)?;
        let is_far_off = claim.deadline > self.machine.now().awake + claim.ttl.duration();
        if is_far_off { Ok(()) } else { self.renew(id, None).map(drop) }
    }

    /// Fails if the claim has been ended. It takes no lock, and so ends nothing itself.
    pub fn peek(&self, id: &ClaimId) -> Result<()> {
        self.read_live(id).map(drop)
    }

    fn read_live(&self, id: &ClaimId) -> Result<Claim> {
        self.store.read(|tx| live_claim(tx, id, self.machine.now().wall))?
    }

    pub fn check(&self, id: &ClaimId) -> Result<ClaimView> {
        self.decide(|turn| {
            turn.sweep()?;
            Ok(turn.live_claim(id)?.and_then(|claim| ClaimView::load(&claim, turn.tx, &turn.now)))
        })?
    }
}
