//! The entries of `models` and `provision`: does each one find the devices that it means?

use std::collections::BTreeSet;

use super::finding::Checkup;
use crate::config::{Config, Exclusion};
use crate::model::{Class, Device, listed, same_name};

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
