//! `config.json`: capacities, the pool, and housekeeping.

mod declared;
mod file;
mod parse;
mod pool;
mod reader;
mod settings;

#[cfg(test)]
pub use parse::parse;
pub use pool::Exclusion;
pub use settings::Config;
