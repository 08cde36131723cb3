//! Opening the database, its format, and where a transaction gets its connection. That is made on first use,
//! and again if its files have been deleted.

use std::cell::RefCell;
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use r2d2_sqlite::SqliteConnectionManager;
use refinery::Runner;
use rusqlite::config::DbConfig;
use rusqlite::functions::FunctionFlags;
use rusqlite::{Connection, OpenFlags};

use super::files::{FileId, OpenFiles, Previous, shm_path, wal_path};
use super::lock::FolderLock;
use super::{failure, files};
use crate::deadline::Deadline;
use crate::error::{Code, Result};
use crate::home::Home;
use crate::model::{NameGlob, Wait, same_name};
use crate::sync::lock;

type Connections = r2d2::Pool<SqliteConnectionManager>;

/// A long-lived server's connections.
#[derive(Clone)]
pub struct Pool {
    pub(super) home: Home,
    slot: Arc<Mutex<Slot<Connections>>>,
}

pub enum Source {
    /// A command's own connection.
    Direct(RefCell<Slot<Rc<Connection>>>),
    Pooled(Pool),
}

/// One connection or a pool of them, once they have been opened.
pub struct Slot<T> {
    open: Option<(T, Arc<OpenFiles>)>,
    previous: Option<Previous>,
    /// The database file that was opened first.
    database: FileId,
}

/// A connection, for one transaction.
pub struct Lent {
    connection: Box<dyn Deref<Target = Connection>>,
    pub files: Arc<OpenFiles>,
}

impl Pool {
    pub fn open(home: &Home) -> Result<Self> {
        home.create()?;
        Ok(Self { home: home.clone(), slot: Arc::default() })
    }

    /// Whether the state folder has been deleted or replaced since this was opened.
    pub fn is_stale(&self) -> bool {
        lock(&self.slot).is_stale(&self.home)
    }
}

impl Source {
    pub fn lend(&self, home: &Home) -> Result<Lent> {
        match self {
            Self::Direct(slot) => {
                let (connection, files) = slot.borrow_mut().get(home, |first, _| Ok(Rc::new(first)))?;
                Ok(Lent { connection: Box::new(connection), files })
            }
            Self::Pooled(Pool { slot, .. }) => {
                let (pool, files) = lock(slot).get(home, |_first, files| make_pool(home, files))?;
                Ok(Lent { connection: Box::new(pool.get()?), files })
            }
        }
    }
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self { open: None, previous: None, database: None }
    }
}

impl<T: Clone> Slot<T> {
    /// Whether the database file itself has been deleted or replaced.
    fn is_stale(&self, home: &Home) -> bool {
        self.database.is_some() && self.database != files::look_at(&home.database()).0
    }

    fn get(
        &mut self,
        home: &Home,
        adopt: impl FnOnce(Connection, &Arc<OpenFiles>) -> Result<T>,
    ) -> Result<(T, Arc<OpenFiles>)> {
        if let Some(open) = self.open.as_ref().filter(|(_, files)| files.seem_current()) {
            return Ok(open.clone());
        }
        // The old connection stays open then, so that no new file can be given the database's inode.
        if self.is_stale(home) {
            return Err(failure::replaced());
        }
        self.previous = self.open.take().map(|(_, files)| files.as_previous()).or(self.previous);
        let mut opened = files::connect(home, self.previous, || create(home), || writable(home))?;
        if format(&opened.0)? < FORMAT {
            let _lock = FolderLock::take(home)?;
            opened.1.check().ok_or_else(failure::files_changed)?;
            migrate(&mut opened.0)?;
        }
        let (connection, files) = opened;
        self.database = files.opened.database;
        Ok(self.open.insert((adopt(connection, &files)?, files)).clone())
    }
}

