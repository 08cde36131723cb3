//! One run of the simulation, with what its callers have been told.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;

use super::steps::{HOLDERS, PoolKind, Settings, WORKTREES};
use super::view::View;
use super::world::{Shared, Worktree, World};
use crate::broker::base::Broker;
use crate::broker::claim::{Applicant, Lease};
use crate::config::Config;
use crate::home::Home;
use crate::host::Interrupt;
use crate::model::{Awake, ClaimId, Class, EndReason, Job, Process, WaiterId, Workspace};
use crate::reporter::Silent;
use crate::store::Store;

pub const TTL: Duration = Duration::from_secs(60);
const MAX_HOLD: Duration = Duration::from_secs(30);

pub struct Simulation {
    pub home: Home,
    pub world: Shared,
    /// For looking only.
    pub store: Store,
    pub pool: PoolKind,
    pub config: Config,
    pub holders: Vec<Process>,
    /// How many worktrees have been replaced at each path.
    replacements: [usize; WORKTREES],
    pub waiting: Vec<Requester>,
    pub runs: Vec<LiveRun>,
    /// Every claim ever granted, in order.
    pub granted: Vec<ClaimId>,
    /// The deadlines that callers were promised.
    pub deadlines: HashMap<ClaimId, Awake>,
    pub ended: HashMap<ClaimId, EndReason>,
    /// The waiters that each claim went ahead of.
    pub passed: HashMap<ClaimId, Vec<WaiterId>>,
    /// The claims that the present step may rightly revoke.
    pub revocable: Vec<ClaimId>,
    /// After that, whose boot is whose may rightly be in doubt.
    pub clock_was_shifted: bool,
    folder: TempDir,
}

pub struct Requester {
    pub broker: Broker,
    pub applicant: Applicant,
    pub is_frozen: bool,
}

/// A `simbroker run` that has started its command.
pub struct LiveRun {
    pub broker: Broker,
    pub lease: Lease,
    pub job: Job,
}

impl Simulation {
    pub fn new(settings: &Settings) -> Self {
        let folder = TempDir::new().unwrap();
        let home = Home::at(folder.path());
        let world = Rc::new(RefCell::new(World::new()));
        let holders = (0..HOLDERS).map(|_| world.borrow_mut().spawn()).collect();
        let mut simulation = Self {
            store: Store::open(&home).unwrap(),
            home,
            world,
            pool: settings.pool,
            config: Config::default(),
            holders,
            replacements: [0; WORKTREES],
            waiting: Vec::new(),
            runs: Vec::new(),
            granted: Vec::new(),
            deadlines: HashMap::new(),
            ended: HashMap::new(),
            passed: HashMap::new(),
            revocable: Vec::new(),
            clock_was_shifted: false,
            folder,
        };
        simulation.configure(settings);
        (0..WORKTREES).for_each(|number| std::fs::create_dir(simulation.folder_of(number)).unwrap());
        simulation
    }

    fn folder_of(&self, worktree: usize) -> PathBuf {
        self.folder.path().join(format!("tree{worktree}"))
    }

    pub fn workspace(&self, worktree: usize) -> Workspace {
        Workspace::trusted(self.folder_of(worktree).to_string_lossy())
    }

    /// The worktree that is at the workspace's path now.
    pub fn worktree(&self, workspace: Option<&Workspace>) -> Option<Worktree> {
        let number = (0..WORKTREES).find(|&number| workspace == Some(&self.workspace(number)))?;
        Some((number, self.replacements[number]))
    }

    /// The old folder is moved away, so that the new one can't get its inode.
    pub fn replace_worktree(&mut self, number: usize) {
        self.replacements[number] += 1;
        let folder = self.folder_of(number);
        std::fs::rename(&folder, folder.with_extension(self.replacements[number].to_string())).unwrap();
        std::fs::create_dir(folder).unwrap();
    }

    pub fn configure(&mut self, settings: &Settings) {
        self.pool = settings.pool;
        self.world.borrow_mut().max_devices =
            [(Class::IOS, settings.ios), (Class::ANDROID, settings.android)]
                .map(|(class, capacity)| (class, settings.max_devices.max(capacity)))
                .into();
        let mut config = json!({
            "capacity": { "ios": settings.ios, "android": settings.android },
            "max_devices": { "ios": settings.max_devices, "android": settings.max_devices },
            "keep_devices_seconds": 50,
            "android_keep_emulator_on_release": settings.keep_emulator,
            "default_ttl_seconds": TTL.as_secs(),
            "idle_shutdown_seconds": 100,
        });
        match settings.pool {
            PoolKind::Named => {
                config["models"] = json!({ "ios": ["phone-a", "phone-b", "pad-a", "pad-b"], "android": ["phone-x", "pad-x"] })
            }
            PoolKind::Glob => config["models"] = json!({ "ios": ["*"], "android": ["*"] }),
            PoolKind::Made => {}
        }
        if settings.limits_holds {
            config["max_hold_seconds"] = json!(MAX_HOLD.as_secs());
        }
        if let Some(budget) = settings.budget_gb {
            config["memory"] = json!({ "budget_gb": budget });
        }
        std::fs::write(self.home.config(), config.to_string()).unwrap();
        self.config = Config::load(&self.home.config()).unwrap();
    }

    /// A new simbroker process.
    pub fn broker(&self) -> Broker {
        let view = View { world: self.world.clone(), me: self.world.borrow_mut().spawn(), class: Class::IOS };
        let store = Store::open(&self.home).unwrap();
        let real = Broker::new(self.home.clone(), store, Silent, Interrupt::new().unwrap());
        Broker { machine: Box::new(view.clone()), platforms: Box::new(view), ..real }
    }

    /// Runs one short command in a process of its own.
    pub fn command<T>(&self, command: impl FnOnce(&Broker) -> T) -> T {
        let broker = self.broker();
        let result = command(&broker);
        self.world.borrow_mut().kill(broker.machine.me());
        result
    }
}
