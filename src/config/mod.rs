//! `config.json`: capacities, the pool, and housekeeping.

mod declared;
mod file;
mod parse;
mod pool;
mod project;
mod reader;
mod settings;

#[cfg(test)]
pub use parse::parse;
pub use pool::{DeviceOrigin, Exclusion};
pub use project::ProjectDefaults;
pub use settings::Config;
