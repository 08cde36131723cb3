//! The stand-ins for xcrun and xcodebuild.

mod agents;
mod jobs;
mod scripts;

use std::fs;

use crate::support::{Claim, Mac, Ran, Running};

pub const OPEN: &str = "xcrun simctl openurl";

/// With the worktrees `app` and `other`. A person has one simulator booted, and `other` holds a second.
pub fn crowded_mac() -> (Mac, String, Claim) {
    let mac = Mac::unconfigured();
    let persons = mac.add_simulator("iPhone 16", "iOS-26-0");
    mac.sh(&format!("xcrun simctl boot {persons}; mkdir -p app/.git other/.git")).ok();
    let others = Claim::from(&mac.sh("cd other; simbroker claim --boot --json").json());
    (mac, persons, others)
}

/// Runs a script as a job in `app`.
pub fn job(mac: &Mac, options: &str, script: &str) -> Ran {
    let mut run = mac.command(&format!("run {options} -- sh -ec"));
    Running::start(run.arg(script).current_dir(mac.home.join("app"))).finish()
}

/// The simulators that were made for a worktree, oldest first.
pub fn made_for(mac: &Mac, worktree: &str) -> Vec<String> {
    let made = mac.logged("created");
    made.iter()
        .filter(|it| it.contains(&format!(" simbroker {worktree} ")))
        .map(|it| it[..36].to_owned())
        .collect()
}

/// The devices that have been driven since this was last asked.
pub fn driven(mac: &Mac) -> Vec<String> {
    let (all, file) = (mac.logged("drove"), mac.file("drives-seen"));
    let seen = fs::read_to_string(&file).map_or(0, |count| count.parse().unwrap());
    fs::write(file, all.len().to_string()).unwrap();
    all[seen..].to_vec()
}
