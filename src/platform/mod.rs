//! Finding, making, booting, stopping, erasing and deleting devices. Nothing here knows of claims or the database.

mod android;
mod cache;
mod declared;
mod failure;
mod interface;
pub mod ios;

pub use failure::{CutOff, NotInstalled};
pub use interface::{ChoreContext, Listing, Platform, Platforms};

use crate::home::Home;
use crate::model::{Class, ClassKind, DeviceId, ListingCache};

/// The platforms of this machine.
pub struct Installed(pub Home);

impl Platforms for Installed {
    fn of(&self, class: &Class, declared: &[DeviceId], cache: Option<ListingCache>) -> Box<dyn Platform> {
        match class.kind() {
            ClassKind::Simulator => Box::new(ios::Ios::new(cache)),
            ClassKind::Emulator => Box::new(android::Android::new(self.0.clone(), cache)),
            ClassKind::Declared => Box::new(declared::Declared::new(declared, cache)),
        }
    }
}
