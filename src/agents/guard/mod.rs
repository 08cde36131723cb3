//! The guard: whether an agent is about to drive a device that somebody else holds.

pub mod shell;
mod target;
mod trespass;

pub use target::Target;
pub use trespass::{Agent, Trespass, find_trespass};
