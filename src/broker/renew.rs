//! `renew` and `check`: keeping a claim, and asking whether it still stands.

use serde_json::json;

use super::base::Broker;
use super::discover::ListingLimit;
use super::housekeeping::PeriodicCheck;
use super::sweep::Sightings;
use super::transaction::{Transaction, live_claim};
use super::view::ClaimView;
use crate::deadline::LockWait;
use crate::error::{Code, Result};
use crate::model::{
    Borrower, Claim, ClaimId, Class, EndReason, Event, EventKind, StandsFor, Timestamp, Ttl, same_name,
};

impl Broker {
    /// Moves the deadline to `ttl` from now. A late renewal works, unless the claim has been ended.
    pub fn renew(&self, id: &ClaimId, ttl: Option<Ttl>) -> Result<ClaimView> {
        self.refuse_device_as_id(id)?;
        self.change_own_claim(id, |txn, mut claim| {
            claim.note_own_use(&txn.now);
            claim.renew(ttl.unwrap_or(claim.ttl), &txn.now);
            txn.db.save_use(&claim)?;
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
                txn.db.save_use(&claim)?;
                if is_logged {
                    txn.record(&renewal(&claim))?;
                }
            }
            Ok(())
        })
    }

    /// Notes that a stand-in is about to drive the claim's device for `user`, who may have asked for it as a `model`.
    /// Tells whether the claim is live, and has not served that user as another model.
    pub fn note_use(&self, claim: &Claim, user: &str, model: Option<&str>) -> Result<bool> {
        let stands_for = model.map(|model| StandsFor { user: user.to_owned(), model: model.to_owned() });
        if !claim.is_agents() && (stands_for.is_none() || stands_for == claim.stands_for) {
            return Ok(true);
        }
        let note = |txn: &Transaction| {
            let Ok(mut claim) = txn.live_claim(&claim.id)? else { return Ok(false) };
            let earlier = claim.stands_for.as_ref().filter(|earlier| earlier.user == user);
            if earlier.zip(model).is_some_and(|(earlier, model)| !same_name(&earlier.model, model)) {
                return Ok(false);
            }
            claim.stands_for = stands_for.or(claim.stands_for);
            claim.note_own_use(&txn.now);
            txn.db.save_use(&claim).map(|()| true)
        };
        self.deadline.with_lock_wait(LockWait::Short, || self.transact(note))
    }

    fn change_own_claim<T>(
        &self,
        id: &ClaimId,
        change: impl FnOnce(&Transaction, Claim) -> Result<T>,
    ) -> Result<T> {
        // Its holder has just shown up, so its deadline no longer counts.
        let is_abandoned = |claim: &Claim, reason: &EndReason| claim.id == *id && reason.is_abandonment();
        self.sweep_some_and(&mut Sightings::default(), is_abandoned, |txn, _| {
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

impl Broker {
    pub fn check(&self, id: &ClaimId) -> Result<ClaimView> {
        self.refuse_device_as_id(id)?;
        let class = self.read_live(id)?.class;
        let fully = || {
            self.look_at_devices(&class)?;
            self.sweep_and(|txn, _| {
                Ok(txn.live_claim(id)?.and_then(|claim| ClaimView::load(&claim, txn.db, &txn.now)))
            })?
        };
        let by_reading = || {
            let lapsed = self.lapsed_claims()?;
            self.look_only(|txn| {
                let claim = txn.live_claim(id)??;
                if lapsed.contains(id) {
                    let cause = format!("claim {id} on {} has expired or lost its holder", claim.device_name);
                    return Err(Code::ClaimGone
                        .because(cause)
                        .hint("stop using its device, and claim again"));
                }
                ClaimView::load(&claim, txn.db, &txn.now)
            })
        };
        self.answer(fully, by_reading)
    }

    /// The answer is about the claim, so neither a bad config nor a failing tool may spoil it.
    fn look_at_devices(&self, class: &Class) -> Result<()> {
        if class.can_boot()
            && let Ok(config) = self.config()
            && let Err(error) = self.refresh(&config, class, ListingLimit::Short, &PeriodicCheck::plain(self))
        {
            if error.code == Code::Storage {
                return Err(error);
            }
            tracing::debug!("can't look at the {class} devices: {error}");
        }
        Ok(())
    }

    /// Fails if the claim has been ended. It takes no lock, and so ends nothing itself.
    pub fn peek(&self, id: &ClaimId) -> Result<()> {
        self.read_live(id).map(drop)
    }

    /// The claim as it is now, live or ended, with a view of it after a quick look at its device.
    pub fn look_up(&self, id: &ClaimId) -> Result<Option<(Claim, ClaimView)>> {
        let Some(claim) = self.store.read(|db| db.claim(id))? else { return Ok(None) };
        if claim.ending.is_none() {
            self.look_at_held_devices(std::slice::from_ref(&claim));
        }
        let view = self.store.read(|db| ClaimView::load(&claim, db, &self.machine.now()))?;
        Ok(Some((claim, view)))
    }

    /// Notices if a device has gone down or vanished. It asks a tool only where the files don't say.
    pub(super) fn look_at_held_devices(&self, claims: &[Claim]) {
        for claim in claims.iter().filter(|claim| claim.class.can_boot() && claim.unconfirmed_by.is_none()) {
            if let Err(error) = self.look_at_held_device(claim) {
                tracing::debug!("can't look at the device of claim {}: {error}", claim.id);
            }
        }
    }

    fn look_at_held_device(&self, claim: &Claim) -> Result<()> {
        let Claim { class, device: id, .. } = claim;
        let (device, platform) =
            self.store.read(|db| Ok((db.device(class, id)?, self.platform(db, class)?)))?;
        let Some(device) = device.filter(|device| !device.has_vanished) else { return Ok(()) };
        if platform.status_from_files(&device).is_none_or(|status| status.state != device.status.state) {
            self.refresh(&*self.config()?, class, ListingLimit::Short, &PeriodicCheck::plain(self))?;
        }
        Ok(())
    }

    fn read_live(&self, id: &ClaimId) -> Result<Claim> {
        self.store.read(|db| live_claim(db, id, self.now()))?
    }
}
