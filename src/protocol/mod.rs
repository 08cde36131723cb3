//! The Model Context Protocol on stdio, as both the broker's server and the sandbox's speak it.

pub mod arguments;
pub mod reply;
pub mod schema;
pub mod stdio;
mod wire;

use std::time::Duration;

/// Some clients give up on a call at 60 s. This leaves time to reply within 50.
pub const CALL_LIMIT: Duration = Duration::from_secs(45);
