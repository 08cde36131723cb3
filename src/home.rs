//! The state folder: where it is, and what is in it.
//!
//! Two databases would grant one device twice, and callers differ in their `XDG_STATE_HOME`: cron and some MCP
//! clients drop it. So everybody goes by `~/.simbroker`, and a caller that finds state in an XDG folder leaves a
//! link there for the others. Nothing is ever moved, and of two callers that race, only one can make a link.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::error::{Code, Error, Fault, Result};
use crate::host::{env_path, is_writable, user_home, user_id};
use crate::model::DeviceId;

pub const WRITE_ACCESS_HINT: &str = "make the state folder writable. In an agent's sandbox, add it to \
    sandbox.filesystem.allowWrite (Claude Code) or sandbox_workspace_write.writable_roots (Codex), or use \
    the MCP server. Don't switch to another folder: two databases would double-book";
pub const FULL_DISK_HINT: &str = "free some space and try again; nothing was changed or lost";

const DEFAULT_FOLDER: &str = ".simbroker";
const CONFIG: &str = "config.json";
const DATABASE: &str = "simbroker.db";
/// The permissions of the group and of other accounts.
const OTHERS: u32 = 0o077;
/// The mark of a folder that all accounts share, such as /tmp.
const STICKY: u32 = 0o1000;

#[derive(Clone, Debug)]
pub struct Home {
    folder: PathBuf,
    may_create: bool,
}

impl Home {
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), may_create: true }
    }

    /// The folder that `SIMBROKER_HOME` names, or else the account's. It may not exist yet.
    pub fn locate() -> Result<Self> {
        // The default folder may have only a link to the database, which must be followed however it is named.
        let is_only_link = |folder: &Path| linked_folder(folder).is_some() && Self::at(folder).is_default();
        let folder =
            Self::named_folder().filter(|named| !is_only_link(named)).map_or_else(account_folder, Ok)?;
        std::path::absolute(&folder).map(Self::at).map_err(|cause| failure("find", &folder, &cause))
    }

    pub fn named_folder() -> Option<PathBuf> {
        env_path("SIMBROKER_HOME")
    }

    /// Where a caller with a bare environment looks.
    pub fn default_folder() -> Option<PathBuf> {
        user_home().map(|home| home.join(DEFAULT_FOLDER))
    }

    /// Whether the account with this home folder has state of its own.
    pub fn is_kept_under(user_home: &Path) -> bool {
        user_home.join(DEFAULT_FOLDER).exists()
    }

    /// The folders that are there and may have the account's state, with the default one first.
    pub fn usual_folders() -> Vec<PathBuf> {
        // This is what `XDG_STATE_HOME` is most often set to, so a caller that lacks it looks there too.
        let customary = user_home().map(|home| home.join(".local/state/simbroker"));
        let folders = [Self::default_folder(), xdg_folder(), customary];
        folders.into_iter().flatten().filter(|folder| folder.is_dir()).collect()
    }

    /// Whether a caller with a bare environment comes here too.
    pub fn is_default(&self) -> bool {
        Self::default_folder().is_some_and(|default| {
            default == self.folder
                || is_same_file(&default, &self.folder)
                || is_same_file(&default.join(DATABASE), &self.database())
        })
    }

    /// For work in the background, which must not bring back a folder that a person has deleted.
    pub fn only_if_present(self) -> Self {
        Self { may_create: false, ..self }
    }

    pub fn create(&self) -> Result<()> {
        if self.may_create && !self.folder.is_dir() {
            // An account that has no state yet keeps it in the XDG folder, if there is one.
            if let Some(xdg) = xdg_folder().filter(|_| Self::named_folder().is_none() && self.is_default()) {
                create_private(&xdg)?;
                link(&self.folder, &xdg);
            }
            // A link whose target was deleted stands in the way of a folder of that name.
            create_private(&link_target(&self.folder).unwrap_or_else(|| self.folder.clone()))?;
        }
        make_private(&self.folder);
        Ok(())
    }

    /// Whether other accounts have any access to the folder.
    pub fn is_exposed(&self) -> bool {
        self.folder.metadata().is_ok_and(|folder| folder.mode() & OTHERS != 0)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn config(&self) -> PathBuf {
        self.folder.join(CONFIG)
    }

    pub fn database(&self) -> PathBuf {
        self.folder.join(DATABASE)
    }

    /// Where the waiters' named pipes are.
    pub fn wake_pipes(&self) -> PathBuf {
        self.folder.join("waiters")
    }

    /// A file that is there while an agent's conversation has to do with claims.
    pub fn conversation_marker(&self, session: &str) -> PathBuf {
        self.folder.join("conversations").join(session.replace(|c: char| !c.is_ascii_alphanumeric(), "-"))
    }

    pub fn emulator_logs(&self) -> PathBuf {
        self.folder.join("logs")
    }

    pub fn emulator_log(&self, avd: &DeviceId) -> PathBuf {
        self.emulator_logs().join(format!("{avd}.log"))
    }

    /// Takes the lock called `name`, which lasts as long as the file is open. Gives `None` if
    /// somebody else has it for all of `limit`. `between_tries` can give up sooner.
    pub fn lock(
        &self,
        name: &str,
        limit: Duration,
        between_tries: impl Fn() -> Result<()>,
    ) -> Result<Option<File>> {
        let path = self.folder.join(format!("{name}.lock"));
        let failed = |cause| failure("lock", &path, &cause);
        let file = File::options().create(true).append(true).open(&path).map_err(failed)?;
        let began = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Some(file)),
                Err(TryLockError::Error(cause)) => return Err(failed(cause)),
                Err(TryLockError::WouldBlock) if began.elapsed() >= limit => return Ok(None),
                Err(TryLockError::WouldBlock) => between_tries()?,
            }
            std::thread::sleep(
                (began.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(50)),
            );
        }
    }
}

