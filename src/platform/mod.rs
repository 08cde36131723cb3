//! Finding, making, booting, stopping, erasing and deleting devices. Nothing here knows of claims or the database.

mod android;
pub mod ios;

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::android::{AndroidSdk, EmulatorLog};
use crate::error::{Code, Error};
use crate::home::Home;
use crate::host;
use crate::host::CancelCheck;
use crate::model::{
    Boot, Class, ClassKind, Device, DeviceId, DeviceModel, ListedDevice, ListingCache, ModelChoice,
    ModelQuery, Port, Process, Status, Traces,
};

/// The platforms of this machine.
pub struct Installed {
    pub home: Home,
    /// `gc` has none: cron, launchd or an earlier command started it, so its environment says nothing of the tools.
    pub has_caller: bool,
}

impl Platforms for Installed {
    fn of(&self, class: &Class, declared: &[DeviceId], cache: Option<ListingCache>) -> Box<dyn Platform> {
        match class.kind() {
            ClassKind::Simulator if self.has_caller => Box::new(ios::Ios::new(cache)),
            ClassKind::Simulator => Box::new(ios::Ios::new(cache).or_last_xcode()),
            ClassKind::Emulator => Box::new(android::Android::new(self.home.clone(), cache)),
            ClassKind::Declared => Box::new(Declared::new(declared, cache)),
        }
    }
}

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

    /// Boots the device, or checks it if it is running, and returns when it is usable.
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
    fn delete(&self, _device: &Device, _chore: &dyn ChoreContext) -> Result<()> {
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

/// How long a running device gets to answer. Sound ones have taken 19 s on an overloaded Mac.
const HEALTH_LIMIT: Duration = Duration::from_secs(30);

/// A device is running, and has failed its check. A restart may mend it.
#[derive(Debug)]
pub struct Unresponsive(String);

impl fmt::Display for Unresponsive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it is running, but {}", self.0)
    }
}

impl std::error::Error for Unresponsive {}

// Failures that are no device's fault. The broker finds them by downcasting a platform's error.

/// The platform's tools are not installed. It holds the refusal for a claim that needs them.
#[derive(Debug)]
pub struct NotInstalled(pub Error);

/// This process can't reach the devices, though another may: it is in an agent's sandbox, or has run out
/// of descriptors or processes.
#[derive(Debug)]
pub struct CutOff(pub Error);

impl CutOff {
    /// `blocked` completes the sentence "an agent's sandbox …".
    pub fn new(message: impl Into<String>, blocked: &str) -> Self {
        Self(Code::Device.because(message).hint(format!(
            "an agent's sandbox {blocked}: use the MCP server, or exclude simbroker from the sandbox. \
             Elsewhere, try again"
        )))
    }

    /// The error to report, if `cause` is of this kind.
    pub fn find(cause: &anyhow::Error) -> Option<Error> {
        if let Some(Self(error)) = cause.downcast_ref() {
            return Some(error.clone());
        }
        cause.chain().filter_map(|link| link.downcast_ref()).any(host::is_shortage).then(|| {
            Code::Device.because(format!("{cause:#}")).hint(
                "simbroker has run out of open files, processes or memory, and the device is not at fault. \
                 Try again with less running at once, or raise the limit with `ulimit`",
            )
        })
    }
}

impl fmt::Display for NotInstalled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for CutOff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for NotInstalled {}
impl std::error::Error for CutOff {}

/// A cache that can't be read only costs a fresh listing.
pub fn decode<T: DeserializeOwned>(cache: Option<ListingCache>) -> Option<T> {
    serde_json::from_str(&cache?.0).ok()
}

pub fn encode(value: &impl Serialize) -> ListingCache {
    ListingCache(serde_json::to_string(value).unwrap_or_default())
}

pub struct Declared {
    ids: Vec<DeviceId>,
    /// A hash of the ids that were last listed. A range of ports can have thousands of them.
    last_listed: Option<u64>,
}

impl Declared {
    pub fn new(ids: &[DeviceId], cache: Option<ListingCache>) -> Self {
        Self { ids: ids.to_vec(), last_listed: decode(cache) }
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
        Listing { devices: self.ids.iter().map(listed_as).collect(), cache: encode(&self.hash()) }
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
