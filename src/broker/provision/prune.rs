//! Deleting the simulators that the config no longer wants.

use super::failure::failed_to;
use super::report::{InUse, Simulator};
use crate::broker::base::Broker;
use crate::broker::housekeeping::{ActiveChore, PeriodicCheck};
use crate::broker::transaction::Transaction;
use crate::config::Config;
use crate::error::Result;
use crate::model::{Chore, ChoreKind, Class, Device, DeviceId, ListedDevice};
use crate::platform::Platform;
use crate::platform::ios::{Catalog, Ios};
use crate::reporter::Progress;
use crate::store::Listed;

/// Which of the unwanted simulators may be deleted.
pub enum Prune {
    Nothing,
    All,
    /// The ones that a person has seen and agreed to. Others may have become unwanted since.
    Only(Vec<DeviceId>),
}

impl Prune {
    pub(super) fn allows(&self, id: &DeviceId) -> bool {
        match self {
            Self::Nothing => false,
            Self::All => true,
            Self::Only(agreed) => agreed.contains(id),
        }
    }
}

/// Those with an entry's name but another type or OS, and those that `provision` has `made` and no entry names.
pub fn unwanted<'a>(
    config: &Config,
    catalog: &'a Catalog,
    made: &[DeviceId],
) -> impl Iterator<Item = &'a ListedDevice> + use<'a> {
    let is_unwanted = |device: &&ListedDevice| match config.provision_entry(&device.name) {
        Some(entry) => !entry.accepts(&device.hardware, device.version),
        None => made.contains(&device.id),
    };
    let mut devices: Vec<_> =
        catalog.devices.iter().chain(&catalog.unavailable).filter(is_unwanted).collect();
    devices.sort_by_key(|device| &device.name);
    devices.into_iter()
}

impl Broker {
    /// What would keep the simulator from being deleted now.
    pub(super) fn use_of(&self, device: &ListedDevice) -> Result<Option<InUse>> {
        self.transact(|txn| txn.use_of(device))
    }

    /// Deletes the simulator, or else tells how it is in use.
    pub(super) fn delete(
        &self,
        device: &ListedDevice,
        ios: &Ios,
        check: &PeriodicCheck,
    ) -> Result<Option<InUse>> {
        // A chore keeps every claim off the device, and if this process dies, the next one kills its simctl.
        // It is filed as an erase, since the first release takes a new kind of chore for a damaged database.
        let owed = Chore::owed(ChoreKind::Erase, &Class::IOS, &device.id);
        let taken = self.transact(|txn| match txn.use_of(device)? {
            Some(in_use) => Ok(Err(in_use)),
            None => txn.db.insert_chore(&owed).and_then(|()| txn.take_chore(&owed)).map(Ok),
        })?;
        let work = match taken {
            Ok(chore) => ActiveChore::new(chore, check),
            Err(in_use) => return Ok(Some(in_use)),
        };
        let outcome = self.delete_unless_running(device, ios, &work);
        work.finish(
            |txn, _| if matches!(outcome, Ok(None)) { txn.forget_deleted(&device.id) } else { Ok(()) },
        )?;
        outcome.map_err(failed_to(format!("delete {}", Simulator::of(device))))
    }

    /// Looks once more, since a person may have booted the simulator after it was listed.
    fn delete_unless_running(
        &self,
        device: &ListedDevice,
        ios: &Ios,
        work: &ActiveChore,
    ) -> anyhow::Result<Option<InUse>> {
        if ios.status(&Device::first_seen(Class::IOS, device.clone()), work)?.boot.is_some() {
            return Ok(Some(InUse::Running));
        }
        self.reporter.progress(&Progress::of(format!("deleting {}", Simulator::of(device))));
        ios.simctl()?.delete(&device.id, work).map(|()| None)
    }
}

impl Transaction<'_> {
    fn use_of(&self, device: &ListedDevice) -> Result<Option<InUse>> {
        Ok(if self.sweep()?.live.iter().any(|claim| claim.device == device.id) {
            Some(InUse::Held)
        } else if device.status.boot.is_some() {
            Some(InUse::Running)
        } else if self.chores()?.iter().any(|chore| chore.device == device.id) {
            Some(InUse::Busy)
        } else {
            None
        })
    }

    fn forget_deleted(&self, id: &DeviceId) -> Result<()> {
        self.db.remove_provisioned(id)?;
        self.db.set_disabled(id, None)?;
        if let Some(device) = self.db.device(&Class::IOS, id)? {
            self.db.delete_device(&device)?;
        }
        // A listing that began before the deletion must not bring the simulator back.
        if let Some(listed) = self.db.listed(&Class::IOS)? {
            self.db.save_listed(&Class::IOS, &Listed { began: self.now.awake, ..listed })?;
        }
        // That makes the last listing look newer than it is, so the next caller asks simctl.
        self.db.distrust_listing(&Class::IOS)
    }
}
