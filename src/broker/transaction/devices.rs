//! Taking in what has been seen of devices.

use std::collections::HashMap;

use super::Transaction;
use crate::error::Result;
use crate::model::{Class, Creator, Device, DeviceId, DeviceRecord, ListedDevice, Now, Status};
use crate::platform::Listing;
use crate::store::Listed;

impl Transaction<'_> {
    /// Changes a device, if it is still known.
    pub fn change_device(
        &self,
        class: &Class,
        id: &DeviceId,
        change: impl FnOnce(&mut Device),
    ) -> Result<Option<Device>> {
        let Some(before) = self.db.device(class, id)? else { return Ok(None) };
        let mut device = before.clone();
        change(&mut device);
        if device != before {
            self.db.save_device(&device, Some(&before))?;
            // It may just have been booted, or its claim may just have ended.
            if device.is_ours() {
                self.expect_idle(class);
            }
        }
        Ok(Some(device))
    }

    /// Takes in the status of one device, seen just now.
    pub fn record_status(&self, class: &Class, id: &DeviceId, status: Status) -> Result<Option<Device>> {
        self.change_device(class, id, |device| {
            device.observe(status, self.now.wall);
            device.status_read = Some(self.now.awake);
        })
    }

    /// A device that the last listing did not have, with whatever was learnt of it before that.
    pub fn recall(&self, class: &Class, listed: ListedDevice) -> Result<Device> {
        let record = self.db.device_record(class, &listed.id)?;
        Ok(Device { record, ..Device::first_seen(class.clone(), listed) })
    }

    /// Records a device that simbroker has just made. A listing may have come across it first.
    pub fn record_made(&self, class: &Class, listed: ListedDevice, creator: Creator) -> Result<Device> {
        let before = self.db.device(class, &listed.id)?;
        let mut device = before.clone().unwrap_or_else(|| Device::first_seen(class.clone(), listed));
        let claimed_at = Some(self.now.wall);
        device.record = DeviceRecord { creator: Some(creator), claimed_at, ..DeviceRecord::default() };
        // A listing that began earlier must not take it for gone.
        device.status_read = Some(self.now.awake);
        self.db.save_device(&device, before.as_ref())?;
        Ok(device)
    }

    /// Forgets a device that simbroker has just deleted.
    pub fn record_deleted(&self, class: &Class, id: &DeviceId) -> Result<()> {
        self.db.forget_device(class, id)?;
        // A listing that began before the deletion must not bring the device back.
        if let Some(listed) = self.db.listed(class)? {
            self.db.save_listed(class, &Listed { began: self.now.awake, ..listed })?;
        }
        // That makes the last listing look newer than it is, so the next caller asks the tool.
        self.db.distrust_listing(class)
    }

    /// Takes in a listing that was begun at `began`. One read from files names the tool's listing that it `extends`.
    /// Sweep first, since a claim that should have ended must not make a new boot ours.
    pub fn record_listing(
        &self,
        class: &Class,
        listing: Listing,
        began: &Now,
        extends: Option<&Listed>,
    ) -> Result<()> {
        let is_newer = |time| began.awake < time && time <= self.now.awake;
        if self.db.listed(class)?.is_some_and(|listed| is_newer(listed.began)) {
            return Ok(());
        }
        let mut known: HashMap<_, _> =
            self.db.devices(class)?.into_iter().map(|it| (it.id.clone(), it)).collect();
        for listed in listing.devices {
            let before = known.remove(&listed.id);
            let mut device = before.clone().map_or_else(|| self.recall(class, listed.clone()), Ok)?;
            let status = listed.status.clone();
            if !device.status_read.is_some_and(is_newer) {
                device.observe(status, began.wall);
            }
            device.update_from(listed);
            if before.as_ref() != Some(&device) {
                self.db.save_device(&device, before.as_ref())?;
                self.note_change();
            }
        }
        for vanished in known.into_values().filter(|device| !device.status_read.is_some_and(is_newer)) {
            if vanished.is_ours() || vanished.ownership.is_claimed() || vanished.record.made().is_some() {
                self.change_device(class, &vanished.id, |device| device.has_vanished = true)?;
            } else {
                self.db.unlist_device(class, &vanished.id)?;
            }
        }
        let (asked, asked_at) =
            extends.map_or((began.awake, began.wall), |listed| (listed.asked, listed.asked_at));
        let listed =
            Listed { began: began.awake, asked, asked_at, seen_at: self.now.wall, cache: listing.cache };
        self.db.save_listed(class, &listed)
    }
}
