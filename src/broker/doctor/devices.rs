//! The checks of a class: its tools, its pool, its models, and the devices that are made or running.

use std::collections::{BTreeSet, HashMap};

use super::Checkup;
use crate::broker::base::Broker;
use crate::broker::claim::how_to_get_a_model;
use crate::broker::discover::{LIMIT_WITHOUT_CACHE, tool_failure};
use crate::broker::gc::LOW_DISK;
use crate::broker::housekeeping::PeriodicCheck;
use crate::config::{Config, Exclusion, ProjectDefaults};
use crate::error::Code;
use crate::host;
use crate::model::{
    Class, ClassKind, Device, ListedDevice, Megabytes, Need, Timestamp, Trouble, brief, counted,
    is_named_like_made, listed, same_name,
};
use crate::platform::{NotInstalled, ios};
use crate::rule::{Shortage, could_ever_meet};

impl Checkup {
    /// The devices of the class, or `None` if they can't be listed.
    pub(super) fn devices(&mut self, broker: &Broker, config: &Config, class: &Class) -> Option<Vec<Device>> {
        let cause = match self.list(broker, config, class) {
            Ok(devices) => return Some(devices.into_iter().filter(|device| !device.has_vanished).collect()),
            Err(cause) => cause,
        };
        // A machine need not have both platforms, unless the config names devices of the missing one.
        let names_devices =
            config.models(class).iter().chain(config.provisioned_names(class)).any(|it| it != "*");
        let is_optional = |code| code == Code::NoMatch && !names_devices;
        match cause.downcast() {
            Ok(NotInstalled(why)) if config.is_closed(class) || is_optional(why.code) => {
                self.fine(class.as_str(), why.message);
            }
            Ok(NotInstalled(why)) => self.failure(class.as_str(), why),
            Err(cause) => self.failure(class.as_str(), tool_failure(cause)),
        }
        None
    }

    fn list(&mut self, broker: &Broker, config: &Config, class: &Class) -> anyhow::Result<Vec<Device>> {
        if config.may_ask_tool(class) {
            self.ask_tool(broker, config, class)?;
        } else {
            broker.refresh_without_tool(class)?;
        }
        // A clash is reported once, under the declared class. Those come last, so the others are listed by then.
        if class.is_declared() {
            broker.ensure_one_class_per_id(config, class, &PeriodicCheck::plain(broker))?;
        }
        Ok(broker.store.read(|db| db.devices(class))?)
    }

