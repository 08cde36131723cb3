//! The claims that a request was granted, from their hand-over to their end.
//!
//! Until a lease is confirmed, its claims end with this process, so that a caller that is killed before it learns
//! their ids leaves nothing behind.

use std::time::{Duration, Instant};

use crate::broker::base::Broker;
use crate::broker::transaction::{Transaction, live_claim};
use crate::broker::view::ClaimView;
use crate::error::{Code, Result};
use crate::model::{
    Borrower, Claim, ClaimId, EndReason, Ending, Holder, Job, Need, PidSpace, Process, Recipient, Run, UsedBy,
};
use crate::store::Tx;

const MIN_RENEWAL_INTERVAL: Duration = Duration::from_millis(50);
/// Where a borrower's process can't be seen, its renewals are its heartbeat.
const BORROWER_HEARTBEAT: Duration = Duration::from_secs(3);

/// It is apart from the broker, since a server looks after it on another thread than the one that claimed.
#[must_use]
pub struct Lease {
    pub claims: Vec<ClaimView>,
    pub(super) tenure: Tenure,
    /// `None` if the claims are safe without renewals, or are gone.
    renewal_interval: Option<Duration>,
    last_try: Instant,
}

pub enum Tenure {
    /// With a receipt for each claim.
    Own(Vec<Receipt>),
    /// The claim is somebody else's, and is only lent to this `run --claim`.
    Borrowed,
}

/// What goes on record once a device has been handed over, and not if its request is cancelled before that.
pub struct Receipt {
    pub recipient: Recipient,
    /// Whether the device's record says just that already.
    pub is_on_record: bool,
    /// Whether the workspace last had another device of the class, or none.
    pub is_new_to_workspace: bool,
    /// A `take` is a person's, so what is done under it is no job's to erase.
    pub becomes_personal: bool,
}

impl Lease {
    pub(super) fn new(claims: Vec<ClaimView>, tenure: Tenure, holder: Holder, me: Process) -> Self {
        let by_ttl = claims.iter().map(|claim| (claim.ttl / 4).max(MIN_RENEWAL_INTERVAL)).min();
        let renewal_interval = match (&tenure, holder) {
            (Tenure::Borrowed, _) => by_ttl.map(|interval| interval.min(BORROWER_HEARTBEAT)),
            // Its claims are safe while it lives, except from those outside its pid namespace, who can't tell.
            (Tenure::Own(_), Holder::Run(_)) if me.space == PidSpace::default() => None,
            (Tenure::Own(_), _) => by_ttl,
        };
        Self { claims, tenure, renewal_interval, last_try: Instant::now() }
    }

    pub fn ids(&self) -> Vec<ClaimId> {
        self.claims.iter().map(|claim| claim.claim_id.clone()).collect()
    }

    pub fn is_borrowed(&self) -> bool {
        matches!(self.tenure, Tenure::Borrowed)
    }

    /// Lets the claims outlive this process. With a `job`, they last as long as that. If this fails, none is left.
    pub fn confirm(&self, broker: &Broker, job: Option<Job>) -> Result<()> {
        // A loan has been on record since it began, and with no job there is nothing to add.
        if self.is_borrowed() && job.is_none() {
            broker.deadline.clear();
            return Ok(());
        }
        // A `run` looks after its own claims, so their conversation needn't be followed.
        let agent = self.claims.first().and_then(|claim| claim.agent.as_ref()).filter(|_| job.is_none());
        let confirmed = broker.deadline.retry(|| {
            // No waiter can move because of this, so it needs neither the config nor the queue.
            let has_ended = broker.store.write(|db| {
                self.record_handover(broker, db, job)?;
                agent.map_or(Ok(false), |agent| broker.follow(db, agent, &self.ids()))
            })?;
            if has_ended {
                broker.sweep_and(|_, _| Ok(()))?;
                broker.leave_chores_to_gc();
            }
            agent.map_or(Ok(()), |agent| broker.create_marker(&agent.session))
        });
        broker.deadline.clear();
        confirmed.inspect_err(|_| self.withdraw(broker))
    }

    fn record_handover(&self, broker: &Broker, db: &Tx, job: Option<Job>) -> Result<()> {
        for (at, claim) in self.claims.iter().enumerate() {
            let id = &claim.claim_id;
            let was_live = match &self.tenure {
                Tenure::Own(receipts) => {
                    receipts[at].record(claim, db)?;
                    db.confirm_claim(id, job)?
                }
                Tenure::Borrowed => {
                    let last_heartbeat = broker.machine.now().awake;
                    db.set_borrower(id, job.map(|job| Borrower { run: Run::Started(job), last_heartbeat }))?
                }
            };
            if !was_live {
                live_claim(db, id, broker.now())??;
            }
        }
        Ok(())
    }

    /// How long until [`keep_alive`](Self::keep_alive) has a renewal to make, if it ever has.
    pub fn next_renewal_in(&self) -> Option<Duration> {
        Some(self.renewal_interval?.saturating_sub(self.last_try.elapsed()))
    }

