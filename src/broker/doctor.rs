//! `doctor`: is everything in order, and if not, what mends it?

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use serde::Serialize;

use super::base::Broker;
use super::deadlocks;
use super::discover::LIMIT_WITHOUT_CACHE;
use super::failure::tool_failure;
use super::housekeeping::PeriodicCheck;
use super::reporter::Silent;
use crate::config::{Config, Exclusion};
use crate::error::{Code, Error, Result};
use crate::home::{Home, WRITE_ACCESS_HINT};
use crate::host::{self, Interrupt};
use crate::model::{Class, Device, ListedDevice, Trouble, counted, listed, same_name};
use crate::platform::{NotInstalled, ios};
use crate::store::{self, Store};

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

pub fn examine(home: &Home, interrupt: Interrupt) -> Checkup {
    let mut checkup = Checkup::default();
    let store = Store::open(home);
    checkup.state_folder(home);
    let store = checkup.database(home, store);
    let config = checkup.config(home);
    if let Some((store, config)) = store.zip(config) {
        let broker = Broker::new(home.clone(), store, Silent, interrupt);
        let pooled: usize = config.classes().iter().map(|class| checkup.class(&broker, &config, class)).sum();
        match broker.stuck_waiters() {
            Ok(stuck) => stuck.into_iter().for_each(|it| checkup.problem("queue", it, deadlocks::WAY_OUT)),
            Err(error) => checkup.failure("queue", error),
        }
        if pooled == 0 {
            let fix =
                "install Xcode or the Android SDK and make a device, or declare \"devices\" in config.json";
            checkup.problem("pool", "no class has any device in its pool".to_owned(), fix);
        }
    }
    checkup
}

impl Checkup {
    pub fn problems(&self) -> usize {
        self.findings.iter().filter(|finding| finding.verdict == Verdict::Problem).count()
    }

    fn add(&mut self, verdict: Verdict, subject: &str, message: String, fix: Option<&str>) {
        self.findings.push(Finding {
            subject: subject.to_owned(),
            verdict,
            message,
            fix: fix.map(str::to_owned),
        });
    }

    fn fine(&mut self, subject: &str, message: String) {
        self.add(Verdict::Ok, subject, message, None);
    }

    fn warning(&mut self, subject: &str, message: String, fix: &str) {
        self.add(Verdict::Warning, subject, message, Some(fix));
    }

    fn problem(&mut self, subject: &str, message: String, fix: &str) {
        self.add(Verdict::Problem, subject, message, Some(fix));
    }

    fn failure(&mut self, subject: &str, error: Error) {
        self.problem(subject, error.message, error.hint.as_deref().unwrap_or("try again"));
    }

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

