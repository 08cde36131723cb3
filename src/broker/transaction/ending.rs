//! Ending claims, and recording what must be done before their devices are granted again.

use std::time::Duration;

use serde_json::json;

use super::Transaction;
use crate::broker::sweep::{Doubtful, Sightings};
use crate::error::{Code, Result};
use crate::model::{
    Chore, ChoreKind, ChoreState, Claim, ClaimId, DeviceId, EndReason, Ending, EventKind, LiveClaim, Run,
    Timestamp, brief, millis,
};
use crate::rule::{ClaimEnd, Queue, due, goes_by_use, is_borrowing};
use crate::store::Tx;

/// How long a process that is booting a device gets to notice that its claim has ended. It looks every second.
const TIME_TO_NOTICE: Duration = Duration::from_secs(3);

/// The claims that were live when a transaction began.
#[derive(Default)]
pub struct Swept {
    pub live: Vec<Claim>,
    pub ended: Vec<Claim>,
    /// Those whose use has just been looked into.
    pub seen: Vec<ClaimId>,
    /// Those whose users the caller can't see.
    pub out_of_sight: Vec<ClaimId>,
}

impl Transaction<'_> {
    pub fn unended_claims(&self) -> Result<Vec<LiveClaim>> {
        self.db.live_claims(&self.now, self.config().ok().map(|config| config.grace))
    }

    /// Oldest first, with those that are due to end.
    pub fn live_claims(&self) -> Result<Vec<Claim>> {
        self.db.claims(&self.now)
    }

    /// The outer error is the database's. The inner one says why the claim is gone.
    pub fn live_claim(&self, id: &ClaimId) -> Result<Result<Claim>> {
        live_claim(self.db, id, self.now.wall)
    }

    /// Ends the claims that are due, not in use, and `may_end`. If that takes a look at some that have not been
    /// `seen`, it changes nothing and gives those.
    pub fn sweep(
        &self,
        seen: &Sightings,
        may_end: &dyn Fn(&Claim, &EndReason) -> bool,
    ) -> Result<Result<Swept, Vec<Doubtful>>> {
        let due = |live: LiveClaim| {
            (
                due(&live, self.machine, self.now.awake).filter(|reason| may_end(&live.claim, reason)),
                live.claim,
            )
        };
        let claims: Vec<_> = self.unended_claims()?.into_iter().map(due).collect();
        let mut doubtful = Vec::new();
        for (reason, claim) in claims.iter().filter(|(_, claim)| seen.of(claim).is_none()) {
            // One that is kept would have been ended as idle, and may be as soon as its keeper has gone.
            let is_kept = || claim.keeper().is_some() && may_end(claim, &EndReason::Idle);
            if reason.as_ref().map_or_else(is_kept, |reason| goes_by_use(claim, reason)) {
                doubtful.push(Doubtful::load(claim, self.db)?);
            }
        }
        if !doubtful.is_empty() {
            return Ok(Err(doubtful));
        }

        let mut swept = Swept::default();
        for (mut reason, mut claim) in claims {
            if let Some(sighting) = seen.of(&claim) {
                let before = (claim.deadline, claim.kept.clone());
                sighting.apply_to(&mut claim, self);
                if before != (claim.deadline, claim.kept.clone()) || sighting.lost_event.is_some() {
                    self.db.save_use(&claim)?;
                }
                swept.seen.push(claim.id.clone());
                swept.out_of_sight.extend(sighting.users.is_none().then(|| claim.id.clone()));
                let is_renewed =
                    |reason: &EndReason| *reason == EndReason::Expired && claim.deadline >= self.now.awake;
                reason.take_if(|it| goes_by_use(&claim, it) && (claim.keeper().is_some() || is_renewed(it)));
            }
            match reason {
                Some(reason) => swept.ended.push(self.end(claim, reason, None)?),
                None => swept.live.push(self.without_dead_borrower(claim)?),
            }
        }
        Ok(Ok(swept))
    }

    fn without_dead_borrower(&self, mut claim: Claim) -> Result<Claim> {
        if let Some(dead) = claim.borrower.take_if(|it| !is_borrowing(*it, self.machine, self.now.awake)) {
            self.db.set_borrower(&claim.id, None)?;
            if let Some(job) = dead.run.job() {
                self.db.insert_chore(&Chore::eviction(&claim, job))?;
            }
        }
        Ok(claim)
    }

    /// Ends a live claim, and gives it back with its ending.
    pub fn end(&self, mut claim: Claim, reason: EndReason, mut note: Option<String>) -> Result<Claim> {
        let released_job = claim.holder.run().and_then(Run::job).filter(|job| {
            reason == EndReason::Released && job.runner != self.machine.me() && !self.is_gone(job.command)
        });
        let is_by_own_job = released_job.is_some_and(|job| self.machine.is_part_of(job));
        if released_job.is_some() && !is_by_own_job {
            note = Some("from outside its job".to_owned());
        }
        let end = ClaimEnd {
            is_by_own_job,
            claim: &claim,
            reason: &reason,
            now: &self.now,
            processes: self.machine,
            ender: self.machine.me(),
        };
        let config = self.config().ok();
        let held = end.held(config.map_or(Duration::ZERO, |config| config.grace));
        let ending = Ending { at: self.now.wall, reason: reason.clone(), note, held };
        if !self.db.end_claim(&claim.id, &ending)? {
            return Err(Code::Internal.because(format!("claim {} was about to be ended twice", claim.id)));
        }
        let detail = json!({ "reason": reason, "note": ending.note, "held_ms": millis(held) });
        self.record(&EventKind::Ended.of_claim(&claim, detail))?;
        self.note_change();

        let may_boot_until =
            end.last_moment_to_boot(&self.call_off_preparation(&claim)?, || self.machine.now().wall);
        let used_until = may_boot_until.unwrap_or(self.now.wall.min(claim.attended_until()));
        self.change_device(&claim.class, &claim.device, |device| {
            device.end_claim(may_boot_until, used_until, &self.now);
            // The boot counted as ours while the claim seemed live, but its holder had gone by then.
            let is_late =
                device.status.boot.as_ref().is_some_and(|boot| boot.not_after > claim.attended_until());
            if reason.is_unattended() && is_late {
                device.ownership.disown();
            }
        })?;
        for chore in end.owes(config) {
            if !(chore.kind == ChoreKind::Stop
                && reason == EndReason::Released
                && self.is_awaited(&claim.device)?)
            {
                self.db.insert_chore(&chore)?;
            }
        }
        claim.ending = Some(ending);
        Ok(claim)
    }

    /// Whether a waiter only has to come and take this very device. To stop it would waste a boot.
    fn is_awaited(&self, device: &DeviceId) -> Result<bool> {
        if !self.db.has_waiters()? {
            return Ok(false);
        }
        let facts = self.facts(self.live_claims()?, &[])?;
        let snapshot = facts.snapshot();
        self.read_queue(None, |waiters| {
            Queue::of(&snapshot, waiters).served().flat_map(|(_, devices)| devices).any(|it| it.id == *device)
        })
    }

    /// Gives whoever is booting or erasing the device a moment to stop. Returns those chores.
    fn call_off_preparation(&self, claim: &Claim) -> Result<Vec<Chore>> {
        if claim.unconfirmed_by.is_none() && claim.borrower.is_none() {
            return Ok(Vec::new());
        }
        let mut chores = self.db.chores(self.now.awake)?;
        chores.retain(|chore| chore.device == claim.device && chore.kind != ChoreKind::Evict);
        for chore in &mut chores {
            if let ChoreState::Underway { until, .. } = &mut chore.state {
                *until = (*until).min(self.now.awake + TIME_TO_NOTICE);
                self.db.update_chore(&chore.token, chore)?;
            }
        }
        Ok(chores)
    }

    /// Moves the deadlines of claims that must all still be live, to their TTL after `delay`. A borrowed claim
    /// keeps the deadline that its holder gave it.
    pub fn start_ttls(&self, claims: &[Claim], delay: Duration) -> Result<Vec<Claim>> {
        let mut started = Vec::new();
        for claim in claims {
            let mut claim = self.live_claim(&claim.id)??;
            if claim.borrower.is_none() {
                claim.extend(delay + claim.ttl.duration(), &self.now);
                self.db.save_use(&claim)?;
            }
            started.push(claim);
        }
        Ok(started)
    }
}

/// The claim, or the refusal that says why it is gone.
pub fn live_claim(db: &Tx, id: &ClaimId, now: Timestamp) -> Result<Result<Claim>> {
    let gone = |why: String| Code::ClaimGone.because(why).hint("stop using its device, and claim again");
    let Some(claim) = db.claim(id)? else { return Ok(Err(gone(format!("there is no claim {id}")))) };
    let Some(ending) = &claim.ending else { return Ok(Ok(claim)) };
    let (device, ago, at) = (&claim.device_name, brief(now.since(ending.at)), ending.at);
    Ok(Err(gone(format!("claim {id} on {device} ended {ago} ago, at {at}, because {ending}"))))
}
