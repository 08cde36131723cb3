//! A make-believe Mac, and the simbroker binary that is measured on it.

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use serde_json::Value;

use crate::measure::{note, output, race, timed};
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

/// Reports one measure of the current binary, against the same of the baseline if there is one.
pub fn compare<T>(name: &str, rounds: usize, set_up: impl Fn(&Path) -> T, measure: impl Fn(&T) -> Duration) {
    let current = set_up(&CURRENT);
    match BASELINE.as_deref().map(set_up) {
        Some(earlier) => {
            let [now, before] = race(rounds, [&|| measure(&current), &|| measure(&earlier)]);
            now.report(name, Some(&before));
            before.report("  by the baseline, which that ratio is against", None);
        }
        None => race(rounds, [&|| measure(&current)])[0].report(name, None),
    }
}

pub struct Rig {
    mac: Mac,
    pub udids: Vec<String>,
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
    /// With no state and no config yet. The simulators are a person's, which only older releases lend by default.
    pub fn fresh(binary: &Path, simulators: usize) -> Self {
        let mut mac = Mac::as_sold();
        mac.use_binary(binary.to_owned());
        let add = |number| mac.add_simulator(&format!("iPhone {number}"), "iOS-18-2");
        let udids = (1..=simulators).map(add).collect();
        std::thread::sleep(SETTLE);
        Self { folder: mac.home.clone(), mac, udids }
    }

    /// With the current binary, and a device that has been claimed before.
    pub fn new(simulators: usize) -> Self {
        Self::fresh(&CURRENT, simulators).warmed_up(1)
    }

    /// Has this many devices made and listed, so that no measure pays for that.
    pub fn warmed_up(self, devices: usize) -> Self {
        let ids: Vec<_> = (0..devices).map(|_| self.claim_id("")).collect();
        output(&mut self.command(&format!("release {}", ids.join(" "))));
        std::thread::sleep(SETTLE);
        self.claim_and_release();
        self
    }

    /// Its commands run in a subfolder of a git worktree.
    pub fn in_worktree(mut self) -> Self {
        self.folder = self.add_worktree("feature").join("ios/App");
        fs::create_dir_all(&self.folder).unwrap();
        self
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.mac.command(arguments);
        command.current_dir(&self.folder);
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
