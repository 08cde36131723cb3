//! A class's pool: could a request get anything from it, and which of its devices have been failing?

use std::collections::BTreeSet;

use super::finding::Checkup;
use crate::broker::base::Broker;
use crate::config::{Config, Exclusion};
use crate::model::{Class, Device, Need, Timestamp, brief, counted, listed};
use crate::rule::{Shortage, could_ever_meet};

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
            let nothing_held = txn.facts(Vec::new(), [class.clone()])?;
            Ok(could_ever_meet(&nothing_held.snapshot(), &[Need::any(class.clone())]))
        });
        let (why, fix) = match answer {
            Ok(Ok(())) => return,
            Err(error) => return self.failure(class.as_str(), error),
            Ok(Err(Shortage::Memory)) => {
                let (cost, budget) = (config.memory.cost(class), config.memory.budget.unwrap_or_default());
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
