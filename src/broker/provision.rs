//! `provision`: making the simulators that the config lists, and deleting those that it no longer wants.

use std::fmt;
use std::fs::File;
use std::time::Duration;

use serde::Serialize;

use super::base::Broker;
use super::discover::{ListingLimit, tool_failure};
use super::housekeeping::PeriodicCheck;
use super::transaction::Transaction;
use crate::config::Config;
use crate::error::{Code, Error, Result};
use crate::model::{
    Chore, ChoreKind, Class, Creator, Device, DeviceId, DeviceModel, ListedDevice, same_name,
};
use crate::platform::ios::{Catalog, Ios};

const TRY_AGAIN: &str = "mend that and run `simbroker provision` again; what is done stays done";

/// Which of the unwanted simulators may be deleted.
pub enum Prune {
    Nothing,
    All,
    /// The ones that a person has seen and agreed to. Others may have become unwanted since.
    Only(Vec<DeviceId>),
}

/// What `provision` did, or in a dry run would do.
#[derive(Default, Serialize)]
pub struct Provisioned {
    pub created: Vec<SimulatorView>,
    pub existing: Vec<SimulatorView>,
    pub deleted: Vec<SimulatorView>,
    /// Those that `--prune` would have deleted, if they had not been in use.
    pub kept: Vec<KeptSimulator>,
}

#[derive(Serialize)]
pub struct SimulatorView {
    pub name: String,
    /// None in a dry run, for one that would be made.
    pub udid: Option<DeviceId>,
    pub runtime: String,
}

#[derive(Serialize)]
pub struct KeptSimulator {
    #[serde(flatten)]
    pub simulator: SimulatorView,
    pub reason: InUse,
}

#[derive(Clone, Copy, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum InUse {
    Held,
    Running,
    /// It has a chore, such as a stop, that is not over.
    Busy,
}

