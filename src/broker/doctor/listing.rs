//! A class's tools: do they answer, and do their files on disk say the same?

use std::collections::{BTreeSet, HashMap};

use super::finding::Checkup;
use crate::broker::base::Broker;
use crate::broker::discover::LIMIT_WITHOUT_CACHE;
use crate::broker::failure::tool_failure;
use crate::broker::housekeeping::PeriodicCheck;
use crate::config::Config;
use crate::error::Code;
use crate::model::{Class, Device, ListedDevice, listed};
use crate::platform::NotInstalled;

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
