//! With no config, each workspace gets devices that are made for it, and the person's are left alone.

mod churn;
mod deleting;
mod emulators;
mod personal;
mod project;
mod simulators;

use crate::support::Mac;
use crate::support::world::Simulator;

/// A simulator that somebody has booted by hand, and shut down again.
pub fn add_used(mac: &Mac, name: &str, runtime: &str) -> String {
    let udid = mac.add_simulator(name, runtime);
    mac.sh(&format!("xcrun simctl boot {udid} && xcrun simctl shutdown {udid}")).ok();
    udid
}

/// The names of the simulators that the fake has, in order.
fn names(mac: &Mac) -> Vec<String> {
    let mut names: Vec<_> = mac.simulators().into_iter().map(|Simulator { name, .. }| name).collect();
    names.sort();
    names
}

fn remove_worktree(mac: &Mac, name: &str) {
    std::fs::remove_dir_all(mac.home.join(name)).unwrap();
}
