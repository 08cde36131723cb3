//! Setting coding agents up to use simbroker, and undoing that.
//!
//! A client needs a few *parts*: the server, approvals, hooks and rules. `layout` says which file
//! each part goes in, and a `Part` knows how to add itself to a file's text and how to take itself out.
//! Adding a part that is already there changes nothing, so the same code upgrades old settings and
//! tells `doctor` what is wired.
//!
//! Every change is planned before any is made, so a file that can't be edited stops them all.

mod change;
mod claude;
mod codex;
mod file;
mod hooks;
mod json;
mod layout;
mod part;
mod plan;
mod rules;
mod server;
mod state;
mod warnings;
mod wiring;

pub use change::Change;
pub use layout::{SetupScope, is_in_use};
pub use plan::{plan_removal, plan_setup};
pub use warnings::{next_steps, warnings};
pub use wiring::{Wiring, wiring};
