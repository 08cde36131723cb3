//! Passing granted claims to the caller. Until that is confirmed, they end with this process, so that
//! a caller that is killed before it learns their ids leaves nothing behind.

use crate::broker::base::Broker;
use crate::broker::transaction::{Transaction, live_claim};
use crate::broker::view::ClaimView;
use crate::error::Result;
use crate::model::{Borrower, ClaimId, EndReason, Job, Recipient, Run};

/// Claims whose devices are ready.
#[must_use]
pub struct Handover {
    pub views: Vec<ClaimView>,
    /// Whether the claim is somebody else's, and is only lent to this `run --claim`.
    pub is_borrowed: bool,
    /// One for each claim, unless it is borrowed.
    pub receipts: Vec<Receipt>,
}

/// What goes on record once a device has been handed over, and not if its request is cancelled before that.
pub struct Receipt {
    pub recipient: Recipient,
    /// Whether the device's record says just that already.
    pub is_on_record: bool,
    /// Whether the workspace last had another device of the class, or none.
    pub is_new_to_workspace: bool,
}

impl Handover {
    pub fn ids(&self) -> Vec<ClaimId> {
        self.views.iter().map(|claim| claim.claim_id.clone()).collect()
    }
}

impl Broker {
    /// Lets the claims outlive this process. With a `job`, they last as long as that.
    pub fn confirm(&self, handover: &Handover, job: Option<Job>) -> Result<()> {
        let confirmed = self.deadline.retry(|| self.record_handover(handover, job));
        self.deadline.clear();
        confirmed
    }

    fn record_handover(&self, handover: &Handover, job: Option<Job>) -> Result<()> {
        // A `run` looks after its own claims, so their conversation needn't be followed.
        let agent = handover.views.first().and_then(|claim| claim.agent.as_ref());
        let agent = agent.filter(|_| job.is_none() && !handover.is_borrowed);
        // No waiter can move because of this, so it needs neither the config nor the queue.
        self.store.write(|db| {
            for id in handover.ids() {
                let was_live = if handover.is_borrowed {
                    let borrower =
                        job.map(|job| Borrower { run: Run::Started(job), heard: self.machine.now().awake });
                    db.set_borrower(&id, borrower)?
                } else {
                    db.confirm_claim(&id, job)?
                };
                if !was_live {
                    live_claim(db, &id, self.now())??;
                }
            }
            for (claim, receipt) in handover.views.iter().zip(&handover.receipts) {
                if !receipt.is_on_record {
                    db.set_recipient(&claim.class, &claim.udid, &receipt.recipient)?;
                }
                if let Some(workspace) = claim.workspace.as_ref().filter(|_| receipt.is_new_to_workspace) {
                    db.set_last_device(workspace, &claim.class, &claim.udid, &claim.device)?;
                }
            }
            if let Some(agent) = agent {
                self.follow(db, agent, &handover.ids())?;
            }
            Ok(())
        })?;
        agent.map_or(Ok(()), |agent| self.create_marker(&agent.session))
    }

    /// Gives back claims that could not be handed over. What can't be ended here ends with this process.
    pub fn withdraw(&self, handover: &Handover) {
        let _ = self.end_claims(&handover.ids(), EndReason::Released);
    }
}

impl Transaction<'_> {
    /// For confirmed claims whose answer never reached their caller, which therefore left nothing on the devices.
    pub fn undo_handover(&self, ids: &[ClaimId]) -> Result<()> {
        for id in ids {
            if let Some(claim) = self.live_claim(id)?.ok().filter(|claim| !claim.same_device) {
                self.change_device(&claim.class, &claim.device, |device| device.record.note_disturbed())?;
            }
        }
        Ok(())
    }
}
