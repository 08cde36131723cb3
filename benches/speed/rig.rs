//! A make-believe Mac, and the simbroker binary that is measured on it.

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use serde_json::Value;

use crate::measure::{note, output, timed};
use crate::support::{Mac, SIMBROKER};

/// Lets a waiter that has just started fall asleep, or files that were just written grow old.
pub const SETTLE: Duration = Duration::from_millis(40);

// Copies, because the file that the linker wrote starts about a tenth slower than an installed one.
pub static CURRENT: LazyLock<PathBuf> = LazyLock::new(|| copy(Path::new(SIMBROKER), "current"));
static BASELINE: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let binary = std::env::var_os("SIMBROKER_BASELINE").filter(|path| !path.is_empty())?;
    Some(copy(Path::new(&binary), "baseline"))
});

fn copy(binary: &Path, name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let copy = folder.join("simbroker");
    fs::create_dir_all(folder).unwrap();
    let _ = fs::remove_file(&copy);
    fs::copy(binary, &copy).unwrap_or_else(|cause| panic!("can't copy {}: {cause}", binary.display()));
    copy
}

/// The earlier release's binary. Without one, it says which comparison is left out.
pub fn baseline(comparison: &str) -> Option<&'static Path> {
    if BASELINE.is_none() {
        note(comparison, "skipped: SIMBROKER_BASELINE is not set");
    }
    BASELINE.as_deref()
}

pub struct Rig {
    mac: Mac,
    pub udids: Vec<String>,
    binary: PathBuf,
    /// Where its commands run.
    pub folder: PathBuf,
}

impl Deref for Rig {
    type Target = Mac;

    fn deref(&self) -> &Mac {
        &self.mac
    }
}

impl Rig {
    /// With no state yet.
    pub fn fresh(binary: &Path, simulators: usize) -> Self {
        let (mac, udids) = Mac::with_iphones(simulators);
        std::thread::sleep(SETTLE);
        Self { folder: mac.home.clone(), binary: binary.to_owned(), mac, udids }
    }

    /// With the current binary, which has listed the simulators once.
    pub fn new(simulators: usize) -> Self {
        let rig = Self::fresh(&CURRENT, simulators);
        rig.claim_and_release();
        rig
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.mac.program(&self.binary);
        command.args(shlex::split(arguments).expect("balanced quotes")).current_dir(&self.folder);
        command
    }

    pub fn flock(&self, arguments: &[&str]) -> Command {
        let mut command = self.mac.program("/bin/flock");
        command.args(arguments);
        command
    }

    pub fn claim_id(&self, options: &str) -> String {
        let printed = output(&mut self.command(&format!("claim --json {options}")));
        serde_json::from_slice::<Value>(&printed).unwrap()["claim_id"].as_str().unwrap().to_owned()
    }

    pub fn claim_and_release(&self) -> Duration {
        timed(|| output(&mut self.command(&format!("release {}", self.claim_id("")))))
    }

    /// Adds a worktree to the Mac's git repository, and gives its folder.
    pub fn add_worktree(&self, name: &str) -> PathBuf {
        let git = |arguments: &str| output(self.mac.program("/usr/bin/git").args(arguments.split(' ')));
        if !self.home.join("app").exists() {
            git("init -q app");
            git(
                "-C app -c user.name=bench -c user.email=bench@example.invalid commit -q --allow-empty -m start",
            );
        }
        git(&format!("-C app worktree add -q --detach ../{name}"));
        self.home.join(name)
    }
}
