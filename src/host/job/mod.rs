//! The job of a `simbroker run`: its command, that command's descendants, and their orphans.
//!
//! The command stays in the process group of `run`, so that the terminal and a SIGKILL to the group
//! treat it as they would without `run`. Under xargs or make, that group also has the sibling jobs and
//! the calling script in it. So the group is never signalled, and a job is ended process by process.
//!
//! - `members` finds the processes of a job, by proof alone, and ends them: SIGTERM, and SIGKILL for those
//!   that are left after 5 s. Any process can do that from the job's record, as a revoker does.
//! - `running` is the side of `run`: it starts the command, waits for it, and ends the job.
//! - `relay` passes signals on. Its `Witness` is a helper process that shows which went to the whole group.

mod members;
mod relay;
mod running;

pub use self::members::enclosing_jobs;
pub(super) use self::members::{end_family, end_job};
pub use self::running::{JobEnd, RunningJob};
