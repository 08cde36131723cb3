//! simbroker leases iOS simulators and Android emulators to terminals, CI jobs and coding agents.
//!
//! Its interfaces are the command line, the MCP server and the SQL views. The library exists to
//! serve the binary; `docs/design.md` is the guide to its modules.

mod agents;
mod aim;
mod broker;
mod cli;
mod config;
mod deadline;
mod error;
mod home;
#[allow(unsafe_code)]
mod host;
mod mcp;
mod model;
mod platform;
#[cfg(test)]
mod properties;
mod protocol;
mod reporter;
mod rule;
#[cfg(feature = "sandbox")]
mod sandbox;
mod store;
mod sync;
mod wording;
mod workspace;

pub use cli::main;
