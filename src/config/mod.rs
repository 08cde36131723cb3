//! `config.json`: capacities, the pool, and housekeeping.

mod declared;
mod file;
mod parse;
mod pool;
mod reader;
mod settings;

pub use file::is_being_saved;
#[cfg(test)]
pub use parse::parse;
pub use pool::Exclusion;
pub use settings::Config;
