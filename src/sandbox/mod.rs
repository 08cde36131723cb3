//! Runs JavaScript against the live SDK: on a claimed simulator, or on macOS in a Node child.
//!
//! It is a client of the broker like any other, and keeps nothing in the broker's database.

mod blocking;
mod check;
pub mod client;
mod download;
pub mod ios;
pub mod macos;
mod outcome;
mod package;
pub mod registry;
mod sdk;
pub mod server;
mod snippet;
mod verify;

pub use self::check::Check;
pub use self::outcome::SnippetOutcome;
pub use self::sdk::Sdk;
pub use self::snippet::{MAX_CODE_BYTES, Snippet, SourceCode, Timeout};
pub use self::verify::{OsVersion, Report, Severity};
