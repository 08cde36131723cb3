//! An agent's conversation, played to the hook event by event.

mod drivers;
pub mod helpers;
mod identity;
mod idleness;
mod messages;
mod subagents;
mod workspaces;
