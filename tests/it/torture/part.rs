//! One part of a run: its Mac, and what its callers share.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, RwLock};
use std::time::{Duration, Instant};

use crate::made::add_used;
use crate::support::world::Chaos;
use crate::support::{Claim, Mac};

/// The budget has no room for three simulators beside the emulator.
const LENDING: &str = r#"{"os": {"ios": "18"},
    "models": {"ios": ["iPhone 1", "iPhone 2", "iPhone 3", "iPhone 4", "iPhone 5", "iPhone 6", "*"], "android": ["*"]},
    "devices": {"port": PORTS}, "memory": {"budget_gb": 13},
    "grace_seconds": 0, "idle_shutdown_seconds": 0.2}"#;
/// There are more worktrees than devices may be made, so devices are deleted all the time.
const MAKING: &str = r#"{"os": {"ios": "18"},
    "max_devices": {"ios": 5, "android": 2}, "keep_devices_seconds": 0.5,
    "devices": {"port": PORTS}, "memory": {"budget_gb": 13},
    "grace_seconds": 0, "idle_shutdown_seconds": 0.2}"#;
pub const MAX_MADE_SIMULATORS: usize = 5;
pub const AVDS: [&str; 2] = ["Pixel_A", "Pixel_B"];
/// It only keeps a failing run from hanging.
pub const LIMIT: Duration = Duration::from_mins(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Count {
    Operations,
    #[strum(to_string = "Of those, MCP calls")]
    McpCalls,
    #[strum(to_string = "Of those, refused because of a fault")]
    Refusals,
    Claims,
    #[strum(to_string = "Of those, also timed by a client")]
    Visits,
    Kills,
    #[strum(to_string = "Stops of up to 60 ms")]
    ShortStops,
    #[strum(to_string = "Stops of seconds")]
    LongStops,
    #[strum(to_string = "Jobs cancelled at work")]
    CancelledJobs,
    #[strum(to_string = "Tools left at work by a killed script or an expired claim")]
    AbandonedTools,
    #[strum(to_string = "Claims of a simulator that were seen to wait")]
    WatchedWaiters,
    #[strum(to_string = "Holders that asked for more behind a waiter")]
    HoldersBehindWaiters,
    #[strum(to_string = "Simulators made")]
    MadeSimulators,
    #[strum(to_string = "Simulators deleted")]
    DeletedSimulators,
    #[strum(to_string = "Tool failures")]
    ToolFailures,
    #[strum(to_string = "Tool hangs")]
    ToolHangs,
    #[strum(to_string = "Write locks kept by another program")]
    Locks,
    #[strum(to_string = "Deletions of `-shm`")]
    DeletedIndexes,
    #[strum(to_string = "Writes that failed for lack of space")]
    FailedWrites,
    #[strum(to_string = "Typos in the config")]
    Typos,
    #[strum(to_string = "Saves that left the config empty")]
    EmptyConfigs,
    #[strum(to_string = "Of those, so slow that the defaults applied")]
    SlowSaves,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pool {
    /// `models` lends the person's devices.
    Lent,
    /// Each caller is in a worktree, for which devices are made.
    Made,
}

impl Pool {
    fn config(self, seed: u64) -> String {
        // A program that has a port's number among its arguments counts as its driver, so each part has numbers
        // that mean nothing else.
        let first = 61_000 + seed % 1_000 * 3;
        let ports = format!(r#"{{"from": {first}, "to": {}}}"#, first + 2);
        if self == Self::Lent { LENDING } else { MAKING }.replace("PORTS", &ports)
    }
}

pub struct Part {
    pub mac: Mac,
    pub pool: Pool,
    /// How many lines of the fakes' journal are the doing of the setup.
    pub journal_start: usize,
    pub seed: u64,
    pub operations: u64,
    /// The person's simulators, which a lent pool is made of. Somebody else has booted the first.
    pub udids: Vec<String>,
    /// A simulator that the config rules out, and that the defaults would prefer.
    pub outside_the_pool: String,
    pub visits: Mutex<Vec<Visit>>,
    pub storage_faults: Faults,
    pub config_faults: Faults,
    /// A fault of the whole machine writes to it, and work that must not meet one reads from it.
    pub calm: RwLock<()>,
    /// Held by the one caller that is asking for a device while it has another.
    pub waiting_holder: Mutex<()>,
    counts: Mutex<BTreeMap<Count, u64>>,
    is_abandoned: AtomicBool,
}

/// A time during which a client had every right to think a device its own.
pub struct Visit {
    pub claim: Claim,
    pub asked: Instant,
    /// Whether it asked for any device of its class.
    pub is_plain: bool,
    /// When it was seen to be waiting for any device of its class, if it was.
    pub queued: Option<Instant>,
    pub from: Instant,
    pub to: Instant,
}

/// The faults of one kind: how many are going on, and when the last one ended.
#[derive(Default)]
pub struct Faults(Mutex<(usize, Option<Instant>)>);

impl Part {
    pub fn new(seed: u64, operations: u64) -> Self {
        let pool = if seed % 2 == 1 { Pool::Lent } else { Pool::Made };
        let mut mac = Mac::unconfigured();
        mac.allow_sleeping_gc();
        if let Some(binary) = std::env::var_os("TORTURE_BINARY") {
            mac.use_binary(std::fs::canonicalize(binary).expect("TORTURE_BINARY names a file"));
        }
        // One that has never been booted would rightly serve when a making fails.
        let add = |name: &str| match pool {
            Pool::Lent => mac.add_simulator(name, "iOS-18-2"),
            Pool::Made => add_used(&mac, name, "iOS-18-2"),
        };
        let udids: Vec<_> = (1..=6).map(|number| add(&format!("iPhone {number}"))).collect();
        let outside_the_pool = mac.add_simulator("iPhone 17 Pro", "iOS-26-0");
        mac.install("bin/tool");
        mac.install_sdk("Android/Sdk");
        AVDS.iter().for_each(|avd| mac.add_avd(avd, 35));
        mac.config(pool.config(seed));
        // Known as shut down first, so that the broker has to judge whose boot it is.
        mac.json("devices");
        mac.sh(&format!("xcrun simctl boot {}", udids[0])).ok();
        let part = Self {
            journal_start: mac.journal().len(),
            mac,
            pool,
            seed,
            operations,
            udids,
            outside_the_pool,
            visits: Mutex::default(),
            storage_faults: Faults::default(),
            config_faults: Faults::default(),
            calm: RwLock::default(),
            waiting_holder: Mutex::default(),
            counts: Mutex::default(),
            is_abandoned: false.into(),
        };
        let hang_for = Duration::from_secs(if part.is_long() { 15 } else { 1 });
        part.mac.set_chaos(&Chaos { seed, fail: 25, hang: 3, hang_for });
        part
    }

    pub fn config(&self) -> String {
        self.pool.config(self.seed)
    }

    /// Only a long part has the time for faults that outlast simbroker's limits of 10 s.
    pub fn is_long(&self) -> bool {
        self.operations >= 2_000
    }

    /// How long a lock or a stop of seconds lasts.
    pub fn seconds(&self, random: &mut fastrand::Rng) -> Duration {
        Duration::from_millis(match (self.is_long(), random.u8(..4)) {
            (false, _) => 1_200,
            (true, 0) => random.u64(7_000..13_000),
            (true, _) => random.u64(1_000..3_000),
        })
    }

    /// A short part goes on a while if chance has left out something that the checks need.
    pub fn is_over(&self) -> bool {
        let needed = [Count::WatchedWaiters, Count::CancelledJobs, Count::HoldersBehindWaiters];
        let rounds = if needed.into_iter().all(|what| self.count(what) > 0) { 1 } else { 4 };
        self.count(Count::Operations) >= self.operations * rounds || self.is_abandoned.load(Relaxed)
    }

    /// Ends the whole part if `work` panics.
    pub fn or_abandon(&self, work: impl FnOnce()) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
            self.is_abandoned.store(true, Relaxed);
            resume_unwind(panic);
        }
    }

    /// Gives the new count.
    pub fn add(&self, what: Count, more: u64) -> u64 {
        *self.counts.lock().unwrap().entry(what).and_modify(|count| *count += more).or_insert(more)
    }

    pub fn count(&self, what: Count) -> u64 {
        self.add(what, 0)
    }

    pub fn into_counts(self) -> BTreeMap<Count, u64> {
        self.counts.into_inner().unwrap()
    }
}

impl Faults {
    pub fn during(&self, fault: impl FnOnce()) {
        self.0.lock().unwrap().0 += 1;
        fault();
        let mut state = self.0.lock().unwrap();
        *state = (state.0 - 1, Some(Instant::now()));
    }

    pub fn happened_since(&self, time: Instant) -> bool {
        let (going_on, last_end) = *self.0.lock().unwrap();
        going_on > 0 || last_end >= Some(time)
    }
}
