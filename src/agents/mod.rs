//! All that knows a coding agent's client: its settings, its hook events, and the commands that it runs.

mod client;
pub mod guard;
pub mod hook;
pub mod identity;
pub mod setup;

pub use client::Client;
