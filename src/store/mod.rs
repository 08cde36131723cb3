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
//! A binary of another version may be using the same database. So a row is updated and never
//! replaced, which would wipe columns that only a newer binary knows, and a row that this binary
//! can't understand is skipped.

mod busy;
mod chores;
mod claims;
mod columns;
mod connection;
mod conversations;
mod devices;
mod events;
mod failure;
mod files;
mod folder_lock;
mod history;
mod listings;
mod open;
mod past;
mod pauses;
mod peek;
mod provisioned;
mod read_only;
#[cfg(feature = "sandbox")]
mod sdk_index;
mod source;
mod stats;
mod tx;
mod waiters;
mod workspaces;

pub use busy::{BUSY_LIMIT, LockWait, Observer, SHORT_LIMIT, Urgency};
pub use claims::{LiveClaim, NewClaim};
pub use connection::{Pool, Store, sqlite_version};
pub use failure::{is_passing, leaves_readable};
pub use history::{Bookmark, Filter, GaveUp};
pub use listings::Listed;
pub use peek::peek;
#[cfg(feature = "sandbox")]
pub use sdk_index::SdkIndex;
pub use stats::Usage;
pub use tx::Tx;
