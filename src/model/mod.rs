//! Plain types. Nothing here touches the machine.

mod chore;
mod claim;
mod class;
mod device;
mod event;
mod ids;
mod memory;
mod process;
mod request;
mod text;
mod time;
mod version;
mod waiter;

pub use chore::{Chore, ChoreKind};
pub use claim::{Claim, EndReason, Ending, Obstacle};
pub use class::ClassKind;
pub use device::{
    Boot, ClaimPeriod, Device, Form, Hardware, ListedDevice, ListingCache, Os, Port, State, Status, Trouble,
};
pub use event::{Event, EventKind};
pub use ids::{BootId, ChoreToken, ClaimId, Class, DeviceId, Label, WaiterId};
pub use memory::Megabytes;
pub use process::{Job, Liveness, PidSpace, Process};
pub use request::{NameGlob, Need, Priority, Request, Wait};
pub use text::{counted, folded_name, listed, printable, same_name};
pub use time::{Awake, Now, Timestamp, Ttl, brief, millis, parse_duration};
pub use version::{OsRange, Version};
pub use waiter::Waiter;

/// Serialises a type as its `Display` text, and reads it back through `FromStr`.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                String::json_schema(generator)
            }
        }
    };
}
use serde_as_text;
