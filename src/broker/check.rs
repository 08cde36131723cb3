//! `check`: is this claim still mine, and is its device still there?

use super::base::Broker;
use super::discover::ListingLimit;
use super::housekeeping::PeriodicCheck;
use super::transaction::live_claim;
use super::view::ClaimView;
use crate::error::Result;
use crate::model::{Claim, ClaimId};

impl Broker {
    pub fn check(&self, id: &ClaimId) -> Result<ClaimView> {
        let class = self.read_live(id)?.class;
        // The answer is about the claim, so neither a bad config nor a failing tool may spoil it.
        if class.can_boot()
            && let Ok(config) = self.config()
            && let Err(error) =
                self.refresh(&config, &class, ListingLimit::Short, &PeriodicCheck::plain(self))
        {
            tracing::debug!("can't look at the device of claim {id}: {error}");
        }
        self.transact(|txn| {
            txn.sweep()?;
            Ok(txn.live_claim(id)?.and_then(|claim| ClaimView::load(&claim, txn.db, &txn.now)))
        })?
    }

    /// Fails if the claim has been ended. It takes no lock, and so ends nothing itself.
    pub fn peek(&self, id: &ClaimId) -> Result<()> {
        self.read_live(id).map(drop)
    }

    pub(super) fn read_live(&self, id: &ClaimId) -> Result<Claim> {
        self.store.read(|db| live_claim(db, id, self.now()))?
    }
}
