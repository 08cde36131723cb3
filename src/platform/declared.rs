//! Classes that `config.json` declares: names for anything scarce, with nothing to boot.

use std::time::Duration;

use anyhow::Result;

use super::{ChoreContext, Listing, Platform, remember};
use crate::host::CancelCheck;
use crate::model::{Device, DeviceId, ListedDevice, Status};

pub struct Declared {
    ids: Vec<DeviceId>,
    last_listed: Option<Vec<DeviceId>>,
}

impl Declared {
    pub fn new(ids: &[DeviceId], last_listed: Option<Vec<DeviceId>>) -> Self {
        Self { ids: ids.to_vec(), last_listed }
    }

    fn listing(&self) -> Listing {
        let listed_as = |id: &DeviceId| ListedDevice {
            id: id.clone(),
            name: id.to_string(),
            os: None,
            version: None,
            hardware: Default::default(),
            last_used: None,
            status: Status::default(),
        };
        Listing { devices: self.ids.iter().map(listed_as).collect(), cache: remember(&self.ids) }
    }
}

impl Platform for Declared {
    fn is_unchanged(&self) -> bool {
        self.last_listed.as_ref() == Some(&self.ids)
    }

    fn list_from_files(&self, _: &[Device]) -> Option<Listing> {
        Some(self.listing())
    }

    fn list_with_tool(&self, _: &[Device], _: Duration, _: &dyn CancelCheck) -> Result<Listing> {
        Ok(self.listing())
    }

    fn status(&self, _: &Device, _: &dyn CancelCheck) -> Result<Status> {
        Ok(Status::default())
    }

    fn boot(&self, _: &Device, _: &dyn ChoreContext) -> Result<Status> {
        Ok(Status::default())
    }

    fn stop(&self, _: &Device, _: &dyn ChoreContext) -> Result<()> {
        Ok(())
    }

    fn erase(&self, _: &Device, _: &dyn ChoreContext) -> Result<Status> {
        Ok(Status::default())
    }
}
