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
mod events;
mod failure;
mod files;
mod history;
mod listings;
mod lock;
mod model_choices;
mod open;
mod past;
mod pauses;
#[cfg(feature = "sandbox")]
mod sdk_index;
mod stats;
mod tx;
mod waiters;
mod workspaces;

pub use claims::NewClaim;
pub use connection::Pool;
pub use history::{Bookmark, Filter, GaveUp};
pub use listings::Listed;
pub use model_choices::CachedChoice;
pub use open::sqlite_version;
#[cfg(feature = "sandbox")]
pub use sdk_index::SdkIndex;
pub use stats::Usage;
pub use tx::{Store, Tx, peek};