impl Broker {
    pub fn provision(&self, prune: &Prune, dry_run: bool) -> Result<Provisioned> {
        let config = self.config()?;
        let check = PeriodicCheck::plain(self);
        let _lock = self.lock_provision(&check)?;
        let (made, listed) = self.store.read(|db| Ok((db.provisioned()?, db.listed(&Class::IOS)?)))?;
        if config.provision.is_empty() && !made.iter().any(|id| prune.allows(id)) {
            return Ok(Provisioned::default());
        }
        if !config.may_ask_tool(&Class::IOS) {
            return Err(Code::NoMatch
                .because("the class ios is closed, so simctl is not run: its capacity is 0")
                .hint("see \"capacity\" in config.json"));
        }
        if !dry_run {
            // An earlier `provision` may have been killed while its simctl was at work.
            self.finish_chores(None, |chore| chore.kind == ChoreKind::Make)?;
        }
        let catalog = Ios::new(listed.map(|listed| listed.cache)).catalog(&check).map_err(failed_to_list)?;
        let (available, unavailable) = self.transact(|txn| txn.simulators_in(&catalog))?;

        // Everything is chosen before anything is made, so that a bad entry leaves no half-made pool.
        let mut report = Provisioned::default();
        let mut missing = Vec::new();
        for entry in &config.provision {
            for name in &entry.names {
                match available.iter().find(|it| same_name(&it.name, name) && config.is_provisioned(it)) {
                    Some(device) => report
                        .existing
                        .push(SimulatorView { name: name.clone(), ..SimulatorView::of(device) }),
                    None => missing.push((name, catalog.model_of_type(&entry.device_type, entry.os)?)),
                }
            }
        }
        for (name, model) in missing {
            let runtime =
                model.os.map(|os| os.at(model.version.map(|it| it.without_patch()))).unwrap_or_default();
            let udid = if dry_run { None } else { Some(self.create(name, model, &check)?) };
            report.created.push(SimulatorView { name: name.clone(), udid, runtime });
        }

        // The old ones go last, so that a failure to make the new ones loses nothing.
        let mut unwanted: Vec<_> = available.iter().chain(&unavailable).collect();
        unwanted.retain(|device| is_unwanted(&config, device) && prune.allows(&device.id));
        unwanted.sort_by_key(|device| &device.name);
        for device in unwanted {
            let in_use = if dry_run {
                self.sweep_and(|txn, _| txn.use_of(device))?
            } else {
                self.prune_one(device, &check)?
            };
            match in_use {
                Some(reason) => {
                    report.kept.push(KeptSimulator { simulator: SimulatorView::of(device), reason })
                }
                None => report.deleted.push(SimulatorView::of(device)),
            }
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

    fn create(&self, name: &str, model: DeviceModel, check: &PeriodicCheck) -> Result<DeviceId> {
        let making = Chore::making(&Class::IOS, &DeviceId::trusted(name), model, Creator::Provision);
        let chore = self.transact(|txn| txn.begin_chore(making))?;
        let made = self.make(chore, check).map_err(|error| match error.code {
            Code::Device => error.hint(TRY_AGAIN),
            _ => error,
        })?;
        let taken_over = || Code::Device.because(format!("another process took over the making of {name}"));
        made.map(|device| device.id).ok_or_else(|| taken_over().hint(TRY_AGAIN))
    }

    /// Deletes the simulator, or else tells how it is in use.
    fn prune_one(&self, device: &Device, check: &PeriodicCheck) -> Result<Option<InUse>> {
        let begun = self.sweep_and(|txn, _| match txn.use_of(device)? {
            Some(in_use) => Ok(Err(in_use)),
            None => txn.begin_chore(Chore::owed(ChoreKind::Delete, &Class::IOS, &device.id)).map(Ok),
        })?;
        let chore = match begun {
            Ok(chore) => chore,
            Err(in_use) => return Ok(Some(in_use)),
        };
        match self.delete_now(device, chore, check)?.map(|report| report.error) {
            None => Ok(Some(InUse::Running)),
            Some(None) => Ok(None),
            Some(Some(cause)) => Err(Code::Device
                .because(format!("can't delete {}: {cause}", SimulatorView::of(device)))
                .hint(TRY_AGAIN)),
        }
    }
}

/// One of an entry's that has another type or OS, or one that `provision` made and no entry names.
fn is_unwanted(config: &Config, device: &Device) -> bool {
    let is_dropped =
        device.record.creator == Some(Creator::Provision) && config.provision_entry_of(device).is_none();
    is_dropped || config.is_outdated(device)
}

fn failed_to_list(cause: anyhow::Error) -> Error {
    match tool_failure(cause) {
        error if error.code == Code::Device => Code::Device
            .because(format!("can't list the simulators: {error}"))
            .hint(error.hint.as_deref().unwrap_or(TRY_AGAIN)),
        error => error,
    }
}

impl Transaction<'_> {
    /// The available simulators and the others, each with what is known of who has used it.
    fn simulators_in(&self, catalog: &Catalog) -> Result<(Vec<Device>, Vec<Device>)> {
        let as_known = |listed: &ListedDevice| {
            let known = self.db.device(&Class::IOS, &listed.id)?;
            let mut device = known.map_or_else(|| self.recall(&Class::IOS, listed.clone()), Ok)?;
            device.observe(listed.status.clone(), self.now.wall);
            device.update_from(listed.clone());
            Ok(device)
        };
        let all = |devices: &[ListedDevice]| devices.iter().map(as_known).collect::<Result<Vec<_>>>();
        Ok((all(&catalog.devices)?, all(&catalog.unavailable)?))
    }

    /// What would keep the simulator from being deleted now.
    fn use_of(&self, device: &Device) -> Result<Option<InUse>> {
        Ok(if self.live_claims()?.iter().any(|claim| claim.device == device.id) {
            Some(InUse::Held)
        } else if device.is_running() {
            Some(InUse::Running)
        } else if self.chores()?.iter().any(|chore| chore.device == device.id) {
            Some(InUse::Busy)
        } else {
            None
        })
    }
}

impl Prune {
    fn allows(&self, id: &DeviceId) -> bool {
        match self {
            Self::Nothing => false,
            Self::All => true,
            Self::Only(agreed) => agreed.contains(id),
        }
    }
}

impl SimulatorView {
    fn of(device: &Device) -> Self {
        let runtime = device.runtime().unwrap_or_default();
        Self { name: device.name.clone(), udid: Some(device.id.clone()), runtime }
    }
}

impl fmt::Display for SimulatorView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name, self.runtime)
    }
}
