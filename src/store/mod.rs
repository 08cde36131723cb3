//! The database, and every line of SQL.
//!
//! Locking rules:
//!
//! - Every change is one `BEGIN IMMEDIATE` transaction. A deferred one would fail at once, with no
//!   wait, when it turned from reading to writing.
//! - No outside program, file scan, port probe or terminal write happens inside a transaction.
//! - Nothing but SQLite ever closes a descriptor on the database files, since that would drop this
//!   process's locks without a word. `stat` is safe.
//!
//! SQLite itself never waits. A transaction that can't begin fails with a fault, and the verb's
//! deadline tries it again.

mod chores;
mod claims;
mod columns;
mod connection;
mod conversations;
mod devices;
mod failure;
mod files;
mod history;
mod listings;
mod lock;
#[cfg(feature = "sandbox")]
mod sdk_index;
mod tx;
mod waiters;

pub use self::claims::NewClaim;
pub use self::connection::{Pool, sqlite_version};
pub use self::history::{Bookmark, Filter, GaveUp, Usage};
pub use self::listings::{CachedChoice, Listed};
#[cfg(feature = "sandbox")]
pub use self::sdk_index::SdkIndex;
pub use self::tx::{Store, Tx, peek};
