//! A make-believe Mac in a temporary folder.
#![allow(dead_code, unused_imports, reason = "the tests and the benchmarks each use a part")]

mod client;
mod process;
#[cfg(feature = "sandbox")]
pub mod sandbox;
mod screen;
#[path = "../../fakes/world.rs"]
pub mod world;

use std::fs;
use std::ops::Deref;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rusqlite::types::ValueRef;
use serde_json::Value;
use tempfile::TempDir;

pub use self::client::Client;
pub use self::process::{Ran, Running, is_alive, is_like_macos, is_stopped, signal};
pub use self::screen::Screen;
use self::world::World;

pub const SIMBROKER: &str = env!("CARGO_BIN_EXE_simbroker");
const FAKE_TOOL: &str = env!("CARGO_BIN_EXE_fake-tool");

pub struct Mac {
    world: World,
    folder: TempDir,
    binary: PathBuf,
    /// Whether its config lends every device of a class for which it sets no pool.
    lends: bool,
    /// The lock of the sleeping `gc`, which keeps one from starting. While it is here, the config also turns the
    /// default memory budget off, so that no test depends on this machine's RAM.
    no_upkeep: Option<fs::File>,
}

impl Deref for Mac {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Mac {
    /// With no device tools at all.
    pub fn bare() -> Self {
        process::stop_ignoring_signals();
        let folder = TempDir::with_prefix("simbroker-test-").unwrap();
        let mac = Self {
            world: World::at(folder.path().canonicalize().unwrap()),
            folder,
            binary: SIMBROKER.into(),
            lends: false,
            no_upkeep: None,
        };
        mac.link(SIMBROKER, &mac.home.join("bin/simbroker"));
        mac.install("bin/job");
        mac
    }

    /// With Xcode, no simulators and no pool, so that devices are made on demand.
    pub fn unconfigured() -> Self {
        Self::as_sold().without_upkeep()
    }

    fn without_upkeep(mut self) -> Self {
        fs::create_dir_all(self.state()).unwrap();
        fs::set_permissions(self.state(), fs::Permissions::from_mode(0o700)).unwrap();
        self.no_upkeep = self.no_upkeep.take().or_else(|| self.take_gc_lock());
        self.config("{}");
        self
    }

    /// Lets commands start a sleeping `gc`. It exits when the test's folder is deleted.
    pub fn allow_sleeping_gc(&self) {
        self.no_upkeep.iter().for_each(|lock| lock.unlock().unwrap());
    }

    /// There is none to be had while a `gc` is sleeping.
    pub fn take_gc_lock(&self) -> Option<fs::File> {
        let lock = fs::File::create(self.state().join("gc.lock")).unwrap();
        lock.try_lock().is_ok().then_some(lock)
    }

    /// With Xcode, and no state or config at all. Its memory budget is that of the machine that runs the test.
    pub fn as_sold() -> Self {
        let mac = Self::bare();
        mac.install("bin/xcrun");
        mac.install("bin/xcodebuild");
        mac
    }

    /// With Xcode and no simulators. Its pool is whatever devices the test adds.
    pub fn new() -> Self {
        Self::unconfigured().lending()
    }

    /// Gives it a fixed pool of all its devices, in this config and in any later one that sets no pool.
    pub fn lending(mut self) -> Self {
        self.lends = true;
        self.without_upkeep()
    }

    /// With simulators called `iPhone 1`, `iPhone 2` and so on. Gives their UDIDs too.
    pub fn with_iphones(count: usize) -> (Self, Vec<String>) {
        let mac = Self::new();
        let udids =
            (1..=count).map(|number| mac.add_simulator(&format!("iPhone {number}"), "iOS-18-2")).collect();
        (mac, udids)
    }

    /// With the Android SDK in its usual place, and these AVDs.
    pub fn with_avds(names: &[&str]) -> Self {
        let mac = Self::bare().lending();
        mac.install_sdk("Library/Android/sdk");
        names.iter().for_each(|name| mac.add_avd(name, 35));
        mac
    }

    /// With the declared class `phone`, of `p1`, `p2` and so on.
    pub fn with_phones(count: usize) -> Self {
        let mac = Self::bare();
        let ids: Vec<_> = (1..=count).map(|number| format!("p{number}")).collect();
        mac.config(serde_json::json!({ "devices": { "phone": ids } }).to_string());
        mac
    }

    /// Tests another build of simbroker than the one that cargo made.
    pub fn use_binary(&mut self, binary: PathBuf) {
        let link = self.home.join("bin/simbroker");
        fs::remove_file(&link).and_then(|()| symlink(&binary, &link)).unwrap();
        self.binary = binary;
    }

    pub fn install_sdk(&self, root: &str) {
        self.install(&format!("{root}/platform-tools/adb"));
        self.install(&format!("{root}/emulator/emulator"));
    }

    /// Puts a fake tool at a path under the home folder.
    pub fn install(&self, path: &str) {
        self.link(FAKE_TOOL, &self.home.join(path));
    }

    fn link(&self, target: &str, link: &Path) {
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        symlink(target, link).unwrap();
    }

