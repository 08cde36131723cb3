//! `release`, and the end of an MCP server's claims.

use super::Broker;
use super::turn::Transaction;
use crate::error::Result;
use crate::model::{Chore, Claim, ClaimId, EndReason};

/// What became of one id.
pub struct Released {
    pub claim_id: ClaimId,
    /// Absent if the claim is unknown.
    pub claim: Option<Claim>,
    pub was_live: bool,
}

impl Broker {
    pub fn release(&self, ids: &[ClaimId]) -> Result<Vec<Released>> {
        self.end_claims(ids, EndReason::Released)
    }

    pub(super) fn end_claims(&self, ids: &[ClaimId], reason: EndReason) -> Result<Vec<Released>> {
        let is_theirs = |chore: &Chore| chore.claim.as_ref().is_some_and(|id| ids.contains(id));
        let (released, chore) = self.decide(|turn| {
            let release = |id: &ClaimId| {
                let (claim, was_live) = match turn.tx.claim(id)? {
                    Some(claim) if claim.ending.is_none() => {
                        (Some(self.end_seen(turn, claim, reason.clone(), None)?), true)
                    }
                    claim => (claim, false),
                };
                Ok(Released { claim_id: id.clone(), claim, was_live })
            };
            let released = ids.iter().map(release).collect::<Result<_>>()?;
            if let Err(error) = turn.config() {
                self.warn(&format!("{error}; no device is stopped until that is fixed"));
                return Ok((released, None));
            }
            // Taken at once, so that no waiter does it while this command returns as if it were done.
            Ok((released, turn.take_chore(&turn.tx.chores()?, is_theirs)?))
        })?;
        if chore.is_some() {
            self.finish_chores(chore, is_theirs)?;
        }
        Ok(released)
    }

    /// Ends a claim with a last glance at its device, which settles whose boot it is beyond doubt.
    pub(super) fn end_seen(
        &self,
        turn: &Transaction,
        claim: Claim,
        reason: EndReason,
        note: Option<String>,
    ) -> Result<Claim> {
        // Past its deadline the holder may have vanished, and then the boot's own time decides.
        let is_current = claim.boot == turn.now.boot && claim.deadline >= turn.now.awake;
        let seen = match turn.tx.device(&claim.class, &claim.device)? {
            Some(device) if is_current && claim.maker.is_none() => {
                self.platform(turn.tx, &claim.class)?.status_from_files(&device)
            }
            _ => None,
        };
        let Some(status) = seen else { return turn.end(claim, reason, note) };
        turn.note(&claim.class, &claim.device, status)?;
        let claim = turn.end(claim, reason, note)?;
        turn.change_device(&claim.class, &claim.device, |device| device.close_cover(None))?;
        Ok(claim)
    }

    /// Ends all that this process holds, in one quick transaction. A detached `gc` does the rest.
    pub fn retire(&self) -> Result<()> {
        let me = self.machine.me();
        let has_chores = self.decide(|turn| {
            for waiter in turn.tx.waiters()?.iter().filter(|waiter| waiter.process == me) {
                turn.give_up(waiter, "interrupted")?;
            }
            for claim in turn.live_claims()?.into_iter().filter(|claim| claim.is_held_by(&[me])) {
                self.end_seen(turn, claim, EndReason::ServerExit, None)?;
            }
            let chores = turn.tx.chores()?;
            for chore in chores.iter().filter(|chore| chore.worker == Some(me)) {
                turn.tx.update_chore(
                    &chore.token,
                    &Chore { worker: None, due: turn.now.awake, ..chore.clone() },
                )?;
            }
            Ok(!chores.is_empty())
        })?;
        if has_chores {
            self.leave_chores_to_gc();
        }
        Ok(())
    }
}
