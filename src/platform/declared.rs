//! Classes that `config.json` declares: names for anything scarce, with nothing to boot.

use std::time::Duration;

use anyhow::Result;

use super::{Job, Listing, Platform, remember};
use crate::host::Overseer;
use crate::model::{Device, DeviceId, Sighting, Status};

pub struct Declared {
    ids: Vec<DeviceId>,
    last_listed: Option<Vec<DeviceId>>,
}

impl Declared {
    pub fn new(ids: &[DeviceId], last_listed: Option<Vec<DeviceId>>) -> Self {
        Self { ids: ids.to_vec(), last_listed }
    }

    fn listing(&self) -> Listing {
        let sighting = |id: &DeviceId| Sighting {
            id: id.clone(),
            name: id.to_string(),
            os: None,
            version: None,
            status: Status::default(),
        };
        Listing { devices: self.ids.iter().map(sighting).collect(), memo: remember(&self.ids) }
    }
}

impl Platform for Declared {
    fn is_unchanged(&self) -> bool {
        self.last_listed.as_ref() == Some(&self.ids)
    }

    fn read_files(&self, _: &[Device]) -> Option<Listing> {
        Some(self.listing())
    }

    fn ask(&self, _: &[Device], _: Duration, _: &dyn Overseer) -> Result<Listing> {
        Ok(self.listing())
    }

    fn look(&self, _: &Device, _: &dyn Overseer) -> Result<Status> {
        Ok(Status::default())
    }

    fn boot(&self, _: &Device, _: &dyn Job) -> Result<Status> {
        Ok(Status::default())
    }

    fn stop(&self, _: &Device, _: &dyn Job) -> Result<()> {
        Ok(())
    }

    fn erase(&self, _: &Device, _: &dyn Job) -> Result<Status> {
        Ok(Status::default())
    }
}
