//! Ending claims, and recording what must be done before their devices are granted again.

use std::time::Duration;

use serde_json::json;

use super::Transaction;
use crate::error::{Code, Result};
use crate::model::{
    Chore, ChoreKind, ChoreState, Claim, ClaimId, EndReason, Ending, EventKind, LiveClaim, Timestamp, brief,
    millis,
};
use crate::rule::{ClaimEnd, due, is_borrowing};
use crate::store::Tx;

/// How long a process that is booting a device gets to notice that its claim has ended. It looks every second.
const TIME_TO_NOTICE: Duration = Duration::from_secs(3);

/// The claims that were live when a transaction began.
#[derive(Default)]
pub struct Swept {
    pub live: Vec<Claim>,
    pub ended: Vec<Claim>,
}

impl Transaction<'_> {
    fn unended_claims(&self) -> Result<Vec<LiveClaim>> {
        self.db.live_claims(&self.now, self.config().ok().map(|config| config.grace))
    }

    /// Oldest first, with those that are due to end.
    pub fn live_claims(&self) -> Result<Vec<Claim>> {
        self.db.claims(&self.now)
    }

    /// The claims that a sweep would leave. It ends none, so it needs no lock.
    pub fn standing_claims(&self) -> Result<Vec<Claim>> {
        let mut claims = self.unended_claims()?;
        claims.retain(|live| due(live, self.machine, self.now.awake).is_none());
        Ok(claims.into_iter().map(|live| live.claim).collect())
    }

    /// The outer error is the database's. The inner one says why the claim is gone.
    pub fn live_claim(&self, id: &ClaimId) -> Result<Result<Claim>> {
        live_claim(self.db, id, self.now.wall)
    }

    /// Ends the claims that are due.
    pub fn sweep(&self) -> Result<Swept> {
        let mut swept = Swept::default();
        for live in self.unended_claims()? {
            match due(&live, self.machine, self.now.awake) {
                Some(reason) => swept.ended.push(self.end(live.claim, reason, None)?),
                None => swept.live.push(self.without_dead_borrower(live.claim)?),
            }
        }
        Ok(swept)
    }

    /// Ends one claim if it is due for any cause but its deadline, since its holder has just shown up.
    pub fn end_if_abandoned(&self, id: &ClaimId) -> Result<()> {
        if let Some(live) = self.unended_claims()?.into_iter().find(|live| live.claim.id == *id)
            && let Some(reason) = due(&live, self.machine, self.now.awake)
            && reason != EndReason::Expired
        {
            self.end(live.claim, reason, None)?;
        }
        Ok(())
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
    pub fn end(&self, mut claim: Claim, reason: EndReason, note: Option<String>) -> Result<Claim> {
        let end = ClaimEnd {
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
        let used_until = may_boot_until.unwrap_or(self.now.wall.min(claim.expires_at));
        self.change_device(&claim.class, &claim.device, |device| {
            device.end_claim(may_boot_until, used_until, &self.now);
            // The boot counted as ours while the claim seemed live, but its holder had gone by then.
            let is_late = device.status.boot.as_ref().is_some_and(|boot| boot.not_after > claim.expires_at);
            if reason.is_unattended() && is_late {
                device.ownership.disown();
            }
        })?;
        end.owes(config).iter().try_for_each(|chore| self.db.insert_chore(chore))?;
        claim.ending = Some(ending);
        Ok(claim)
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
                self.db.save_deadline(&claim)?;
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
