//! Worktrees, and claims made in them.

use std::fs;
use std::process::Command;

use crate::support::{Claim, Mac, Ran, Running};

/// Makes a folder that looks like a linked git worktree, if it is not there, and gives its path.
pub fn worktree(mac: &Mac, name: &str) -> String {
    let folder = mac.home.join(name);
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join(".git"), format!("gitdir: ../app/.git/worktrees/{name}\n")).unwrap();
    folder.to_str().unwrap().to_owned()
}

pub fn command_in(mac: &Mac, name: &str, arguments: &str) -> Command {
    let mut command = mac.command(arguments);
    command.current_dir(worktree(mac, name));
    command
}

pub fn run_in(mac: &Mac, name: &str, arguments: &str) -> Ran {
    Running::start(&mut command_in(mac, name, arguments)).finish()
}

#[track_caller]
pub fn claim_in(mac: &Mac, name: &str, options: &str) -> Claim {
    Claim::from(&run_in(mac, name, &format!("claim --json {options}")).json())
}

/// Claims a device in a worktree, and releases it.
#[track_caller]
pub fn visit(mac: &Mac, name: &str, options: &str) -> Claim {
    let claim = claim_in(mac, name, options);
    mac.release(&claim);
    claim
}

/// The names of the devices that a worktree gets when it claims `count` of them, one after the other.
#[track_caller]
pub fn order_for(mac: &Mac, name: &str, options: &str, count: usize) -> Vec<String> {
    (0..count).map(|_| claim_in(mac, name, options).device).collect()
}
