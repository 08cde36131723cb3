//! Snippets on macOS itself, each in a Node process of its own.

mod bridge;
mod run;

pub use self::run::NodeRun;