    /// Always asks the tool, and compares its answer with what a claim would have read from the files.
    fn ask_tool(&mut self, broker: &Broker, config: &Config, class: &Class) -> anyhow::Result<()> {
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
        Ok(broker.transact(|txn| txn.record_listing(class, told, &began, None))?)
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

impl Checkup {
    /// Asks the rule whether a plain request for the class could be granted if nothing were held.
    pub(super) fn could_grant(
        &mut self,
        broker: &Broker,
        config: &Config,
        class: &Class,
        devices: &[Device],
    ) {
        let answer = broker.transact(|txn| {
            let nothing_held = txn.facts(Vec::new(), &[Need::any(class.clone())])?;
            Ok(could_ever_meet(&nothing_held.snapshot(), &[Need::any(class.clone())]))
        });
        let (why, fix) = match answer {
            Ok(Ok(())) => return,
            Err(error) => return self.failure(class.as_str(), error),
            Ok(Err(Shortage::Memory)) => {
                let (cost, budget) = (
                    config.memory.cost(class),
                    config.memory.budget.on(broker.machine.memory()).unwrap_or_default(),
                );
                let why = format!("one costs {cost} of memory, and the whole budget is {budget}");
                (why, "raise \"budget_gb\" or lower the cost, under \"memory\" in config.json")
            }
            Ok(Err(_)) => {
                let awaits_provision = |device: &Device| {
                    matches!(config.exclusion(device), Some(Exclusion::Unprovisioned | Exclusion::Outdated))
                };
                let fix = if devices.iter().all(awaits_provision) {
                    "run `simbroker provision`"
                } else {
                    "`simbroker enable` one, or widen the pool in config.json"
                };
                (why_left_out(config, devices), fix)
            }
        };
        let fix = format!("{fix}; or close the class with a capacity of 0");
        self.problem(
            class.as_str(),
            format!("no device could be granted, even with nothing held: {why}"),
            &fix,
        );
    }

    pub(super) fn set_aside(&mut self, class: &Class, devices: &[Device], now: Timestamp) {
        for device in devices {
            let Some(set_aside) = device.record.set_aside.filter(|it| it.is_in_force(now)) else { continue };
            let message = format!(
                "{device} is set aside for another {}, after {} to boot or erase",
                brief(set_aside.until.since(now)),
                counted(set_aside.failures as usize, "failure"),
            );
            let fix = format!("mend or delete it; `simbroker enable {}` brings it back at once", device.id);
            self.warning(class.as_str(), message, &fix);
        }
    }
}

/// Each reason that keeps devices out of the pool, with the first device to which it applies.
fn why_left_out(config: &Config, devices: &[Device]) -> String {
    let mut given = BTreeSet::new();
    listed(devices.iter().filter_map(|device| {
        let reason = config.exclusion(device).filter(|&reason| given.insert(reason))?;
        Some(format!("{device} is left out as {reason}"))
    }))
}

impl Checkup {
    pub(super) fn models(&mut self, config: &Config, class: &Class, devices: &[Device]) {
        for (position, model) in config.models(class).iter().enumerate() {
            let matching = devices.iter().filter(|device| config.model_names(position, device));
            if let Some((message, fix)) = fault_of_model(config, model, &matching.collect::<Vec<_>>()) {
                self.problem(class.as_str(), message, fix);
            }
        }
        for name in config.provisioned_names(class) {
            if !devices.iter().any(|it| same_name(&it.name, name) && config.provision_entry_of(it).is_some())
            {
                let message = format!("the simulator \"{name}\" has not been made");
                self.problem(class.as_str(), message, "run `simbroker provision`");
            }
        }
    }

    /// Simulators that have the name of an entry of `provision`, but another type or OS.
    pub(super) fn outdated(&mut self, config: &Config, class: &Class, devices: &[Device]) {
        for old in devices.iter().filter(|device| config.is_outdated(device)) {
            let message = format!(
                "{} is {} on {}, which is not what \"provision\" asks for, so it is out of the pool",
                old.name,
                old.hardware.type_name.as_deref().unwrap_or("a simulator"),
                old.runtime().unwrap_or_else(|| "an unknown OS".to_owned()),
            );
            if devices.iter().any(|new| same_name(&new.name, &old.name) && config.is_provisioned(new)) {
                let fix = "it has been replaced, and `simbroker provision --prune` deletes it";
                self.warning(class.as_str(), message, fix);
            } else {
                self.problem(class.as_str(), message, "run `simbroker provision` to make the right one");
            }
        }
    }
}

/// What is wrong with an entry of `models` that matches these devices, and the fix.
fn fault_of_model(config: &Config, model: &str, matching: &[&Device]) -> Option<(String, &'static str)> {
    if matching.is_empty() {
        let fault =
            (format!("\"{model}\" in models matches no device"), "use a name from `simbroker devices`");
        return Some(fault).filter(|_| config.provision_entry(model).is_none());
    }
    if matching.iter().all(|device| config.exclusion(device) == Some(Exclusion::Os)) {
        let message = format!("\"{model}\" in models matches only devices that \"os\" rules out");
        return Some((message, "widen \"os\", or remove the name"));
    }
    // A glob is meant to match many devices, but a name that does is most likely a mistake.
    let namesakes = matching.iter().filter(|device| same_name(&device.name, model) && config.in_pool(device));
    let runtimes: BTreeSet<_> = namesakes.filter_map(|device| device.runtime()).collect();
    (runtimes.len() > 1).then(|| {
        let fix = "give the simulator that you mean a name of its own, or narrow the pool with \"os\"";
        (format!("\"{model}\" in models matches devices of {}", listed(runtimes)), fix)
    })
}

impl Checkup {
    /// Tells whether a plain request for the class would have a model.
    pub(super) fn model(
        &mut self,
        broker: &Broker,
        config: &Config,
        class: &Class,
        project: &ProjectDefaults,
        has_devices: bool,
    ) -> bool {
        let mut need = Need::any(class.clone());
        project.fill_in(&mut need);
        match broker.model_for(config, &need, true, &PeriodicCheck::plain(broker)) {
            Ok(Ok(model)) if need.has_conditions() => {
                self.fine(
                    class.as_str(),
                    format!("by its .simbroker.json, this workspace gets its own {model}"),
                );
                return true;
            }
            Ok(Ok(model)) => {
                self.fine(class.as_str(), format!("each workspace gets its own {model}"));
                return true;
            }
            // An SDK with no AVD is in order on a Mac that tests only iOS.
            Ok(Err(why)) if !has_devices && !need.has_conditions() => {
                self.fine(class.as_str(), format!("no device can be made: {why}"))
            }
            Ok(Err(why)) => {
                self.problem(
                    class.as_str(),
                    format!("no device can be made: {why}"),
                    &how_to_get_a_model(class),
                );
            }
            Err(error) => self.failure(class.as_str(), error),
        }
        false
    }

    pub(super) fn made_devices(&mut self, broker: &Broker, config: &Config, class: &Class) {
        let read = broker.store.read(|db| Ok((db.devices(class)?, broker.platform(db, class)?)));
        let Ok((devices, platform)) = read.map_err(|error| self.failure(class.as_str(), error)) else {
            return;
        };
        let (made, others): (Vec<&Device>, Vec<_>) =
            devices.iter().partition(|it| it.record.made().is_some());

        let strays =
            listed(others.iter().filter(|it| !it.has_vanished && is_named_like_made(it)).map(|it| &it.name));
        if !strays.is_empty() {
            let fix = "simbroker never deletes these. If they are from a state folder that is gone, delete them by hand";
            self.warning(
                class.as_str(),
                format!("named like made devices, but not in the database: {strays}"),
                fix,
            );
        }
        let folders: Vec<_> = made.iter().filter_map(|device| platform.folder_of(&device.id)).collect();
        let Some(first) = folders.first() else { return };
        let disk: Megabytes = folders.iter().map(|folder| host::disk_usage(folder)).sum();
        let (count, most) = (counted(made.len(), "made device"), config.max_devices(class));
        self.fine(class.as_str(), format!("{count}, of at most {most}, with {:.1} GB on disk", disk.as_gb()));
        if let Some(free) = host::free_space(first).filter(|&free| free < LOW_DISK) {
            let fix = "free some space, or lower \"max_devices\". `simbroker gc` now deletes at once the made \
                devices whose workspace or runtime is gone";
            self.warning(class.as_str(), format!("only {:.1} GB of disk is free", free.as_gb()), fix);
        }
    }
}

impl Checkup {
    pub(super) fn running(&mut self, class: &Class, devices: &[Device]) {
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
        let clones = if class.kind() == ClassKind::Simulator {
            listed(ios::running_test_clones())
        } else {
            String::new()
        };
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
