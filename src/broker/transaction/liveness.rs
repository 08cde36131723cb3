//! Whether a claim still stands. Nothing here changes anything, so a reader with no lock may ask too.

use std::time::Duration;

use crate::error::{Code, Result};
use crate::host::Machine;
use crate::model::{
    Awake, Borrower, Claim, ClaimId, EndReason, Holder, Liveness, PidSpace, Run, Timestamp, brief,
};
use crate::store::{LiveClaim, Tx};

/// How long a `run --claim` in a private pid namespace may be silent before it counts as gone.
const BORROWER_SILENCE: Duration = Duration::from_secs(15);

/// Why the claim must end now, if it must.
pub fn due(live: &LiveClaim, machine: &dyn Machine, now: Awake) -> Option<EndReason> {
    let claim = &live.claim;
    if live.was_rebooted {
        return Some(EndReason::Rebooted);
    }
    if claim.unconfirmed_by.is_some_and(|process| machine.liveness(process) == Liveness::Gone) {
        return Some(EndReason::HolderDied);
    }
    match (claim.holder.process().map(|holder| machine.liveness(holder)), claim.holder) {
        // A living `run` ends its own claim, once the rest of its job has ended. One that is suspended can't.
        (Some(Liveness::Gone), Holder::Run(run)) if machine.liveness(run.runner()) == Liveness::Alive => {
            machine.is_stopped(run.runner()).then_some(EndReason::Released)
        }
        (Some(Liveness::Gone), _) => Some(EndReason::HolderDied),
        (Some(Liveness::Alive | Liveness::OuterNamespace), _) => None,
        (Some(Liveness::InnerNamespace) | None, _) => {
            let is_borrowed = claim.borrower.is_some_and(|borrower| is_borrowing(borrower, machine, now));
            (live.is_past_grace && !is_borrowed).then_some(EndReason::Expired)
        }
    }
}

/// Whether a `run --claim`, or its command, is still at work.
pub fn is_borrowing(borrower: Borrower, machine: &dyn Machine, now: Awake) -> bool {
    let runner = borrower.run.runner();
    match (machine.liveness(runner), borrower.run) {
        (Liveness::Alive, _) => true,
        (Liveness::Gone, Run::Starting(_)) => false,
        (Liveness::Gone, Run::Started(job)) => machine.liveness(job.command) != Liveness::Gone,
        (Liveness::InnerNamespace | Liveness::OuterNamespace, _) => {
            runner.space == PidSpace::default() || now.is_within(BORROWER_SILENCE, borrower.last_heartbeat)
        }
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
