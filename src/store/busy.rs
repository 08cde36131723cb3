//! Waiting for the write lock. SQLite's own handler soon sleeps 100 ms at a time, so newcomers
//! overtake those who have waited.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::failure;
use super::files::{self, FileId};
use super::folder_lock::FolderLock;
use crate::error::Result;
use crate::home::Home;
use crate::host::{self, LockHolder};
use crate::sync::lock;

/// A transaction takes under a millisecond, so this is for one whose process is stopped.
pub const BUSY_LIMIT: Duration = Duration::from_secs(10);
/// The limit for a caller that has set one of its own, or that can do without the lock.
pub const SHORT_LIMIT: Duration = Duration::from_secs(2);

/// How often a wait asks whether to go on.
const ASK_EVERY: Duration = Duration::from_millis(200);
/// The longest sleep between two tries, and so about the longest that Ctrl-C can go unnoticed.
const LONGEST_PAUSE: Duration = Duration::from_millis(400);
/// The byte of the index that SQLite locks in order to write.
const WRITE_LOCK_BYTE: i64 = 120;
/// A byte of the main file that readers share, and that `locking_mode = EXCLUSIVE` locks to keep them out.
const EXCLUSIVE_LOCK_BYTE: i64 = (1 << 30) + 2;

thread_local! {
    /// When SQLite's present wait began.
    static SINCE: Cell<Instant> = Cell::new(Instant::now());
    /// When the [`LockWait`] began that SQLite's wait is a part of, if it is.
    static OUTER_WAIT: Cell<Option<Instant>> = const { Cell::new(None) };
    static URGENCY: Cell<Urgency> = const { Cell::new(Urgency::Prompt) };
}

/// How hard a thread tries for a lock that is taken.
#[derive(Clone, Copy)]
pub enum Urgency {
    /// Somebody is waiting for the outcome.
    Prompt,
    /// For what every waiter does every few seconds. If a long queue tried promptly, it would leave
    /// the lock's holder no processor to finish on.
    Routine,
    /// It doesn't wait at all.
    Optional,
}

impl Urgency {
    pub fn applied_to<T>(self, work: impl FnOnce() -> T) -> T {
        let before = URGENCY.replace(self);
        let value = work();
        URGENCY.set(before);
        value
    }

    /// Sleeps until the next try. The jitter keeps those who wait from trying in step.
    fn sleep(self, waited: Duration) {
        let pause = match self {
            // On a machine this slow, a crowd that tried often would leave the holder no processor.
            Self::Prompt if waited > Duration::from_secs(1) => (waited / 10).min(LONGEST_PAUSE),
            Self::Prompt => (waited / 4).clamp(Duration::from_micros(100), Duration::from_millis(10)),
            Self::Routine => waited.clamp(Duration::from_millis(5), LONGEST_PAUSE),
            Self::Optional => return,
        };
        std::thread::sleep(pause.mul_f64(0.5 + f64::from(waited.subsec_nanos() % 1000) / 1000.0));
    }
}

/// SQLite's busy handler. Tells whether to try again.
pub fn wait_for_lock(tries: i32) -> bool {
    if tries == 0 {
        SINCE.set(Instant::now());
    }
    let (began, limit) = OUTER_WAIT.get().map_or((SINCE.get(), BUSY_LIMIT), |began| (began, ASK_EVERY));
    let goes_on = SINCE.get().elapsed() < limit && !matches!(URGENCY.get(), Urgency::Optional);
    if goes_on {
        URGENCY.get().sleep(began.elapsed());
    }
    goes_on
}

/// Lets SQLite wait for all of [`BUSY_LIMIT`], in work that can't be broken off and tried again.
pub fn in_one_wait<T>(work: impl FnOnce() -> T) -> T {
    let outer = OUTER_WAIT.take();
    let value = work();
    OUTER_WAIT.set(outer);
    value
}

/// Whoever a store is working for. It is called outside transactions only.
pub trait Observer {
    /// It is asked a few times a second while a lock is taken.
    fn keeps_waiting(&self, wait: &LockWait) -> Result<bool>;

    /// Whether a warning would reach anybody.
    fn is_heard(&self) -> bool;

