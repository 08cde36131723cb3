//! Making a device and deleting one, so that no kill leaves a device that is not on record.

use serde_json::json;

use super::active::{ActiveChore, PeriodicCheck};
use super::{ChoreReport, STALL};
use crate::broker::base::Broker;
use crate::broker::discover::{Failure, LIMIT_WITHOUT_CACHE};
use crate::error::{Code, Error, Result};
use crate::host;
use crate::model::{
    Blueprint, Chore, ChoreKind, ChoreState, Creator, Device, EventKind, ListedDevice, UsedBy,
};
use crate::platform::Platform;
use crate::reporter::Progress;

impl Broker {
    /// Makes the device of a chore that this process has begun. It gives none if another process has taken the
    /// chore over. A device error says why the tool failed.
    pub(in crate::broker) fn make(&self, chore: Chore, check: &PeriodicCheck) -> Result<Option<Device>> {
        let work = ActiveChore::new(chore, check);
        let outcome = self.make_or_find(&work);
        self.conclude(&work, outcome)
    }

    fn make_or_find(&self, work: &ActiveChore) -> Result<Option<Device>> {
        let chore = work.chore();
        let (name, model) = (&chore.device, blueprint_of(&chore)?.model);
        let platform = self.store.read(|db| self.platform(db, &chore.class))?;
        self.reporter.progress(&Progress::of(format!("making {name}, {model}")));
        let cause = match platform.make(name.as_str(), &model, work).map_err(Failure::of) {
            Ok(listed) => return self.record_made(listed, &chore, &*platform).map(Some),
            Err(Failure::Broker(error)) => return Err(error),
            Err(Failure::Device(cause) | Failure::CutOff(cause) | Failure::NotInstalled(cause)) => cause,
        };
        // A tool that fails may have made the device all the same.
        self.look_for_made(&*platform, work)?.map(Some).ok_or_else(|| {
            let hint =
                cause.hint.as_deref().unwrap_or("mend that and try again; `simbroker doctor` may say more");
            Code::Device.because(format!("can't make {model}: {cause}")).hint(hint)
        })
    }

    /// Finds out what came of a making that was cut short. The name was free when it began, so a device that
    /// has it now, with the right model and no use, is ours.
    pub(super) fn look_for_made(
        &self,
        platform: &dyn Platform,
        work: &ActiveChore,
    ) -> Result<Option<Device>> {
        let chore = work.chore();
        let Blueprint { model, was_looked_for, .. } = blueprint_of(&chore)?;
        let (known, began) = (self.store.read(|db| db.devices(&chore.class))?, self.machine.now());
        let listing = match platform.list_with_tool(&known, LIMIT_WITHOUT_CACHE, work).map_err(Failure::of) {
            Err(Failure::Broker(error)) => return Err(error),
            listing => listing.ok(),
        };
        let was_listed = listing.is_some();
        let found = work.step(|txn, _| {
            let Some(listing) = listing else { return Ok(None) };
            let mut found = None;
            for listed in listing.devices.iter().filter(|listed| listed.name == chore.device.as_str()) {
                let device = txn.recall(&chore.class, listed.clone())?;
                let is_unused =
                    device.last_used.is_none() && !device.is_running() && device.record.claimed_at.is_none();
                if is_unused && model.is_model_of(&device) {
                    found = Some(listed.clone());
                }
            }
            // The cause may be a runtime that has gone, which this listing shows.
            txn.record_listing(&chore.class, listing, &began, None).map(|()| found)
        })?;
        if let Some(listed) = found {
            return self.record_made(listed, &chore, platform).map(Some);
        }
        platform.remove_half_made(chore.device.as_str());
        if was_listed && was_looked_for {
            return work.finish(|_, _| Ok(())).map(|()| None);
        }
        // A service goes on with a creation whose tool has been killed, so look once more in a while.
        work.step(|txn, chore| {
            chore.blueprint.iter_mut().for_each(|blueprint| blueprint.was_looked_for |= was_listed);
            (chore.tool, chore.state) = (None, ChoreState::Stalled { until: txn.now.awake + STALL });
            txn.note_change();
            Ok(None)
        })
    }

