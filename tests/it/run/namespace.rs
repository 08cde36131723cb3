//! A `run` in a private pid namespace, as in an agent's sandbox on Linux.

use std::process::Stdio;

use super::scene::*;
use crate::support::{Mac, Running, assert_has, until};

/// A shell stays as the namespace's first process, so that its end takes no orphan along.
fn run_in_namespace(mac: &Mac, arguments: &str) -> Running {
    let mut unshare = mac.program("/usr/bin/unshare");
    unshare.args(["--map-root-user", "--pid", "--kill-child", "--mount-proc", "/bin/sh", "-c"]);
    Running::start(
        unshare.arg(format!("simbroker run --class phone {arguments}; echo $?; cat")).stdin(Stdio::piped()),
    )
}

#[test]
#[ignore = "needs Linux, and unshare"]
fn it_renews_its_claim() {
    let mac = mac_with_tool(1);
    mac.config(r#"{"devices": {"phone": ["p1"]}, "grace_seconds": 0}"#);
    let _run = run_in_namespace(&mac, "--ttl 3s -- tool inner 0 p1");
    await_tool(&mac, "inner");
    mac.refused("claim --class phone --wait=7s", "busy");
}

#[test]
#[ignore = "needs Linux, and unshare"]
fn a_revocation_from_outside_ends_its_job_before_the_device_moves_on() {
    let mac = mac_with_tool(1);
    let run = run_in_namespace(&mac, "-- sh -c '( tool inner 300 p1 & ); exec sleep 600'");
    await_tool(&mac, "inner");
    let next = queue_next(&mac);
    mac.json("revoke p1 --reason mine");
    assert_next_was_alone(&mac, next, "revoked from outside");
    until("run has exited", || run.stdout() == "143\n");
    assert_has(&run.stderr(), &["was revoked: mine"]);
}

#[test]
#[ignore = "needs Linux, and unshare"]
fn a_revocation_from_inside_ends_a_job_outside_before_the_device_moves_on() {
    let mac = mac_with_tool(1);
    let run = run_script(&mac, "", "tool inner 300 p1; echo done");
    await_tool(&mac, "inner");
    let next = queue_next(&mac);
    mac.sh("/usr/bin/unshare --map-root-user --pid --fork --mount-proc simbroker revoke p1").ok();
    assert_next_was_alone(&mac, next, "revoked from inside");
    assert_eq!(run.finish().status, 143);
}
