//! Passing granted claims to the caller. Until that is confirmed, they end with this process, so that
//! a caller that is killed before it learns their ids leaves nothing behind.

use crate::broker::base::Broker;
use crate::broker::transaction::live_claim;
use crate::broker::view::ClaimView;
use crate::error::Result;
use crate::model::{Borrower, ClaimId, EndReason, Job, Run};

/// Claims whose devices are ready.
#[must_use]
pub struct Handover {
    pub views: Vec<ClaimView>,
    /// Whether the claim is somebody else's, and is only lent to this `run --claim`.
    pub is_borrowed: bool,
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
