//! A `run` whose output nobody reads any more, as when the client of an SSH connection has died.

use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use super::scene::*;
use crate::support::{Mac, is_alive, until};

fn start_on_pipes(mac: &Mac, script: &str) -> Child {
    let mut shell = mac.program("/bin/sh");
    shell.args(["-c", script]).process_group(0);
    shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn hang_up(run: &mut Child) {
    drop((run.stdout.take(), run.stderr.take()));
}

fn status_of(mut run: Child) -> Option<i32> {
    until("run exits", || run.try_wait().unwrap().is_some());
    run.wait().unwrap().code()
}

fn is_queued(mac: &Mac) -> bool {
    mac.json("list")["waiters"] != serde_json::json!([])
}

#[test]
fn it_leaves_the_queue_and_never_runs_its_command() {
    for is_granted_at_once in [false, true] {
        let mac = mac_with_tool(1);
        let held = mac.claim("--class phone");
        let mut run = start_on_pipes(&mac, "exec simbroker run --class phone -- job late 0 p1");
        until("it waits", || is_queued(&mac));
        hang_up(&mut run);
        if is_granted_at_once {
            mac.release(&held);
        }
        assert_eq!(status_of(run), Some(129));
        assert_eq!((is_queued(&mac), mac.logged("call job")), (false, vec![]));
    }
}

#[test]
fn it_ends_its_job() {
    let mac = mac_with_tool(1);
    let mut run =
        start_on_pipes(&mac, "exec simbroker run --class phone -- sh -c 'tool inner 50 p1; echo done'");
    let tool = await_tool(&mac, "inner");
    hang_up(&mut run);
    assert_eq!((status_of(run), is_alive(tool)), (Some(129), false));
    assert_eq!(mac.sql("SELECT end_reason FROM claim_history"), ["released"]);
}

#[test]
fn it_goes_on_if_sighup_is_ignored_or_one_output_is_left_or_only_its_parent_has_gone() {
    let run = "simbroker run --class phone -- sh -c 'sleep 2; job survivor 0'";
    let scripts =
        [format!("trap '' HUP; exec {run}"), format!("exec {run} 2>log"), format!("{run} >log 2>&1 &")];
    let mac = mac_with_tool(3);
    let mut shells = scripts.map(|script| start_on_pipes(&mac, &script));
    shells.iter_mut().for_each(hang_up);
    assert_eq!(shells.map(status_of), [Some(0); 3]);
    until("all three have done their work", || mac.logged("done survivor").len() == 3);
}
