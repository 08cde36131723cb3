//! Taking in what has been seen of devices.

use std::collections::HashMap;

use super::base::Transaction;
use crate::error::Result;
use crate::model::{Class, Device, DeviceId, Now, Status};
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
        let Some(mut device) = self.db.device(class, id)? else { return Ok(None) };
        change(&mut device);
        self.db.update_device(&device)?;
        Ok(Some(device))
    }

    /// Takes in the status of one device, seen just now.
    pub fn record_status(&self, class: &Class, id: &DeviceId, status: Status) -> Result<Option<Device>> {
        self.change_device(class, id, |device| {
            device.observe(status, self.now.wall);
            device.status_read = Some(self.now.awake);
        })
    }

    /// Takes in a listing that was begun at `began`. One read from files names the tool's listing that it `extends`.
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
        // A claim that should have ended must not make a new boot ours.
        self.sweep()?;
        let mut known: HashMap<_, _> =
            self.db.devices(class)?.into_iter().map(|it| (it.id.clone(), it)).collect();
        for listed in listing.devices {
            let before = known.remove(&listed.id);
            let mut device =
                before.clone().unwrap_or_else(|| Device::first_seen(class.clone(), listed.clone()));
            let status = listed.status.clone();
            if !device.status_read.is_some_and(is_newer) {
                device.observe(status, began.wall);
            }
            device.update_from(listed);
            match before {
                Some(before) if before == device => continue,
                Some(_) => self.db.update_device(&device)?,
                None => self.db.insert_device(&device)?,
            }
            self.note_change();
        }
        for vanished in known.into_values().filter(|device| !device.status_read.is_some_and(is_newer)) {
            if vanished.is_ours() || vanished.ownership.is_claimed() {
                self.db.update_device(&Device { has_vanished: true, ..vanished })?;
            } else {
                self.db.delete_device(&vanished)?;
            }
        }
        let (asked, asked_at) =
            extends.map_or((began.awake, began.wall), |listed| (listed.asked, listed.asked_at));
        let listed =
            Listed { began: began.awake, asked, asked_at, seen_at: self.now.wall, cache: listing.cache };
        self.db.save_listed(class, &listed)
    }
}
