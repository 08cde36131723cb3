//! All that knows a coding agent's client: its settings, its hook events, and the commands that it runs.

pub mod guard;
pub mod hook;
pub mod identity;
pub mod notes;
pub mod setup;

pub use self::identity::Client;
