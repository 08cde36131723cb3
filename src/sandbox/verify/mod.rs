//! The static check, which compares a snippet with the SDK's declarations and runs nothing.
//!
//! `declarations` reads the SDK's `.d.ts` files once, into the SQLite file that `index` queries. For each
//! snippet, `walk` follows types through the code and asks `resolve` about every name. `verdict` then
//! decides which of the problems are errors.

mod cache;
mod checker;
mod declarations;
mod index;
mod limits;
mod model;
mod nesting;
mod parse;
mod repair;
mod report;
mod resolve;
mod runtime;
mod suggest;
#[cfg(test)]
mod tests;
mod value;
mod verdict;
mod version;
mod walk;

pub use self::checker::Checker;
pub use self::report::{Report, Severity};
pub use self::version::OsVersion;
