//! `claim`: wait for devices, make them ready, and hand them over.
//!
//! `acquire` is the loop. Each time round it makes an `attempt`, which loads a snapshot, asks the
//! rule, and writes the result: a `grant`, a `refusal`, or a place in the queue with a `plan` for how
//! to `wait`. `supply` makes a device if there is none. After a grant, `prepare` boots and erases, and `handover` passes the claims to the caller.

mod acquire;
mod applicant;
mod attempt;
mod choice;
mod grant;
mod handover;
mod plan;
mod prepare;
mod refusal;
mod supply;
mod wait;

#[cfg(test)]
pub use applicant::Applicant;
pub use choice::Choice;
pub use handover::Handover;
pub use prepare::Preparation;
pub use refusal::unknown_class;
pub use supply::how_to_get_a_model;
