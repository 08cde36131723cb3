//! iOS simulators, through `xcrun simctl` and the files that CoreSimulator keeps.
//!
//! simctl is the authority, but a listing takes 80 ms on an idle Mac and many seconds after a boot. Each
//! simulator also has a `device.plist`, which is read in microseconds. So whenever simctl is asked, its answer
//! is compared with the files. If they agree, the files are *trusted*, and later listings come from them
//! for as long as they explain every change.

mod catalog;
mod files;
mod listing;
mod models;
mod simctl;
mod simulators;
mod trust;
mod xcode;

pub use catalog::Catalog;
pub use files::{booted_on_disk, is_up_on_disk, running_test_clones};
#[cfg(feature = "sandbox")]
pub use simctl::Simctl;
pub use simulators::Ios;
