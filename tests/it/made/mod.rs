//! With no config, each workspace gets devices that are made for it, and the person's are left alone.

mod churn;
mod deleting;
mod emulators;
mod personal;
mod project;
mod simulators;

use std::collections::BTreeSet;

use crate::support::Mac;
use crate::support::world::Simulator;

/// A simulator that somebody has booted by hand, and shut down again.
pub fn add_used(mac: &Mac, name: &str, runtime: &str) -> String {
    let udid = mac.add_simulator(name, runtime);
    mac.sh(&format!("xcrun simctl boot {udid} && xcrun simctl shutdown {udid}")).ok();
    udid
}

/// Promise 6, from the line `start` of the fakes' journal on. And every other device that the fakes have is
/// on record as made, and no more are.
#[track_caller]
pub fn assert_only_made_devices_were_touched(mac: &Mac, personal: &[String], start: usize) {
    let journal = mac.journal().split_off(start);
    let touched: Vec<_> = journal.iter().filter(|line| personal.iter().any(|id| line.contains(id))).collect();
    assert_eq!(touched, [""; 0], "promise 6");

    let devices = mac.json("devices")["devices"].clone();
    let made = devices.as_array().unwrap().iter().filter(|device| device["origin"] == "made");
    let recorded: BTreeSet<_> = made.map(|device| device["id"].as_str().unwrap().to_owned()).collect();
    let all =
        mac.simulators().into_iter().map(|it| it.udid).chain(avds(mac, ".avd")).chain(avds(mac, ".ini"));
    assert_eq!(all.filter(|id| !personal.contains(id)).collect::<BTreeSet<_>>(), recorded);
}

fn avds(mac: &Mac, ending: &str) -> Vec<String> {
    let names =
        std::fs::read_dir(mac.avd_home()).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    names.filter_map(|name| Some(name.strip_suffix(ending)?.to_owned())).collect()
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