    pub fn state(&self) -> PathBuf {
        self.home.join(".simbroker")
    }

    pub fn config(&self, text: impl AsRef<[u8]>) {
        fs::create_dir_all(self.state()).unwrap();
        let completed = self.completed(text.as_ref());
        world::replace(
            &self.state().join("config.json"),
            completed.as_ref().map_or(text.as_ref(), String::as_bytes),
        );
    }

    /// The config with what this Mac adds to each. Gives nothing for one that is not plain JSON.
    fn completed(&self, config: &[u8]) -> Option<String> {
        let given: serde_json::Map<String, Value> = serde_json::from_slice(config).ok()?;
        let mut config = given.clone();
        if self.lends && !config.contains_key("provision") {
            config.entry("models").or_insert(serde_json::json!({ "ios": ["*"], "android": ["*"] }));
        }
        if self.no_upkeep.is_some() {
            config.entry("memory").or_insert(serde_json::json!({ "budget_gb": 0 }));
        }
        serde_json::to_string(&config).ok().filter(|_| config != given)
    }

    /// Writes a config under which the default budget has room for this many simulators, whatever the RAM.
    pub fn give_memory_for(&self, simulators: usize) {
        self.config(r#"{"memory": {}}"#);
        let budget = self.json("list")["memory"]["budget_gb"].as_f64().unwrap();
        self.config(
            serde_json::json!({ "memory": { "ios": budget / (simulators as f64 + 0.5) } }).to_string(),
        );
    }

    /// Writes a config in which `models` has the exact name of every device, so that any may be erased.
    pub fn lend_by_name(&self, config: &str) {
        let mut config: Value = serde_json::from_str(config).unwrap();
        let mut simulators: Vec<_> = self.simulators().into_iter().map(|simulator| simulator.name).collect();
        simulators.sort();
        config["models"] = serde_json::json!({ "ios": simulators, "android": ["*"] });
        self.config(config.to_string());
    }

    /// Any program, with only HOME and PATH set. /bin has `sh`, and on a Mac no `xcrun`.
    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env_clear().env("HOME", &self.home).env("PATH", format!("{}/bin:/bin", self.home.display()));
        command.envs(std::env::var_os("SIMBROKER_TEST_PRELOAD").map(|library| ("LD_PRELOAD", library)));
        command.current_dir(&self.home).stdin(Stdio::null());
        command
    }

    /// simbroker, with arguments that are split as a shell would.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(&self.binary);
        command.args(shlex::split(arguments).expect("balanced quotes"));
        command
    }

    /// Like `command`, but never as root, to whom no permission is denied.
    pub fn unprivileged(&self, arguments: &str) -> Command {
        if !nix::unistd::geteuid().is_root() {
            return self.command(arguments);
        }
        const NOBODY: u32 = 65534;
        // The build folder may be closed to others.
        self.sh(&format!("[ -e copy ] || cp '{SIMBROKER}' copy; chown -Rh {NOBODY} .")).ok();
        let mut command = self.program(self.home.join("copy"));
        command.args(shlex::split(arguments).expect("balanced quotes")).uid(NOBODY).gid(NOBODY);
        command
    }

    pub fn spawn(&self, arguments: &str) -> Running {
        Running::start(&mut self.command(arguments))
    }

    pub fn run(&self, arguments: &str) -> Ran {
        self.spawn(arguments).finish()
    }

