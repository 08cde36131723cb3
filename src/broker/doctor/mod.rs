//! `doctor`: is everything in order, and if not, what mends it?
//!
//! `examine` runs the checks in order. Those of a class and its devices are in `devices`.

mod devices;

use std::collections::BTreeSet;

use serde::Serialize;

use super::base::Broker;
use super::{Holdings, deadlocks};
use crate::config::{Config, ProjectDefaults};
use crate::error::{Error, Result};
use crate::home::{Home, WRITE_ACCESS_HINT, is_same_file};
use crate::host::{Interrupt, Machine, ThisMachine};
use crate::model::{Class, MachineMemory, Megabytes, Pause, counted};
use crate::reporter::Silent;
use crate::store::Store;
use crate::{host, store, workspace};

pub fn examine(home: &Home, interrupt: Interrupt) -> Checkup {
    let mut checkup = Checkup::default();
    // The first read makes the database, which the check of the folder looks for.
    let store = Store::open(home).and_then(|store| store.read(|_| Ok(())).map(|()| store));
    checkup.state_folder(home);
    let store = checkup.database(home, store);
    let config = checkup.config(home);
    if let Some((store, config)) = store.zip(config) {
        let broker = Broker::new(home.clone(), store, Silent, interrupt);
        let pauses = checkup.pauses(&broker);
        checkup.classes(&broker, &config, &pauses);
        checkup.deadlocks(&broker);
    }
    checkup
}

impl Checkup {
    fn classes(&mut self, broker: &Broker, config: &Config, pauses: &[Pause]) {
        let project = self.project_file();
        let mut with_pool = Vec::new();
        let mut has_devices = false;
        for class in config.classes() {
            let Some(devices) = self.devices(broker, config, &class) else { continue };
            let (capacity, found) = (config.capacity(&class), counted(devices.len(), "device"));
            let pooled = devices.iter().filter(|device| config.in_pool(device)).count();
            let is_on_demand = config.makes_devices(&class) && !config.is_closed(&class);
            let pool = if is_on_demand { String::new() } else { format!(", {pooled} in the pool") };
            self.fine(class.as_str(), format!("capacity {capacity}, {found} found{pool}"));
            let can_make = is_on_demand && self.model(broker, config, &class, &project, !devices.is_empty());
            if class.can_boot() {
                self.made_devices(broker, config, &class);
            }
            if !config.is_closed(&class) {
                self.models(config, &class, &devices);
                self.outdated(config, &class, &devices);
                self.set_aside(&class, &devices, broker.now());
            }
            let has_any = can_make || !devices.is_empty();
            has_devices |= has_any;
            if has_any && !config.is_closed(&class) && !pauses.iter().any(|pause| pause.covers(&class)) {
                self.could_grant(broker, config, &class, &devices);
            }
            self.running(&class, &devices);
            if can_make || pooled > 0 {
                with_pool.push(class);
            }
        }
        // A class that has devices has said itself why none is in its pool.
        if !has_devices {
            let fix = "install Xcode, or the Android SDK with an AVD, or declare \"devices\" in config.json";
            self.problem("pool", "no class has any device in its pool".to_owned(), fix);
        }
        self.memory(config, &with_pool);
    }
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    Warning,
    Problem,
}

#[derive(Serialize)]
pub struct Finding {
    pub subject: String,
    pub verdict: Verdict,
    pub message: String,
    pub fix: Option<String>,
}

#[derive(Default)]
pub struct Checkup {
    pub findings: Vec<Finding>,
}

impl Checkup {
    pub fn problems(&self) -> usize {
        self.findings.iter().filter(|finding| finding.verdict == Verdict::Problem).count()
    }

    pub fn add(&mut self, verdict: Verdict, subject: &str, message: String, fix: Option<&str>) {
        self.findings.push(Finding {
            subject: subject.to_owned(),
            verdict,
            message,
            fix: fix.map(str::to_owned),
        });
    }

    pub fn fine(&mut self, subject: &str, message: String) {
        self.add(Verdict::Ok, subject, message, None);
    }

    pub fn warning(&mut self, subject: &str, message: String, fix: &str) {
        self.add(Verdict::Warning, subject, message, Some(fix));
    }

    pub fn problem(&mut self, subject: &str, message: String, fix: &str) {
        self.add(Verdict::Problem, subject, message, Some(fix));
    }

    pub fn failure(&mut self, subject: &str, error: Error) {
        self.problem(subject, error.message, error.hint.as_deref().unwrap_or("try again"));
    }
}

impl Checkup {
    fn state_folder(&mut self, home: &Home) {
        let (folder, shown) = (home.folder(), home.folder().display());
        if !host::is_writable(folder) {
            self.problem("state", format!("{shown} can't be written"), WRITE_ACCESS_HINT);
        } else if host::is_network_disk(folder) {
            let fix = "set SIMBROKER_HOME to a folder on a local disk, for every caller";
            self.problem(
                "state",
                format!("{shown} is on a network disk, where the database can't be locked"),
                fix,
            );
        } else {
            self.fine("state", shown.to_string());
        }

        if home.is_exposed() {
            let fix = "have its owner run `chmod 700` on it, or set SIMBROKER_HOME to a folder of your own";
            self.warning("state", format!("other accounts have access to {shown}"), fix);
        }
        if Home::named_folder().is_some() {
            self.claims_elsewhere(home);
        } else {
            self.other_callers(home);
        }

        let folders = [Some(folder.to_owned()), Home::default_folder()];
        if let Some(old) =
            folders.into_iter().flatten().map(|folder| folder.join("state.json")).find(|old| old.exists())
        {
            let message =
                format!("{} is from the Go simbroker, whose claims this one can't see", old.display());
            self.warning("state", message, "uninstall the Go simbroker, then delete the file");
        }
    }

