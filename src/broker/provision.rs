//! `provision`: making the simulators that the config lists. It deletes nothing.

use std::time::Duration;

use serde::Serialize;

use super::base::Broker;
use super::discover::{LIMIT_WITHOUT_CACHE, ListingLimit};
use super::failure::tool_failure;
use super::housekeeping::PeriodicCheck;
use super::reporter::Progress;
use crate::error::{Code, Result};
use crate::model::{Class, DeviceId, same_name};
use crate::platform::ios::{Catalog, Simctl};

#[derive(Default, Serialize)]
pub struct Provisioned {
    pub created: Vec<Simulator>,
    pub existing: Vec<Simulator>,
}

#[derive(Serialize)]
pub struct Simulator {
    pub name: String,
    /// None in a dry run, for one that would be made.
    pub udid: Option<DeviceId>,
    pub runtime: String,
}

impl Broker {
    pub fn provision(&self, dry_run: bool) -> Result<Provisioned> {
        let config = self.config()?;
        if config.provision.is_empty() {
            return Ok(Provisioned::default());
        }
        let check = PeriodicCheck::plain(self);
        // simctl would happily make two of one name.
        let lock =
            self.home.lock("provision", Duration::from_mins(10), || check.run())?.ok_or_else(|| {
                Code::Busy
                    .because("another `simbroker provision` has not finished")
                    .hint("wait for it, or end it")
            })?;
        let simctl = Simctl::find().map_err(tool_failure)?;
        let catalog = simctl
            .list(LIMIT_WITHOUT_CACHE, &check)
            .and_then(|it| Catalog::parse(&it))
            .map_err(tool_failure)?;

        // Everything is chosen before anything is made, so that a bad entry leaves no half-made pool.
        let mut report = Provisioned::default();
        let mut missing = Vec::new();
        for entry in &config.provision {
            for name in &entry.names {
                match catalog.devices.iter().find(|device| same_name(&device.name, name)) {
                    Some(device) => {
                        let runtime = device.os.map(|os| os.at(device.version)).unwrap_or_default();
                        report.existing.push(Simulator {
                            name: name.clone(),
                            udid: Some(device.id.clone()),
                            runtime,
                        });
                    }
                    None => missing.push((name, catalog.choose(&entry.device_type, entry.os)?)),
                }
            }
        }
        for (name, (runtime, device_type)) in missing {
            let create = || {
                self.reporter.progress(&Progress::of(format!("creating {name}")));
                simctl.create(name, device_type, runtime, &lock, &check).map_err(tool_failure)
            };
            let udid = (!dry_run).then(create).transpose()?;
            report.created.push(Simulator { name: name.clone(), udid, runtime: runtime.name.clone() });
        }
        if !dry_run {
            self.refresh(&config, &Class::IOS, ListingLimit::Normal, &check)?;
        }
        Ok(report)
    }
}