/// A first connection has migrated the database, and would have failed promptly. The pool would retry
/// a failing open until its timeout.
fn make_pool(home: &Home, files: &Arc<OpenFiles>) -> Result<Connections> {
    let files = Arc::clone(files);
    let configure = move |connection: &mut Connection| {
        // The pool's own threads may be the ones to close a connection. SQLite drops a function only
        // after it has closed the files, so this keeps `files` alive for exactly as long as it must.
        let files = Arc::clone(&files);
        connection.create_scalar_function("wal_bytes_at_open", 0, FunctionFlags::empty(), move |_| {
            Ok(files.opened.wal_bytes as i64)
        })?;
        configure(connection)
    };
    let manager = SqliteConnectionManager::file(home.database()).with_flags(EXISTING).with_init(configure);
    let pool = r2d2::Pool::builder()
        .max_size(4)
        .min_idle(Some(0))
        .idle_timeout(None)
        .max_lifetime(None)
        .connection_timeout(Duration::from_secs(20))
        .build_unchecked(manager);
    // While one connection is open, no other file can be given the inode of one of ours.
    drop(pool.get()?);
    Ok(pool)
}

impl Deref for Lent {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

/// The newest migration. `user_version` mirrors it, so that most opens skip refinery.
pub const FORMAT: u32 = 3;
/// A process that finds no other connection reads the whole `-wal`, so it is kept short. SQLite would not
/// see to that: it forgets what was checkpointed whenever the last connection closes.
pub const MAX_WAL_BYTES: u64 = 128 << 10;
/// Rows are small, and a commit logs every page that it touched.
const PAGE_BYTES: u32 = 1024;

const EXISTING: OpenFlags = OpenFlags::SQLITE_OPEN_READ_WRITE.union(OpenFlags::SQLITE_OPEN_NO_MUTEX);
const READ_ONLY: OpenFlags = OpenFlags::SQLITE_OPEN_READ_ONLY.union(OpenFlags::SQLITE_OPEN_NO_MUTEX);

/// How long a connection that only reads is tried. It only ever waits for a checkpoint or a recovery.
pub const READER_TIMEOUT: Wait = Wait(Duration::from_millis(500));

/// Makes whichever of the three files are missing. The caller has the folder's lock.
pub fn create(home: &Home) -> Result<Connection> {
    let connection = writable(home)?;
    connection.pragma_update(None, "page_size", PAGE_BYTES)?;
    if connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get::<_, String>(0))? != "wal" {
        return Err(Code::Storage
            .because("this disk can't hold a WAL database")
            .hint("set SIMBROKER_HOME to a folder on a local disk"));
    }
    // The first read makes the `-wal` and the `-shm`.
    format(&connection).map(|_| connection)
}

pub fn writable(home: &Home) -> Result<Connection> {
    let mut connection =
        Connection::open_with_flags(home.database(), EXISTING | OpenFlags::SQLITE_OPEN_CREATE)?;
    configure(&mut connection)?;
    Ok(connection)
}

/// A connection that can't create or change the database, with a snapshot taken.
pub fn snapshot(home: &Home) -> Result<Connection> {
    let connection = Connection::open_with_flags(home.database(), READ_ONLY)?;
    connection.busy_timeout(Duration::ZERO)?;
    connection.execute_batch("BEGIN")?;
    format(&connection).map(|_| connection)
}

/// A snapshot that writes to no file, not even to the `-shm`. It is for a database that is locked, on a
/// full disk, or in a folder that can't be written. Gives nothing if there is none to read.
pub fn snapshot_despite_fault(home: &Home) -> Result<Option<Connection>> {
    let database = home.database();
    if !database.exists() {
        return Ok(None);
    }
    let open = |option| {
        // With no `-wal`, nobody is writing. SQLite would insist on making one.
        open_with_option(&database, if wal_path(&database).exists() { option } else { "immutable=1" })
    };
    // On a full disk, another process that is failing to make the `-shm` keeps readers out for a moment.
    // Each try is a new connection, since one that stayed open would keep the others out in turn.
    let shared = shm_path(&database).exists().then(|| {
        Deadline::silent(READER_TIMEOUT).retry(|| open("readonly_shm=1").map_err(|_| failure::busy())).ok()
    });
    let Some(connection) = shared.flatten().or_else(|| open(NO_LOCKS).ok()) else { return Ok(None) };
    Ok((format(&connection)? == FORMAT).then_some(connection))
}

/// The connection builds what the `-shm` would hold in its own memory. It is the last resort.
const NO_LOCKS: &str = "vfs=unix-none";