    /// The device exists, so it goes on record even if the chore has changed hands meanwhile.
    fn record_made(&self, listed: ListedDevice, chore: &Chore, platform: &dyn Platform) -> Result<Device> {
        let Blueprint { model, mut creator, .. } = blueprint_of(chore)?;
        if let Creator::OnDemand(made) = &mut creator {
            made.volume = made.workspace.as_ref().and_then(|id| host::mount_point(id.name.folder()?));
            made.folder = platform.folder_of(&listed.id);
        }
        self.transact(|txn| {
            for making in
                txn.chores()?.iter().filter(|it| it.kind == ChoreKind::Make && it.device == chore.device)
            {
                txn.db.delete_chore(&making.token)?;
            }
            txn.note_change();
            if let Some(recorded) =
                txn.db.device(&chore.class, &listed.id)?.filter(|it| it.record.creator.is_some())
            {
                return Ok(recorded);
            }
            let device = txn.record_made(&chore.class, listed, creator)?;
            let workspace = device.workspace().map(|id| &id.name);
            let detail = json!({ "name": device.name, "model": model.name, "workspace": workspace });
            txn.record(&EventKind::Made.of_device(&device, detail)).map(|()| device)
        })
    }

    /// Deletes the device of a chore that this process has begun, whoever made it.
    pub(in crate::broker) fn delete_now(
        &self,
        device: &Device,
        chore: Chore,
        check: &PeriodicCheck,
    ) -> Result<Option<ChoreReport>> {
        let work = ActiveChore::new(chore, check);
        let platform = self.store.read(|db| self.platform(db, &device.class));
        self.conclude(&work, platform.and_then(|platform| self.delete(device, &*platform, &work)))
    }

    /// Gives no report if a person turns out to be using the device.
    pub(super) fn delete(
        &self,
        device: &Device,
        platform: &dyn Platform,
        work: &ActiveChore,
    ) -> Result<Option<ChoreReport>> {
        match self.delete_unless_in_use(device, platform, work).map_err(Failure::of) {
            Ok(false) => work.finish(|_, _| Ok(None)),
            Ok(true) => work.finish(|txn, _| {
                txn.record_deleted(&device.class, &device.id)?;
                let detail =
                    json!({ "name": device.name, "workspace": device.workspace().map(|id| &id.name) });
                txn.record(&EventKind::Deleted.of_device(device, detail))?;
                Ok(Some(ChoreReport::of(ChoreKind::Delete, device, None)))
            }),
            Err(Failure::Device(error) | Failure::CutOff(error) | Failure::NotInstalled(error)) => {
                let report = ChoreReport::of(ChoreKind::Delete, device, Some(error.message));
                work.finish(|_, _| Ok(Some(report)))
            }
            Err(Failure::Broker(error)) => Err(error),
        }
    }

    /// Looks once more, since a person may have booted the device after its deletion was decided.
    fn delete_unless_in_use(
        &self,
        device: &Device,
        platform: &dyn Platform,
        work: &ActiveChore,
    ) -> anyhow::Result<bool> {
        let status = platform.status(device, work)?;
        let device =
            work.record_status(status.clone())?.unwrap_or_else(|| Device { status, ..device.clone() });
        let was_used_since =
            || platform.traces(&device.id).and_then(|it| it.last_used) > device.record.explained_until;
        let is_personal =
            device.record.creator.is_none() && (device.record.used_by == UsedBy::Person || was_used_since());
        if device.is_started_outside() || is_personal {
            return Ok(false);
        }
        if device.is_running() {
            self.stop(&device, platform, work)?;
        }
        self.reporter.progress(&Progress::of(format!("deleting {device}")));
        platform.delete(&device, work).map(|()| true)
    }
}

fn blueprint_of(chore: &Chore) -> Result<Blueprint, Error> {
    let missing = || Code::Internal.because(format!("the making of {} has no blueprint", chore.device));
    chore.blueprint.as_deref().cloned().ok_or_else(missing)
}