    /// Runs a command with `--json`, and expects success.
    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        self.run(&format!("--json {arguments}")).json()
    }

    /// Runs a command with `--json`, expects this error, and gives its message and hint.
    #[track_caller]
    pub fn refused(&self, arguments: &str, code: &str) -> String {
        self.run(&format!("--json {arguments}")).error(code)
    }

    #[track_caller]
    pub fn claim(&self, options: &str) -> Claim {
        Claim::from(&self.json(&format!("claim {options}")))
    }

    #[track_caller]
    pub fn release(&self, claim: &Claim) {
        self.run(&format!("release {}", claim.id)).ok();
    }

    pub fn sh(&self, script: &str) -> Ran {
        Running::start(self.program("/bin/sh").args(["-c", script])).finish()
    }

    /// A process that lives until it is killed or dropped.
    pub fn holder(&self) -> Running {
        Running::start(self.program("/bin/cat").stdin(Stdio::piped()))
    }

    /// Starts a waiter, and returns once it is in the queue.
    pub fn enqueue(&self, arguments: &str) -> Running {
        let waiter = self.spawn(arguments);
        until("the waiter queues", || waiter.stderr().contains("waiting at position"));
        waiter
    }

    /// Returns once a fake has reached a step that is held, and gives its pid.
    pub fn await_held(&self, step: &str) -> u32 {
        until(&format!("a tool reaches {step}"), || !self.logged(&format!("held {step} ")).is_empty());
        self.logged(&format!("held {step} "))[0].parse().unwrap()
    }

    pub fn database(&self) -> rusqlite::Connection {
        let connection = rusqlite::Connection::open(self.state().join("simbroker.db")).unwrap();
        connection.busy_timeout(Duration::from_secs(30)).unwrap();
        connection
    }

    /// Rows as the sqlite3 shell prints them, with `|` between columns.
    pub fn sql(&self, query: &str) -> Vec<String> {
        let text = |value: ValueRef| match value {
            ValueRef::Integer(number) => number.to_string(),
            ValueRef::Real(number) => number.to_string(),
            other => other.as_str().unwrap_or_default().to_owned(),
        };
        let database = self.database();
        let mut statement = database.prepare(query).unwrap();
        let columns = 0..statement.column_count();
        let row = |row: &rusqlite::Row| {
            Ok(columns.clone().map(|at| text(row.get_ref_unwrap(at))).collect::<Vec<_>>().join("|"))
        };
        statement.query_map([], row).unwrap().map(Result::unwrap).collect()
    }

    /// SIGSTOP, at a moment when the process can't have the database locked.
    pub fn stop_between_transactions(&self, pid: u32) {
        let lock = self.database();
        lock.execute_batch("BEGIN IMMEDIATE").unwrap();
        let folder = fs::File::open(self.state()).unwrap();
        folder.lock().unwrap();
        signal(pid, nix::sys::signal::Signal::SIGSTOP);
        until("it has stopped", || is_stopped(pid));
        folder.unlock().unwrap();
    }

    /// Adds copies of the newest claim, which must have ended, with their events.
    pub fn multiply_history(&self, copies: u32) {
        let sql = format!(
            "BEGIN;
             CREATE TEMP TABLE copies AS
                 WITH RECURSIVE counter (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < {copies})
                 SELECT claims.* FROM counter, claims WHERE seq = (SELECT max(seq) FROM claims);
             CREATE TEMP TABLE story AS SELECT * FROM events WHERE claim_id = (SELECT id FROM copies LIMIT 1);
             UPDATE copies SET seq = NULL, id = lower(hex(randomblob(8)));
             INSERT INTO claims SELECT * FROM copies;
             INSERT INTO events SELECT NULL, at, kind, id, story.udid, story.class, detail FROM copies CROSS JOIN story;
             COMMIT"
        );
        self.database().execute_batch(&sql).unwrap();
    }

    /// Why the claim ended, or "" while it lives.
    pub fn end_reason(&self, claim: &Claim) -> String {
        self.sql(&format!("SELECT end_reason FROM claim_history WHERE claim_id = '{}'", claim.id)).remove(0)
    }

    /// The device's entry in `devices`.
    pub fn device(&self, id: &str) -> Value {
        let devices = self.json("devices");
        devices["devices"]
            .as_array()
            .unwrap()
            .iter()
            .find(|device| device["id"] == id)
            .cloned()
            .unwrap_or_default()
    }

    /// Checks, from the public views alone, that the history tells one consistent story.
    #[track_caller]
    pub fn assert_history_adds_up(&self, capacity: usize) {
        let mut holders = std::collections::HashMap::new();
        for event in self.sql("SELECT kind, claim_id, udid, class FROM event_log WHERE kind IN ('claimed', 'ended') ORDER BY seq") {
            let [kind, claim, udid, class] = event.split('|').map(String::from).collect::<Vec<_>>().try_into().unwrap();
            if kind == "claimed" {
                assert_eq!(holders.insert(udid, (claim, class.clone())), None, "granted twice: {event}");
                assert!(holders.values().filter(|(_, held)| *held == class).count() <= capacity, "over capacity: {event}");
            } else {
                assert_eq!(holders.remove(&udid), Some((claim, class)), "ended, but not live: {event}");
            }
        }
        let mut live: Vec<_> = holders.into_values().map(|(claim, _)| claim).collect();
        live.sort();
        assert_eq!(live, self.sql("SELECT claim_id FROM active_claims ORDER BY 1"));
        assert_eq!(
            self.sql("SELECT count(*) FROM event_log WHERE kind = 'claimed'"),
            self.sql("SELECT count(*) FROM claim_history")
        );
        assert_eq!(self.sql("PRAGMA integrity_check"), ["ok"]);
    }
}

#[derive(Clone, Debug)]
pub struct Claim {
    pub id: String,
    pub udid: String,
    pub device: String,
    pub json: Value,
}

impl From<&Value> for Claim {
    fn from(json: &Value) -> Self {
        let text = |field| json[field].as_str().unwrap_or_else(|| panic!("no {field} in {json}")).to_owned();
        Self { id: text("claim_id"), udid: text("udid"), device: text("device"), json: json.clone() }
    }
}

/// One field of each object in a list, as text.
pub fn column(list: &Value, field: &str) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    list.as_array()
        .unwrap_or_else(|| panic!("not a list: {list}"))
        .iter()
        .map(|item| text(&item[field]))
        .collect()
}

/// Waits for a condition. The deadline only keeps a failing test from hanging.
#[track_caller]
pub fn until(what: &str, holds: impl FnMut() -> bool) {
    until_within(Duration::from_secs(90), what, holds);
}

#[track_caller]
pub fn until_within(limit: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < limit, "timed out waiting until {what}");
        std::thread::sleep((began.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