fn open_with_option(database: &Path, option: &str) -> rusqlite::Result<Connection> {
    let escaped: String = database.as_os_str().as_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
    let mut connection = Connection::open_with_flags(
        format!("file:{escaped}?{option}"),
        READ_ONLY | OpenFlags::SQLITE_OPEN_URI,
    )?;
    if option == NO_LOCKS {
        connection.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
    }
    configure(&mut connection)?;
    connection.execute_batch("BEGIN; PRAGMA user_version")?;
    Ok(connection)
}

pub fn configure(connection: &mut Connection) -> rusqlite::Result<()> {
    connection.busy_timeout(Duration::ZERO)?;
    define_name_functions(connection)?;
    connection.set_prepared_statement_cache_capacity(64);
    // Otherwise SQLite compiles a statement again whenever a value that it compares with is bound.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    // A checkpoint at each close would cost four syncs a command. Leaving the `-wal` in place also
    // lets Apple's sqlite3 open the database with -readonly.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    // Commits then survive any crash of a process. A power cut may lose the last few, and their holders.
    // On macOS a plain sync leaves the data in the drive's cache, and a power cut just after a
    // checkpoint could then damage the database.
    connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA checkpoint_fullfsync = ON")
}

/// Lets SQL compare names as the rest of simbroker does, which SQLite can do only for ASCII.
fn define_name_functions(connection: &Connection) -> rusqlite::Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
    connection.create_scalar_function("same_name", 2, flags, |call| {
        Ok(same_name(call.get_raw(0).as_str()?, call.get_raw(1).as_str()?))
    })?;
    connection.create_scalar_function("matches_glob", 2, flags, |call| {
        let glob = call.get_or_create_aux(1, |glob| {
            glob.as_str()?.parse::<NameGlob>().map_err(Box::<dyn std::error::Error + Send + Sync>::from)
        })?;
        Ok(glob.matches(call.get_raw(0).as_str()?))
    })
}

/// Fails if it is newer than this binary's. As the first read of a transaction, it also takes the snapshot.
pub fn format(connection: &Connection) -> Result<u32> {
    match connection.prepare_cached("PRAGMA user_version")?.query_row([], |row| row.get(0))? {
        newer if newer > FORMAT => Err(failure::newer_format(newer, FORMAT)),
        format => Ok(format),
    }
}

/// The caller has the folder's lock, since refinery decides in one transaction and applies in another.
pub fn migrate(connection: &mut Connection) -> Result<()> {
    if format(connection)? == FORMAT {
        return Ok(());
    }
    migrations().set_grouped(true).run(connection)?;
    connection.pragma_update(None, "user_version", FORMAT)?;
    checkpoint(connection);
    Ok(())
}

/// `build.rs` has read them from the folder `migrations`.
fn migrations() -> Runner {
    let json = include_str!(concat!(env!("OUT_DIR"), "/migrations.json"));
    Runner::new(&serde_json::from_str::<Vec<_>>(json).expect("build.rs wrote this with the same refinery"))
}

/// Empties the `-wal`, but gives way at once to a reader or writer. The next commit tries again.
pub fn checkpoint(connection: &Connection) {
    let _ = connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
}

pub fn sqlite_version() -> &'static str {
    rusqlite::version()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_is_the_newest_migration() {
        let newest = migrations().get_migrations().iter().map(|migration| migration.version()).max();
        assert_eq!(newest, Some(FORMAT as i32));
    }

    /// refinery would refuse to migrate any database that was made before the edit.
    #[test]
    fn no_released_migration_has_been_edited() {
        let runner = migrations();
        let checksum = |version| {
            runner.get_migrations().iter().find(|it| it.version() == version).map(|it| it.checksum())
        };
        assert_eq!(checksum(1), Some(4_564_374_911_224_609_339));
        assert_eq!(checksum(2), Some(5_240_486_606_678_754_036));
    }

    #[test]
    fn a_checkpoint_flushes_the_drive() {
        let folder = tempfile::tempdir().unwrap();
        let connection = writable(&Home::at(folder.path())).unwrap();
        assert_eq!(connection.query_row("PRAGMA checkpoint_fullfsync", [], |row| row.get(0)), Ok(true));
    }

    /// Before 3.51.3, a checkpoint that raced a restart of the `-wal` could lose commits.
    #[test]
    fn sqlite_has_the_wal_reset_fix() {
        assert!(rusqlite::version_number() >= 3_051_003, "{}", rusqlite::version());
    }
}