    /// Whether every caller of the account gets this database and this config.
    fn other_callers(&mut self, home: &Home) {
        if let Some(default) = Home::default_folder().filter(|_| !home.is_default()) {
            let message = format!(
                "a caller without XDG_STATE_HOME would start a second database in {}",
                default.display()
            );
            let fix = "make that path writable, and run `simbroker doctor` again outside any sandbox";
            self.warning("state", message, fix);
        }
        let configs = Home::usual_folders().into_iter().map(|folder| Home::at(folder).config());
        for ignored in configs.filter(|config| config.exists() && !is_same_file(config, &home.config())) {
            let fix =
                format!("move the settings that you want to {}, and delete it", home.config().display());
            self.problem("state", format!("{} is ignored", ignored.display()), &fix);
        }
    }

    /// Whether callers without `SIMBROKER_HOME` hold devices that this folder knows nothing of.
    fn claims_elsewhere(&mut self, home: &Home) {
        let databases = Home::usual_folders().into_iter().map(|folder| Home::at(folder).database());
        let databases: BTreeSet<_> = databases.filter_map(|database| database.canonicalize().ok()).collect();
        let others = databases.iter().filter(|database| !is_same_file(database, &home.database()));
        for folder in others.filter_map(|database| database.parent()) {
            let live = Holdings::peek(&Home::at(folder)).map_or(0, |holdings| holdings.held.len());
            if live > 0 {
                let (shown, claims) = (folder.display(), counted(live, "live claim"));
                let message = format!("{shown} has {claims}, whose devices can be granted again from here");
                self.warning("state", message, "unset SIMBROKER_HOME, or set it for every caller");
            }
        }
    }
}

impl Checkup {
    pub(super) fn database(&mut self, home: &Home, store: Result<Store>) -> Option<Store> {
        let checked = store.and_then(|store| {
            store.read(|db| db.check_integrity(&ThisMachine { wake_pipes: home.wake_pipes() }.now()))?;
            store.write(|db| db.check_space()).map(|()| store)
        });
        let store = checked.map_err(|error| self.failure("database", error)).ok()?;
        if let Some(loss) = store.take_warning() {
            self.warning("database", loss, "never delete the -wal file");
        }
        self.fine(
            "database",
            format!("{} is sound (SQLite {})", home.database().display(), store::sqlite_version()),
        );
        Some(store)
    }
}

impl Checkup {
    pub(super) fn config(&mut self, home: &Home) -> Option<Config> {
        let path = home.config();
        let config = Config::load(&path)
            .map_err(|error| self.problem("config", error.message, "mend the file"))
            .ok()?;
        let absent = if path.exists() { "" } else { " is absent, so the defaults hold" };
        self.fine("config", format!("{}{absent}", path.display()));
        self.unknown_keys(&config.unknown);
        Some(config)
    }

    /// That of the workspace in which `doctor` runs.
    fn project_file(&mut self) -> ProjectDefaults {
        let folder = workspace::project_folder(workspace::find(None).unwrap_or_default().as_ref());
        let loaded = folder
            .and_then(|it| ProjectDefaults::load(&it).map_err(|error| self.failure("config", error)).ok());
        loaded.inspect(|project| self.unknown_keys(&project.unknown)).unwrap_or_default()
    }

    fn unknown_keys(&mut self, notes: &[String]) {
        for note in notes {
            self.problem("config", note.clone(), "remove it, or upgrade simbroker if it is a newer setting");
        }
    }
}

impl Checkup {
    pub(super) fn deadlocks(&mut self, broker: &Broker) {
        match broker.stuck_waiters() {
            Ok(stuck) => stuck.into_iter().for_each(|it| self.problem("queue", it, deadlocks::WAY_OUT)),
            Err(error) => self.failure("queue", error),
        }
    }

    /// Reports the pauses, since one is easily forgotten, and gives them.
    pub(super) fn pauses(&mut self, broker: &Broker) -> Vec<Pause> {
        let pauses = broker.store.read(|db| db.pauses()).map_err(|error| self.failure("queue", error));
        let pauses = pauses.unwrap_or_default();
        for pause in &pauses {
            let option = pause.class.as_ref().map(|class| format!(" --class {class}")).unwrap_or_default();
            self.warning("queue", pause.to_string(), &format!("`simbroker resume{option}` ends the pause"));
        }
        pauses
    }
}

impl Checkup {
    /// `classes` are those that have devices in their pools.
    pub(super) fn memory(&mut self, config: &Config, classes: &[Class]) {
        let Some(ram) = host::total_memory() else { return };
        let machine = format!("this machine has {:.0} GB of RAM", ram.as_gb());
        let cost = |class| config.memory.cost(class);
        let at_capacity: Megabytes = classes.iter().map(|it| cost(it).times(config.capacity(it))).sum();

        let fix = "remove \"budget_gb\" from config.json, for a budget that suits this machine";
        match config.memory.budget.on(MachineMemory { ram: Some(ram), is_critical: false }) {
            Some(budget) if budget.min(at_capacity) > ram => {
                self.warning("memory", format!("{machine}, which is less than its budget of {budget}"), fix);
            }
            Some(budget) => self.fine("memory", format!("{machine}, and a budget of {budget}")),
            // The costs are only estimates, so this is advice and not a warning.
            None if at_capacity > ram => {
                let message = format!("{machine}, and at full capacity its devices could take {at_capacity}");
                self.add(Verdict::Ok, "memory", message, Some(fix));
            }
            None => self.fine("memory", machine),
        }
    }
}
