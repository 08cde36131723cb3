//! `simbroker sandbox`

mod command;
mod input;
mod ios;
mod run;
mod status;
mod verify;

pub use self::command::{SandboxCommand, dispatch};
