//! Making the simulators that are missing.

use std::fs::File;
use std::time::Duration;

use super::failure::failed_to;
use super::prune::{Prune, unwanted};
use super::report::{Provisioned, Simulator};
use crate::broker::base::Broker;
use crate::broker::discover::{LIMIT_WITHOUT_CACHE, ListingLimit};
use crate::broker::housekeeping::PeriodicCheck;
use crate::error::{Code, Result};
use crate::model::{Class, ListedDevice, same_name};
use crate::platform::ios::Ios;
use crate::reporter::Progress;

impl Broker {
    pub fn provision(&self, prune: &Prune, dry_run: bool) -> Result<Provisioned> {
        let config = self.config()?;
        let check = PeriodicCheck::plain(self);
        let lock = self.lock_provision(&check)?;
        let (made, listed) = self.store.read(|db| Ok((db.provisioned()?, db.listed(&Class::IOS)?)))?;
        if config.provision.is_empty() && !made.iter().any(|id| prune.allows(id)) {
            return Ok(Provisioned::default());
        }
        if !config.may_ask_tool(&Class::IOS) {
            return Err(Code::NoMatch
                .because("the class ios is closed, so simctl is not run: its capacity is 0")
                .hint("see \"capacity\" in config.json"));
        }
        let ios = Ios::new(listed.map(|listed| listed.cache));
        let simctl = ios.simctl().map_err(failed_to("run simctl"))?;
        let catalog = ios.catalog(LIMIT_WITHOUT_CACHE, &check).map_err(failed_to("list the simulators"))?;

        // Everything is chosen before anything is made, so that a bad entry leaves no half-made pool.
        let mut report = Provisioned::default();
        let mut missing = Vec::new();
        for entry in &config.provision {
            for name in &entry.names {
                let is_it = |device: &&ListedDevice| {
                    same_name(&device.name, name) && entry.accepts(&device.hardware, device.version)
                };
                match catalog.devices.iter().find(is_it) {
                    Some(device) => {
                        report.existing.push(Simulator { name: name.clone(), ..Simulator::of(device) })
                    }
                    None => missing.push((name, catalog.choose(&entry.device_type, entry.os)?)),
                }
            }
        }
        for (name, (runtime, device_type)) in missing {
            let mut udid = None;
            if !dry_run {
                self.reporter.progress(&Progress::of(format!("creating {name}")));
                let id = simctl
                    .create(name, device_type, runtime, &lock, &check)
                    .map_err(failed_to(format!("create {name}")))?;
                self.store.write(|db| db.add_provisioned(&id))?;
                udid = Some(id);
            }
            report.created.push(Simulator { name: name.clone(), udid, runtime: runtime.name.clone() });
        }
        // The old ones go last, so that a failure to make the new ones loses nothing.
        for device in unwanted(&config, &catalog, &made).filter(|device| prune.allows(&device.id)) {
            let in_use = if dry_run { self.use_of(device)? } else { self.delete(device, &ios, &check)? };
            report.note_pruned(device, in_use);
        }
        if !dry_run {
            self.refresh(&config, &Class::IOS, ListingLimit::Normal, &check)?;
        }
        Ok(report)
    }

    /// simctl would happily make two simulators of one name, so only one `provision` runs at a time.
    fn lock_provision(&self, check: &PeriodicCheck) -> Result<File> {
        self.home.lock("provision", Duration::from_mins(10), || check.run())?.ok_or_else(|| {
            Code::Busy
                .because("another `simbroker provision` has not finished")
                .hint("wait for it, or end it")
        })
    }
}