        let database = |folder: &Path| Home::at(folder).database().canonicalize().ok();
        if let Some((xdg, default)) = Home::xdg_folder().zip(Home::default_folder()) {
            let link = format!("ln -s {} {}", xdg.display(), default.display());
            match (database(&xdg), database(&default)) {
                (Some(one), Some(other)) if one != other => self.problem(
                    "state",
                    format!(
                        "{} and {} are different databases, so devices can be double-booked",
                        one.display(),
                        other.display()
                    ),
                    &format!("when no claim is live, move {} away, then: {link}", default.display()),
                ),
                (Some(_), None) if xdg == folder => self.warning(
                    "state",
                    format!(
                        "a caller without XDG_STATE_HOME would start a second database in {}",
                        default.display()
                    ),
                    &format!("move anything that is there away, then: {link}"),
                ),
                _ => {}
            }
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

    fn database(&mut self, home: &Home, store: Result<Store>) -> Option<Store> {
        let checked = store.and_then(|store| {
            store.read(|db| db.check_integrity())?;
            store.write(|db| db.check_space()).map(|()| store)
        });
        let store = checked.map_err(|error| self.failure("database", error)).ok()?;
        self.fine(
            "database",
            format!("{} is sound (SQLite {})", home.database().display(), store::sqlite_version()),
        );
        Some(store)
    }

    fn config(&mut self, home: &Home) -> Option<Config> {
        let path = home.config();
        let config = Config::load(&path)
            .map_err(|error| self.problem("config", error.message, "mend the file"))
            .ok()?;
        let absent = if path.exists() { "" } else { " is absent, so the defaults hold" };
        self.fine("config", format!("{}{absent}", path.display()));
        for note in &config.unknown {
            self.problem("config", note.clone(), "remove it, or upgrade simbroker if it is a newer setting");
        }
        Some(config)
    }

    /// Gives the number of devices in the class's pool.
    fn class(&mut self, broker: &Broker, config: &Config, class: &Class) -> usize {
        let (subject, capacity) = (class.as_str(), config.capacity(class));
        let devices = match self.list(broker, config, class) {
            Ok(devices) => Vec::from_iter(devices.into_iter().filter(|device| !device.has_vanished)),
            Err(cause) => {
                let is_expected = capacity > 0 && !config.models(class).is_empty();
                match cause.downcast() {
                    Ok(NotInstalled(why)) if capacity == 0 || (why.code == Code::NoMatch && !is_expected) => {
                        self.fine(subject, why.message);
                    }
                    Ok(NotInstalled(why)) => self.failure(subject, why),
                    Err(cause) => self.failure(subject, tool_failure(cause)),
                }
                return 0;
            }
        };
        let pooled = devices.iter().filter(|device| config.in_pool(device)).count();
        self.fine(
            subject,
            format!("capacity {capacity}, {} found, {pooled} in the pool", counted(devices.len(), "device")),
        );
        self.models(config, class, &devices);
        self.memory(class, &devices);
        pooled
    }

    /// Always asks the tool, and holds its answer against what a claim would have read from the files.
    fn list(&mut self, broker: &Broker, config: &Config, class: &Class) -> anyhow::Result<Vec<Device>> {
        let (platform, known) =
            broker.store.read(|db| Ok((broker.platform(db, class)?, db.devices(class)?)))?;
        let read = platform.list_from_files(&known).filter(|_| !class.is_declared() && !known.is_empty());
        let began = broker.machine.now();
        let told =
            broker.list_with_tool(config, class, LIMIT_WITHOUT_CACHE, &PeriodicCheck::plain(broker))?;
        platform.tools().into_iter().for_each(|tools| self.fine(class.as_str(), tools));
        let differences =
            read.as_ref().map(|read| differences(&read.devices, &told.devices)).unwrap_or_default();
        if !differences.is_empty() {
            let message = format!("the tool and its files on disk disagree about {}", listed(differences));
            self.warning(
                class.as_str(),
                message,
                "the tool's answer is used from now on; if this recurs, restart the machine",
            );
        }
        Ok(broker.transact(|txn| {
            txn.record_listing(class, told, &began, None).and_then(|()| txn.db.devices(class))
        })?)
    }

    fn models(&mut self, config: &Config, class: &Class, devices: &[Device]) {
        for model in config.models(class) {
            let (outside, named): (Vec<_>, Vec<_>) = devices
                .iter()
                .filter(|device| same_name(&device.name, model))
                .partition(|device| config.exclusion(device) == Some(Exclusion::Os));
            let runtimes: BTreeSet<_> =
                named.iter().filter(|it| it.disabled.is_none()).filter_map(|it| it.runtime()).collect();
            let (message, fix) = if runtimes.len() > 1 {
                let fix =
                    "give the simulator that you mean a name of its own, or narrow the pool with \"os\"";
                (format!("\"{model}\" in models matches devices of {}", listed(runtimes)), fix)
            } else if !named.is_empty() {
                continue;
            } else if !outside.is_empty() {
                (
                    format!("\"{model}\" in models matches only devices that \"os\" rules out"),
                    "widen \"os\", or remove the name",
                )
            } else if config.provision.iter().any(|entry| entry.names.contains(model)) {
                (format!("the simulator \"{model}\" has not been made"), "run `simbroker provision`")
            } else {
                (format!("\"{model}\" in models matches no device"), "use a name from `simbroker devices`")
            };
            self.problem(class.as_str(), message, fix);
        }
    }

    /// Shows where the memory went.
    fn memory(&mut self, class: &Class, devices: &[Device]) {
        let outside = listed(devices.iter().filter(|device| device.is_started_outside()));
        if !outside.is_empty() {
            let fix = "simbroker never stops these; shut down any that nobody is using";
            self.warning(class.as_str(), format!("started outside a claim: {outside}"), fix);
        }
        let stuck = listed(devices.iter().filter(|device| device.trouble == Some(Trouble::StopFailed)));
        if !stuck.is_empty() {
            self.warning(
                class.as_str(),
                format!("would not stop: {stuck}"),
                "stop them by hand, or run `simbroker gc`",
            );
        }
        let clones = if *class == Class::IOS { listed(ios::running_test_clones()) } else { String::new() };
        if !clones.is_empty() {
            let fix = "pass -parallel-testing-enabled NO to xcodebuild";
            self.warning(
                class.as_str(),
                format!("xcodebuild's clones are running outside the pool: {clones}"),
                fix,
            );
        }
    }
}

/// The names of the devices on which two listings differ.
fn differences<'a>(left: &'a [ListedDevice], right: &'a [ListedDevice]) -> BTreeSet<&'a str> {
    let facts = |side: &'a [ListedDevice]| -> HashMap<_, _> {
        side.iter().map(|seen| (&seen.id, (seen.name.as_str(), seen.status.state))).collect()
    };
    let (left, right) = (facts(left), facts(right));
    let all = left.iter().chain(&right);
    all.filter(|(id, _)| left.get(*id) != right.get(*id)).map(|(_, (name, _))| *name).collect()
}
