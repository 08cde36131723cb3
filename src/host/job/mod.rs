//! The job of a `simbroker run`: its command, that command's descendants, and their orphans.
//!
//! The command stays in the process group of `run`, so that the terminal and a SIGKILL to the group
//! treat it as they would without `run`. Under xargs or make, that group also has the sibling jobs and
//! the calling script in it. So the group is never signalled, and a job is ended process by process.
//!
//! - `members` finds the processes of a job, by proof alone. One proof is the `token`.
//! - `ending` ends them: SIGTERM, and SIGKILL for those that are left after 5 s.
//! - `running` is the side of `run`: it starts the command, waits for it, and ends the job.
//! - `relay` passes signals on. The `witness` is a helper process that shows which went to the whole group.
//! - `outside` is the side of any other process, such as a revoker, which has only the job's record.

mod ending;
mod members;
mod outside;
mod relay;
mod running;
mod token;
mod witness;

pub(super) use outside::{end_family, end_job};
pub use running::{JobEnd, RunningJob};