    /// Renews the claims if that is due, and gives those that have ended. A failed renewal ends no claim.
    pub fn keep_alive(&mut self, broker: &Broker) -> Result<Vec<Claim>> {
        if self.next_renewal_in().is_some_and(|left| left.is_zero()) {
            self.put_off_renewal();
            let mut are_all_gone = true;
            for id in self.ids() {
                let renewed = broker
                    .keep_alive(&id)
                    .inspect_err(|error| tracing::debug!("can't renew claim {id}: {error}"));
                are_all_gone &= renewed.is_err_and(|error| error.code == Code::ClaimGone);
            }
            self.renewal_interval.take_if(|_| are_all_gone);
        }
        self.ended_claims(broker)
    }

    /// Makes the next renewal due a whole interval from now.
    pub fn put_off_renewal(&mut self) {
        self.last_try = Instant::now();
    }

    fn ended_claims(&self, broker: &Broker) -> Result<Vec<Claim>> {
        let claims: Vec<_> = broker.store.read(|db| self.ids().iter().map(|id| db.claim(id)).collect())?;
        Ok(claims.into_iter().flatten().filter(|claim| claim.ending.is_some()).collect())
    }

    /// Whether the end of one of its claims must end its job. A command may release its own claim early,
    /// and carry on with other work. Anybody else's release has a note.
    pub fn is_lost_with(&self, ended: &Claim) -> bool {
        let is_by_others = |ending: &Ending| ending.reason != EndReason::Released || ending.note.is_some();
        self.is_borrowed() || ended.ending.as_ref().is_some_and(is_by_others)
    }

    /// Releases the claims, or returns the borrowed one, once the work on them is over. Gives those that had
    /// ended already. A job's exit `status` and the `note` are for the history.
    pub fn finish(&self, broker: &Broker, status: Option<u8>, note: Option<String>) -> Result<Vec<Claim>> {
        let record = |txn: &Transaction| {
            if let Some(status) = status {
                self.own_ids().iter().try_for_each(|id| txn.db.set_exit_status(id, status))?;
            }
            txn.finish_own_evictions()
        };
        self.finish_after(broker, record, note)
    }

    /// Gives back claims that could not be handed over. What can't be ended here ends with this process.
    pub fn withdraw(&self, broker: &Broker) {
        let _ = self.finish_after(broker, |txn| txn.undo_handover(&self.own_ids()), None);
    }

    fn own_ids(&self) -> Vec<ClaimId> {
        if self.is_borrowed() { Vec::new() } else { self.ids() }
    }

    /// Runs `first` in the same transaction.
    pub(super) fn finish_after(
        &self,
        broker: &Broker,
        first: impl FnOnce(&Transaction) -> Result<()>,
        note: Option<String>,
    ) -> Result<Vec<Claim>> {
        if self.is_borrowed() {
            broker.transact(|txn| {
                first(txn).and_then(|()| self.ids().iter().try_for_each(|id| txn.take_back(id)))
            })?;
            return self.ended_claims(broker);
        }
        let released = broker.release_after(first, &self.ids(), note)?;
        Ok(released.into_iter().filter(|it| !it.was_live).filter_map(|it| it.claim).collect())
    }
}

impl Receipt {
    fn record(&self, claim: &ClaimView, db: &Tx) -> Result<()> {
        if !self.is_on_record {
            db.set_recipient(&claim.class, &claim.udid, &self.recipient)?;
        }
        if self.becomes_personal
            && let Some(before) = db.device(&claim.class, &claim.udid)?
        {
            let mut device = before.clone();
            device.record.used_by = UsedBy::Person;
            db.save_device(&device, Some(&before))?;
        }
        match claim.workspace.as_ref().filter(|_| self.is_new_to_workspace) {
            Some(workspace) => db.set_last_device(workspace, &claim.class, &claim.udid, &claim.device),
            None => Ok(()),
        }
    }
}

impl Transaction<'_> {
    /// For claims whose answer never reached their caller, which therefore left nothing on the devices.
    pub fn undo_handover(&self, ids: &[ClaimId]) -> Result<()> {
        for id in ids {
            if let Some(claim) = self.live_claim(id)?.ok().filter(|claim| !claim.same_device) {
                self.change_device(&claim.class, &claim.device, |device| device.record.note_disturbed())?;
            }
        }
        Ok(())
    }

    /// Ends this process's loan. The claim's holder gets a whole TTL from now, however long the job took.
    fn take_back(&self, id: &ClaimId) -> Result<()> {
        let Ok(mut claim) = self.live_claim(id)? else { return Ok(()) };
        if claim.borrower.is_some_and(|borrower| borrower.run.runner() == self.machine.me()) {
            self.db.set_borrower(id, None)?;
            claim.note_own_use(&self.now);
            self.db.save_use(&claim)?;
            // A waiter may be in a deadlock with the claim now, or free to end it as idle.
            self.note_change();
            self.wake_first_in_lane(&[Need::to_borrow(&claim)])?;
        }
        Ok(())
    }

    /// A `run` that has seen its job end knows better than whoever else is trying to end it.
    fn finish_own_evictions(&self) -> Result<()> {
        for chore in self.chores()? {
            if chore.job.is_some_and(|job| job.runner == self.machine.me()) {
                self.db.delete_chore(&chore.token)?;
                self.note_change();
            }
        }
        Ok(())
    }
}
