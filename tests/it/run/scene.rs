//! Jobs whose innermost program is the fake `tool`, which holds a lock on its device.

use std::process::Stdio;

use crate::support::{Mac, Running, until};

pub fn mac_with_tool(phones: usize) -> Mac {
    let mac = Mac::with_phones(phones);
    mac.install("bin/tool");
    mac
}

/// A `run` of a script on a phone.
pub fn run_script(mac: &Mac, options: &str, script: &str) -> Running {
    let mut command = mac.command(&format!("run --class phone {options} -- sh -c"));
    Running::start(command.arg(script).stdin(Stdio::piped()))
}

/// Waits until the tool with this label is at work, and gives its pid.
pub fn await_tool(mac: &Mac, label: &str) -> u32 {
    let started = || mac.logged(&format!("started {label} "));
    until(&format!("the tool {label} has started"), || !started().is_empty());
    started()[0].parse().unwrap()
}

pub fn signals_of(mac: &Mac, label: &str) -> Vec<String> {
    mac.logged(&format!("got {label} "))
}

/// Queues a job that notes if it finds p1 still in use.
pub fn queue_next(mac: &Mac) -> Running {
    mac.enqueue("run --device p1 -- job next 0 {udid}")
}

#[track_caller]
pub fn assert_next_was_alone(mac: &Mac, next: Running, case: &str) {
    next.finish().ok();
    assert_eq!((mac.logged("VIOLATION"), mac.logged("done next").len()), (vec![], 1), "{case}");
}
