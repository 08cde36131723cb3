//! What the broker may ask of a platform, and what a platform may ask of the broker.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::host::CancelCheck;
use crate::model::{
    Boot, Class, Device, DeviceId, DeviceModel, ListedDevice, ListingCache, ModelChoice, ModelQuery, Port,
    Process, Status, Traces,
};

pub struct Listing {
    pub devices: Vec<ListedDevice>,
    pub cache: ListingCache,
}

/// One class of devices, with what was remembered from its last listing.
pub trait Platform {
    /// Where its tools are, if it needs any and they were found.
    fn tools(&self) -> Option<String> {
        None
    }

    /// Whether the tools' own files show, at little cost, that the last listing still holds.
    fn is_unchanged(&self) -> bool {
        false
    }

    /// A listing from the tools' own files, if they explain every change from `known`.
    fn list_from_files(&self, known: &[Device]) -> Option<Listing>;

    /// Whatever the tools' own files show, for a class whose tool must not be run.
    fn list_without_tool(&self, _known: &[Device]) -> Option<Listing> {
        None
    }

    /// A listing from the tool itself.
    fn list_with_tool(&self, known: &[Device], limit: Duration, cancel: &dyn CancelCheck) -> Result<Listing>;

    /// The status of one device, if it can be had with no tool.
    fn status_from_files(&self, _device: &Device) -> Option<Status> {
        None
    }

    fn status(&self, device: &Device, cancel: &dyn CancelCheck) -> Result<Status>;

    /// Boots the device unless it is running, and returns when it is usable.
    fn boot(&self, device: &Device, chore: &dyn ChoreContext) -> Result<Status>;

    /// Returns when the device has been seen down.
    fn stop(&self, device: &Device, chore: &dyn ChoreContext) -> Result<()>;

    /// Wipes a device that is down.
    fn erase(&self, device: &Device, chore: &dyn ChoreContext) -> Result<Status>;

    /// What the device's own files show of its use, if they can be read.
    fn traces(&self, _device: &DeviceId) -> Option<Traces> {
        None
    }

    /// Where the device's data is.
    fn folder_of(&self, _device: &DeviceId) -> Option<PathBuf> {
        None
    }

    /// Changes whenever a choice of model might. There is none if choosing is as cheap as remembering.
    fn catalog_version(&self) -> Option<String> {
        None
    }

    /// The one model and OS that a query resolves to.
    fn choose_model(
        &self,
        _query: &ModelQuery,
        _known: &[Device],
        _cancel: &dyn CancelCheck,
    ) -> Result<ModelChoice> {
        bail!("devices of this class can't be made")
    }

    /// Makes a device that has no data.
    fn make(&self, _name: &str, _model: &DeviceModel, _chore: &dyn ChoreContext) -> Result<ListedDevice> {
        bail!("devices of this class can't be made")
    }

    /// Removes what is left of a `make` that was cut short before there was a device.
    fn remove_half_made(&self, _name: &str) {}

    /// Deletes a device that is down. One that has gone already is no error.
    fn delete(&self, _device: &DeviceId, _chore: &dyn ChoreContext) -> Result<()> {
        bail!("devices of this class can't be deleted")
    }
}

/// The broker's side of a chore. Each call fails once the work is no longer this worker's.
pub trait ChoreContext: CancelCheck {
    /// Records a program that is about to act on the device.
    fn record_tool(&self, tool: Process) -> Result<()>;

    /// Records that this chore is starting the device, and as which boot where that is known.
    fn record_launch(&self, boot: Option<Boot>) -> Result<()>;

    /// Keeps the first of `candidates` that no other device has.
    fn reserve_port(&self, candidates: &[Port]) -> Result<Option<Port>>;

    fn is_headless(&self) -> bool;

    /// Further arguments for an emulator, from the config.
    fn emulator_arguments(&self) -> Vec<String>;
}

/// Makes the platform of a class, so that a simulation can supply its own.
pub trait Platforms {
    fn of(&self, class: &Class, declared: &[DeviceId], cache: Option<ListingCache>) -> Box<dyn Platform>;
}
