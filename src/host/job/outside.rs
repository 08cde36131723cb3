//! A job as any other process sees it, from its record.

use std::time::{Duration, Instant};

use super::ending::{self, GRACE, KILL_LIMIT};
use super::members::Members;
use super::token::Token;
use super::witness::{END_REQUEST, Witness};
use crate::host::process::{await_exit, is_stopped, liveness, me, signal_alone};
use crate::model::{Job, Liveness, Process};

/// Ends the job with SIGTERM, and SIGKILL after 5 s. Tells whether all of it is gone, which it can't
/// from inside a pid namespace that the job is outside of.
pub fn end_job(job: Job, meanwhile: &dyn Fn()) -> bool {
    if liveness(job.runner) == Liveness::OuterNamespace {
        return false;
    }
    let witness = find_witness(job);
    // With its `run` gone, nothing is known here of a job in an inner namespace.
    let Some(mut members) = members(job, witness) else { return true };
    let grace = witness.map_or(GRACE, |witness| ask_runner(witness, meanwhile));
    ending::end(&mut members, grace, Vec::new(), meanwhile)
}

/// Ends a process and its descendants, with SIGTERM first if there is any `grace`.
pub fn end_family(head: Process, grace: Duration) -> bool {
    ending::end(&mut Members::of_family(head), grace, Vec::new(), || {})
}

fn find_witness(job: Job) -> Option<Process> {
    if job.runner == me() || liveness(job.runner) == Liveness::Gone {
        return None;
    }
    Witness::find(&Token::of(job.runner)?, job.session.filter(|_| job.runner.space == me().space))
}

fn members(job: Job, witness: Option<Process>) -> Option<Members> {
    if job.runner.space == me().space {
        return Some(Members::of_job(job));
    }
    Some(Members::after_witness(witness?, Witness::runner_of(witness?), Token::of(job.runner)?))
}

/// Lets a working `run` end its own job: it knows orphans that nobody else can prove, and no process
/// then gets SIGTERM twice. Gives the grace that is due to whatever it leaves.
fn ask_runner(witness: Process, meanwhile: &dyn Fn()) -> Duration {
    let began = Instant::now();
    while Witness::runner_of(witness).is_some_and(|runner| !is_stopped(runner)) && !is_stopped(witness) {
        if began.elapsed() > GRACE + KILL_LIMIT {
            return Duration::ZERO;
        }
        meanwhile();
        signal_alone(witness, END_REQUEST);
        if await_exit(witness, Duration::from_millis(100)) {
            break;
        }
    }
    GRACE
}