    fn warn(&self, text: &str);
}

/// A wait for the write lock, or for a connection.
pub struct LockWait<'a> {
    home: &'a Home,
    began: Instant,
    asked: Instant,
    /// How long one process may keep the lock, where there is no observer to ask.
    limit: Duration,
    is_connecting: bool,
    /// The pid that had the write lock at the last look.
    writer: Option<i32>,
    /// For how long that process had been seen to keep it by then.
    kept: Duration,
}

impl<'a> LockWait<'a> {
    pub(super) fn to_write(home: &'a Home) -> Self {
        let now = Instant::now();
        let kept = Duration::ZERO;
        Self { home, began: now, asked: now, limit: BUSY_LIMIT, is_connecting: false, writer: None, kept }
    }

    pub(super) fn to_connect(home: &'a Home, limit: Duration) -> Self {
        Self { limit, is_connecting: true, ..Self::to_write(home) }
    }

    /// Lets SQLite wait in `begin`, but only until it is time to ask whether to go on.
    pub(super) fn for_a_while<T>(&self, begin: impl FnOnce() -> T) -> T {
        OUTER_WAIT.set(Some(self.began));
        let value = begin();
        OUTER_WAIT.set(None);
        value
    }

    /// Sleeps until the next try, or fails if there is to be none.
    pub(super) fn pause(&mut self, observer: Option<&dyn Observer>) -> Result<()> {
        if self.asked.elapsed() < ASK_EVERY {
            URGENCY.get().sleep(self.elapsed());
            return Ok(());
        }
        self.look_at_writer();
        let goes_on = match observer {
            Some(observer) => observer.keeps_waiting(self)?,
            None => self.stalled() < self.limit,
        };
        if !goes_on {
            return Err(failure::locked(self.holder().map(|holder| holder.to_string()), self.stalled()));
        }
        self.asked = Instant::now();
        Ok(())
    }

    /// Only time between two looks counts, since this process may itself lose the processor after one.
    fn look_at_writer(&mut self) {
        let before = self.writer;
        self.writer = self.writing_pid();
        let seen_twice = self.writer.filter(|_| self.writer == before).and_then(LockHolder::of);
        self.kept = match seen_twice {
            // A simbroker at work, such as `gc`, lets go between its transactions.
            Some(holder) if !holder.is_only_slow() => self.kept + self.asked.elapsed(),
            _ => Duration::ZERO,
        };
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    /// For how much of this wait one process has kept the lock, or nobody has committed. While several
    /// take turns to commit, the machine is only very busy.
    pub fn stalled(&self) -> Duration {
        // Writers that take turns keep nobody from connecting, so here any commits are the holder's own.
        if self.is_connecting {
            return self.elapsed();
        }
        let written = files::log_path(&self.home.database()).metadata().and_then(|log| log.modified());
        let quiet = written.ok().and_then(|written| written.elapsed().ok());
        self.elapsed().min(quiet.unwrap_or(Duration::MAX)).max(self.kept)
    }

    /// The process that has the lock, if it can be seen.
    pub fn holder(&self) -> Option<LockHolder> {
        // Whoever has SQLite's lock may only be finding out that the folder's is taken.
        FolderLock::holder(self.home).or_else(|| {
            let exclusive_pid = || locking_pid(&self.home.database(), EXCLUSIVE_LOCK_BYTE);
            LockHolder::of(self.writing_pid().or_else(exclusive_pid)?)
        })
    }

    fn writing_pid(&self) -> Option<i32> {
        locking_pid(&files::index_path(&self.home.database()), WRITE_LOCK_BYTE)
    }
}

/// The other process that has locked this byte of one of SQLite's files.
fn locking_pid(path: &Path, byte: i64) -> Option<i32> {
    // These are never closed, since that would drop the locks that SQLite has on the same file.
    static FILES: Mutex<BTreeMap<FileId, File>> = Mutex::new(BTreeMap::new());
    let mut open_files = lock(&FILES);
    let file = match open_files.entry(Some(files::look_at(path).0?)) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(new) => new.insert(File::open(path).ok()?),
    };
    host::locking_pid(file, byte)
}
