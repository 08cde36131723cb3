//! The state folder: where it is, and what is in it.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::error::{Code, Error, Fault, Result};
use crate::host::{env_path, user_home};
use crate::model::DeviceId;

pub const WRITE_ACCESS_HINT: &str = "make the state folder writable. In an agent's sandbox, add it to \
    sandbox.filesystem.allowWrite (Claude Code) or sandbox_workspace_write.writable_roots (Codex), or use \
    the MCP server. Don't switch to another folder: two databases would double-book";
pub const FULL_DISK_HINT: &str = "free some space and try again; nothing was changed or lost";

#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self(folder.into())
    }

    /// The folder that the environment names. It may not exist yet.
    pub fn locate() -> Result<Self> {
        let folder = env_path("SIMBROKER_HOME").or_else(Self::xdg_folder).or_else(Self::default_folder);
        let folder = folder.ok_or_else(|| {
            Code::Storage
                .because("there is no home folder to keep state in")
                .hint("set HOME or SIMBROKER_HOME")
        })?;
        std::path::absolute(&folder).map(Self).map_err(|cause| failure("find", &folder, &cause))
    }

    pub fn xdg_folder() -> Option<PathBuf> {
        env_path("XDG_STATE_HOME").map(|state| state.join("simbroker"))
    }

    /// Where a caller with a bare environment looks.
    pub fn default_folder() -> Option<PathBuf> {
        user_home().map(|home| home.join(".simbroker"))
    }

    pub fn create(&self) -> Result<()> {
        if !self.0.is_dir() {
            // A link whose target was deleted stands in the way of a folder of that name.
            let target = fs::read_link(&self.0)
                .map_or_else(|_| self.0.clone(), |to| self.0.with_file_name("").join(to));
            create_private(&target)?;
        }
        if Self::xdg_folder().is_some_and(|xdg| xdg == self.0) {
            self.link_from_default_folder();
        }
        Ok(())
    }

    /// Cron and some MCP clients strip `XDG_STATE_HOME`, and must still find this database.
    fn link_from_default_folder(&self) {
        let Some(link) = Self::default_folder().filter(|link| !link.exists()) else { return };
        // It fails in a read-only home, which `doctor` reports, or when another process was first.
        if link.is_symlink() {
            let _ = fs::remove_file(&link);
        }
        let _ = symlink(&self.0, &link);
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    pub fn config(&self) -> PathBuf {
        self.0.join("config.json")
    }

    pub fn database(&self) -> PathBuf {
        self.0.join("simbroker.db")
    }

    /// Where the waiters' named pipes are.
    pub fn wake_pipes(&self) -> PathBuf {
        self.0.join("waiters")
    }

    /// An empty file that is there while an agent's conversation has to do with claims.
    pub fn conversation_marker(&self, session: &str) -> PathBuf {
        self.0.join("conversations").join(session.replace(|c: char| !c.is_ascii_alphanumeric(), "-"))
    }

    pub fn emulator_log(&self, avd: &DeviceId) -> PathBuf {
        self.0.join("logs").join(format!("{avd}.log"))
    }

    /// Takes the lock called `name`, which lasts as long as the file is open. Gives `None` if
    /// somebody else has it for all of `limit`. `between_tries` can give up sooner.
    pub fn lock(
        &self,
        name: &str,
        limit: Duration,
        between_tries: impl Fn() -> Result<()>,
    ) -> Result<Option<File>> {
        let path = self.0.join(format!("{name}.lock"));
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
