//! Android emulators. The AVDs come from the AVD homes, and the running ones from their own files and from adb.

mod adb;
mod avd;
mod boot;
mod emulators;
mod launch;
mod log;
mod make;
mod running;
mod sdk;
mod stop;

pub use emulators::Android;
