//! The order of the checks.

use super::finding::Checkup;
use crate::broker::base::Broker;
use crate::config::Config;
use crate::home::Home;
use crate::host::Interrupt;
use crate::model::{Pause, counted};
use crate::reporter::Silent;
use crate::store::Store;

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