fn xdg_folder() -> Option<PathBuf> {
    std::path::absolute(env_path("XDG_STATE_HOME")?.join("simbroker")).ok()
}

/// The folder of the account's database. It also makes the links that lead other callers to that, and to the config.
fn account_folder() -> Result<PathBuf> {
    let default = Home::default_folder().or_else(xdg_folder).ok_or_else(|| {
        Code::Storage.because("there is no home folder to keep state in").hint("set HOME or SIMBROKER_HOME")
    })?;
    let folders = Home::usual_folders();
    let with = |file: &'static str| folders.iter().filter(move |folder| folder.join(file).exists());
    let Some(found) = with(DATABASE).next().or(folders.first()) else {
        let can_link = default.parent().is_some_and(is_writable);
        return Ok(xdg_folder().filter(|_| !can_link).unwrap_or(default));
    };
    folders.iter().for_each(|folder| make_private(folder));

    if *found != default {
        link(&default, found);
        if found.join(DATABASE).exists() {
            link(&default.join(DATABASE), &found.join(DATABASE));
        }
    }
    // Another caller may have been first to make the default folder, so look again.
    let mut with_database = [&default].into_iter().chain(&folders).filter(|it| it.join(DATABASE).exists());
    let chosen = with_database.next().unwrap_or(if default.is_dir() { &default } else { found });
    let database = chosen.join(DATABASE);
    if let Some(other) = with_database.map(|it| it.join(DATABASE)).find(|it| !is_same_file(it, &database)) {
        return Err(two_databases(&database, &other));
    }
    let folder = linked_folder(chosen).unwrap_or_else(|| chosen.clone());

    if let Some(with_config) = with(CONFIG).next().filter(|with_config| **with_config != folder) {
        // A broken link here stays, to be reported: it may be to a config that is only out of reach.
        let _ = symlink(with_config.join(CONFIG), folder.join(CONFIG));
    }
    Ok(folder)
}

fn two_databases(one: &Path, other: &Path) -> Error {
    let [one, other] =
        [one, other].map(|database| database.canonicalize().unwrap_or_else(|_| database.into()));
    Code::Storage
        .because(format!(
            "{} and {} are different databases, so a device could be granted twice",
            one.display(),
            other.display()
        ))
        .hint(
            "choose one: `SIMBROKER_HOME=FOLDER simbroker list` shows the claims in each. When nothing is held in \
            the other, move its simbroker.db, with the -wal and -shm files, out of its folder. Then run \
            `simbroker doctor` in this shell",
        )
}

/// Makes `path` lead to `target`, unless it leads somewhere already. That fails in a read-only folder, which
/// `doctor` reports, or when another process was first.
fn link(path: &Path, target: &Path) {
    if path.is_symlink() && matches!(path.try_exists(), Ok(false)) {
        let _ = fs::remove_file(path);
    }
    let _ = symlink(target, path);
}

/// The folder that this one's database is a link into. The locks and the `-wal` file belong there.
fn linked_folder(folder: &Path) -> Option<PathBuf> {
    let database = link_target(&folder.join(DATABASE)).filter(|target| target.ends_with(DATABASE))?;
    database.parent().map(Path::to_owned)
}

fn link_target(path: &Path) -> Option<PathBuf> {
    fs::read_link(path).ok().map(|target| path.with_file_name("").join(target))
}

pub fn is_same_file(one: &Path, other: &Path) -> bool {
    let id = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    id(one).is_some_and(|one| Some(one) == id(other))
}

/// Shuts other accounts out of a folder that is this account's alone. A sandbox may forbid that, and `doctor`
/// reports a folder that stays open.
fn make_private(folder: &Path) {
    if let Ok(found) = folder.metadata()
        && found.mode() & OTHERS != 0
        && found.mode() & STICKY == 0
        && found.uid() == user_id()
    {
        let _ = fs::set_permissions(folder, Permissions::from_mode(found.mode() & !OTHERS));
    }
}

/// Makes a folder that only its owner can enter.
pub fn create_private(folder: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)
        .map_err(|cause| failure("create", folder, &cause))
}

/// An I/O error in the state folder, with its way out.
pub fn failure(verb: &str, path: &Path, cause: &io::Error) -> Error {
    let error = Code::Storage.because(format!("can't {verb} {}: {cause}", path.display()));
    match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            error.hint(FULL_DISK_HINT).fault(Fault::DiskFull)
        }
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
            error.hint(WRITE_ACCESS_HINT).fault(Fault::ReadOnly)
        }
        _ => error.hint(
            "check SIMBROKER_HOME and XDG_STATE_HOME: the state folder must be a folder that you can write",
        ),
    }
}
