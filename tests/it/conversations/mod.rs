//! An agent's conversation, played to the hook event by event.

mod helpers;
mod identity;
mod idleness;
mod messages;
mod programs;
mod subagents;
mod workspaces;
