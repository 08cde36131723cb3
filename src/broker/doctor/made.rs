//! The devices that are made on demand: what a new one would be, and the disk that they take.

use super::finding::Checkup;
use crate::broker::base::Broker;
use crate::broker::claim::how_to_get_a_model;
use crate::broker::gc::LOW_DISK;
use crate::broker::housekeeping::PeriodicCheck;
use crate::config::{Config, ProjectDefaults};
use crate::host;
use crate::model::{Class, Device, Megabytes, Need, counted, is_named_like_made, listed};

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
