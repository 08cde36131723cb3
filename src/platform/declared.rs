//! Classes that `config.json` declares: names for anything scarce, with nothing to boot.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use anyhow::Result;

use super::cache;
use super::interface::{ChoreContext, Listing, Platform};
use crate::host::CancelCheck;
use crate::model::{Device, DeviceId, ListedDevice, ListingCache, Status};

pub struct Declared {
    ids: Vec<DeviceId>,
    /// A hash of the ids that were last listed. A range of ports can have thousands of them.
    last_listed: Option<u64>,
}

impl Declared {
    pub fn new(ids: &[DeviceId], cache: Option<ListingCache>) -> Self {
        Self { ids: ids.to_vec(), last_listed: cache::decode(cache) }
    }

    fn hash(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one(&self.ids)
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
        Listing { devices: self.ids.iter().map(listed_as).collect(), cache: cache::encode(&self.hash()) }
    }
}

impl Platform for Declared {
    fn is_unchanged(&self) -> bool {
        self.last_listed == Some(self.hash())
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
