//! `renew`, and the renewals that a server or a `run` makes by itself.

use serde_json::json;

use super::base::Broker;
use super::transaction::Transaction;
use super::view::ClaimView;
use crate::error::Result;
use crate::model::{Borrower, Claim, ClaimId, Event, EventKind, Timestamp, Ttl};

impl Broker {
    /// Moves the deadline to `ttl` from now. A late renewal works, unless the claim has been ended.
    pub fn renew(&self, id: &ClaimId, ttl: Option<Ttl>) -> Result<ClaimView> {
        self.refuse_device_as_id(id)?;
        self.change_own_claim(id, |txn, mut claim| {
            claim.renew(ttl.unwrap_or(claim.ttl), &txn.now);
            txn.db.save_deadline(&claim)?;
            txn.record(&renewal(&claim))?;
            // A waiter may be asleep until the old deadline, and the new one may be sooner.
            if ttl.is_some() {
                txn.note_change();
            }
            ClaimView::load(&claim, txn.db, &txn.now)
        })
    }

    /// Renews a claim that this process holds or has borrowed, but never brings its deadline forward.
    pub fn keep_alive(&self, id: &ClaimId) -> Result<()> {
        let me = self.machine.me();
        let my_run =
            |claim: &Claim| claim.borrower.map(|borrower| borrower.run).filter(|run| run.runner() == me);
        let claim = self.read_live(id)?;
        if my_run(&claim).is_none() && claim.is_deadline_far_off(self.machine.now().awake) {
            return Ok(());
        }
        self.change_own_claim(id, |txn, mut claim| {
            if let Some(run) = my_run(&claim) {
                txn.db.set_borrower(id, Some(Borrower { run, last_heartbeat: txn.now.awake }))?;
            }
            if !claim.is_deadline_far_off(txn.now.awake) {
                // These would fill the event log, so it gets one only each time the claim's age has doubled.
                let doublings = |time: Timestamp| time.since(claim.created_at).as_millis().checked_ilog2();
                let is_logged = doublings(txn.now.wall) > doublings(claim.renewed_at);
                claim.renew(claim.ttl, &txn.now);
                txn.db.save_deadline(&claim)?;
                if is_logged {
                    txn.record(&renewal(&claim))?;
                }
            }
            Ok(())
        })
    }

    fn change_own_claim<T>(
        &self,
        id: &ClaimId,
        change: impl FnOnce(&Transaction, Claim) -> Result<T>,
    ) -> Result<T> {
        self.transact(|txn| {
            txn.end_if_abandoned(id)?;
            // The refusal is a value, so that the end of an abandoned claim is committed.
            match txn.live_claim(id)? {
                Ok(claim) => change(txn, claim).map(Ok),
                Err(gone) => Ok(Err(gone)),
            }
        })?
    }
}

fn renewal(claim: &Claim) -> Event {
    EventKind::Renewed.of_claim(claim, json!({ "expires_at": claim.expires_at }))
}
