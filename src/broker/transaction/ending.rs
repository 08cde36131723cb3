//! Ending claims, and recording what must be done before their devices are granted again.

use std::time::Duration;

use serde_json::json;

use super::base::Transaction;
use super::liveness::{due, is_borrowing, live_claim};
use crate::error::{Code, Result};
use crate::model::{
    Chore, ChoreKind, ChoreState, Claim, ClaimId, EndReason, Ending, EventKind, Job, Run, Timestamp, millis,
};
use crate::store::LiveClaim;

/// How long `simctl boot` may take to start a device.
const LAUNCH_DELAY: Duration = Duration::from_secs(30);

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
                self.owe_eviction(&claim, job)?;
            }
        }
        Ok(claim)
    }

    /// Ends a live claim, and gives it back with its ending.
    pub fn end(&self, mut claim: Claim, reason: EndReason, note: Option<String>) -> Result<Claim> {
        let held = match reason {
            EndReason::Rebooted => self.now.wall.min(claim.expires_at).since(claim.created_at),
            // The device was there for the asking from then on, however long it took for somebody to come.
            EndReason::Expired => (claim.deadline + self.config()?.grace).since(claim.granted),
            _ => claim.age(&self.now),
        };
        let ending = Ending { at: self.now.wall, reason: reason.clone(), note, held };
        if !self.db.end_claim(&claim.id, &ending)? {
            return Err(Code::Internal.because(format!("claim {} was about to be ended twice", claim.id)));
        }
        let detail = json!({ "reason": reason, "note": ending.note, "held_ms": millis(held) });
        self.record(&EventKind::Ended.of_claim(&claim, detail))?;
        self.note_change();

        let may_boot_until = self.last_moment_to_boot(&claim, &reason, &self.call_off_preparation(&claim)?);
        let used_until = may_boot_until.unwrap_or(self.now.wall.min(claim.expires_at));
        self.change_device(&claim.class, &claim.device, |device| {
            device.end_claim(may_boot_until, used_until, &self.now);
            // The boot counted as ours while the claim seemed live, but its holder had gone by then.
            let is_late = device.status.boot.as_ref().is_some_and(|boot| boot.not_after > claim.expires_at);
            if reason.is_unattended() && is_late {
                device.ownership.disown();
            }
        })?;
        if reason != EndReason::Rebooted {
            for job in self.jobs_to_end(&claim, &reason) {
                self.owe_eviction(&claim, job)?;
            }
            // With no config to say whether emulators are kept, nothing is stopped.
            if claim.class.stops_on_release() && self.config().is_ok_and(|config| !config.keep_emulator) {
                self.db.insert_chore(&Chore::for_claim(ChoreKind::Stop, &claim))?;
            }
        }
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

    /// The last moment at which a boot could still have been the holder's doing.
    fn last_moment_to_boot(
        &self,
        claim: &Claim,
        reason: &EndReason,
        preparing: &[Chore],
    ) -> Option<Timestamp> {
        let is_booting = |chore: &Chore| {
            chore.kind == ChoreKind::Boot && chore.tool.is_some_and(|tool| !self.is_gone(tool))
        };
        if *reason == EndReason::Rebooted {
            return None;
        }
        if preparing.iter().any(is_booting) {
            // The tool may yet boot the device. Whoever finishes that chore ends the period.
            return Some(self.now.wall + LAUNCH_DELAY);
        }
        // Read the clock again. A tool or holder that is gone now may have booted the device since this
        // transaction began, and that boot would never be stopped or erased if it were taken for a stranger's.
        let now = self.machine.now().wall;
        Some(if reason.is_unattended() { now.min(claim.expires_at) } else { now })
    }

    /// The jobs that may still be driving the claim's device.
    fn jobs_to_end(&self, claim: &Claim, reason: &EndReason) -> impl Iterator<Item = Job> {
        // A command may release its own claim early, and carry on with other work.
        let goes_on = |job: &Job| *reason == EndReason::Released && !self.is_gone(job.command);
        let holders = claim.holder.run().and_then(Run::job).filter(|job| !goes_on(job));
        let borrowers = claim.borrower.and_then(|borrower| borrower.run.job());
        // A `run` ends its own claim only when it has seen to its job.
        holders.into_iter().chain(borrowers).filter(|job| job.runner != self.machine.me())
    }

    fn owe_eviction(&self, claim: &Claim, job: Job) -> Result<()> {
        let chore =
            Chore { job: Some(job), tool: Some(job.command), ..Chore::for_claim(ChoreKind::Evict, claim) };
        self.db.insert_chore(&chore)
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
