//! A job that is cancelled ends, all of it, before its device moves on.

use nix::sys::signal::Signal;

use super::scene::*;
use crate::support::{Mac, Running, assert_has, is_alive, is_like_macos, is_stopped, signal, until};

const TOOL: &str = "tool inner 100 p1";

/// Each runs the tool in another way.
fn shapes() -> Vec<String> {
    let shapes = [
        "TOOL; echo done",
        "TOOL | cat",
        "sh -c 'TOOL; echo inner'; echo outer",
        "( TOOL & ); exec cat",
        // Where `run` adopts no orphans, one that has no token is known only if `run` has happened to see it.
        if is_like_macos() { "TOOL & wait" } else { "/usr/bin/env -i HOME=$HOME PATH=$PATH TOOL; echo done" },
        // In a process group of its own.
        "bash -mc 'TOOL & wait'; echo done",
        // In a session of its own, as under a pty, and detached.
        "tool inner daemon p1; echo done",
        "( tool inner daemon p1 & ); exec cat",
        "simbroker run --device p2 -- sh -c '( TOOL & ); exec cat'; echo done",
    ];
    shapes.map(|shape| shape.replace("TOOL", TOOL)).into()
}

/// Gives the status of each `run`.
fn cancel_each_shape(cancel: impl Fn(&Mac, &Running)) -> Vec<i32> {
    let cancel_one = |script: String| {
        let mac = mac_with_tool(2);
        let run = run_script(&mac, "--device p1", &script);
        await_tool(&mac, "inner");
        let next = queue_next(&mac);
        cancel(&mac, &run);
        assert_next_was_alone(&mac, next, &script);
        assert_eq!(mac.logged("tidied"), ["inner"], "it had no time to tidy up: {script}");
        assert_eq!(signals_of(&mac, "inner"), ["SIGTERM"], "{script}");
        run.finish().status
    };
    shapes().into_iter().map(cancel_one).collect()
}

#[test]
fn a_signal_to_run_ends_the_whole_job() {
    assert_eq!(cancel_each_shape(|_, run| run.signal(Signal::SIGTERM)), [143; 9]);
}

#[test]
fn a_signal_to_the_group_ends_the_whole_job() {
    assert_eq!(cancel_each_shape(|_, run| run.signal_group(Signal::SIGTERM)), [143; 9]);
}

#[test]
fn a_revocation_ends_the_whole_job() {
    assert_eq!(cancel_each_shape(|mac, _| drop(mac.json("revoke p1"))), [143; 9]);
}

#[test]
fn a_release_from_outside_ends_the_whole_job() {
    let release = |mac: &Mac, _: &Running| {
        mac.json(&format!(
            "release {}",
            mac.sql("SELECT claim_id FROM active_claims WHERE udid = 'p1'").concat()
        ));
    };
    assert_eq!(cancel_each_shape(release), [143; 9]);
}

#[test]
fn what_a_command_leaves_behind_is_ended_and_its_status_is_recorded() {
    for driver in ["tool inner 100 p1", "tool inner daemon p1"] {
        let mac = mac_with_tool(1);
        let mut run = run_script(&mac, "", &format!("{driver} & ( tool server daemon & ); cat; exit 1"));
        let [_, server] = ["inner", "server"].map(|label| await_tool(&mac, label));
        let next = queue_next(&mac);
        drop(run.child.stdin.take());
        assert_next_was_alone(&mac, next, driver);
        assert_eq!((run.finish().status, is_alive(server)), (1, true));
        assert_eq!(mac.sql("SELECT exit_status FROM claim_history"), ["1", "0"]);
        assert_eq!(mac.json("history")["claims"][1]["exit_status"], 1);
        assert_has(&mac.run("history").ok(), &["released, exit 1"]);
    }
}

#[test]
fn killing_the_command_ends_the_whole_job() {
    let kill_command = |mac: &Mac, _: &Running| {
        let command = mac.sql("SELECT pid FROM active_claims WHERE udid = 'p1'").concat();
        signal(command.parse().unwrap(), Signal::SIGKILL);
    };
    assert_eq!(cancel_each_shape(kill_command), [137; 9]);
}

#[test]
fn a_revoker_ends_the_job_of_a_run_that_is_dead_or_stopped() {
    for with in [Signal::SIGKILL, Signal::SIGSTOP] {
        cancel_each_shape(|mac, run| {
            mac.stop_between_transactions(run.pid());
            run.signal(with);
            mac.json("revoke p1");
            run.signal(Signal::SIGCONT);
        });
    }
}

#[test]
fn the_next_caller_ends_what_a_sigkill_to_the_group_missed() {
    let mac = mac_with_tool(1);
    let run = run_script(&mac, "", &format!("bash -mc '{TOOL} & wait'; echo done"));
    await_tool(&mac, "inner");
    let next = queue_next(&mac);
    run.signal_group(Signal::SIGKILL);
    assert_next_was_alone(&mac, next, "a tool in a group of its own");
}

#[test]
fn the_device_waits_while_the_tool_tidies_up() {
    let mac = mac_with_tool(1);
    mac.hold("tidy");
    let run = run_script(&mac, "", "tool inner 0 p1; echo done");
    let tool = await_tool(&mac, "inner");
    run.signal(Signal::SIGTERM);
    mac.await_held("tidy");
    // On a slow machine its 5 s may be over.
    assert!(mac.run("claim --class phone").status == 3 || !is_alive(tool));
    mac.mend("tidy");
    assert_eq!(run.finish().status, 143);
    assert!(!is_alive(tool));
}

#[test]
fn a_timeout_ends_the_job_with_124_and_kills_what_ignores_sigterm() {
    let mac = mac_with_tool(1);
    let run = run_script(&mac, "--timeout 3s", "trap 'exit 0' TERM; tool inner stubborn p1 & wait");
    let tool = await_tool(&mac, "inner");
    assert_next_was_alone(&mac, queue_next(&mac), "timeout");
    let ran = run.finish();
    assert_eq!((ran.status, is_alive(tool)), (124, false));
    assert_eq!(signals_of(&mac, "inner"), ["SIGTERM"]);
    assert_has(&ran.stderr, &["` timed out after 3s"]);
}

#[test]
fn a_timeout_counts_from_the_commands_start_and_leaves_a_quick_command_alone() {
    let mac = mac_with_tool(1);
    assert_eq!(mac.run("run --class phone --timeout 1000000d -- sh -c 'exit 7'").status, 7);
    let first = run_script(&mac, "--timeout 4s", "echo ready; exec cat");
    until("the first job runs", || first.stdout().contains("ready"));
    assert_eq!(mac.run("run --class phone --timeout 2s -- sh -c 'exit 7'").status, 7);
    assert_eq!(first.finish().status, 124);
}

#[test]
fn a_timeout_does_not_wait_for_a_locked_database() {
    let mac = mac_with_tool(1);
    let run = run_script(&mac, "--timeout 3s", "tool inner 0 p1; echo done");
    let tool = await_tool(&mac, "inner");
    let lock = mac.database();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    until("the tool has ended", || !is_alive(tool));
    drop(lock);
    assert_eq!(run.finish().status, 124);
}

#[test]
fn a_stopped_tool_is_continued_so_that_it_can_tidy_up() {
    let mac = mac_with_tool(1);
    let run = run_script(&mac, "", "tool inner 0 p1; echo done");
    let tool = await_tool(&mac, "inner");
    signal(tool, Signal::SIGSTOP);
    until("it has stopped", || is_stopped(tool));
    run.signal(Signal::SIGTERM);
    run.finish();
    assert_eq!(mac.logged("tidied"), ["inner"]);
}

#[test]
fn a_script_may_start_programs_to_tidy_up_but_none_outlives_it() {
    let mac = mac_with_tool(1);
    let tidy = "job tidy 200 p1; tool late 0 p1 & until [ -e go ]; do sleep 0.01; done; exit";
    std::fs::write(mac.home.join("script"), format!("trap '{tidy}' TERM; tool first 0 & wait")).unwrap();
    let run = run_script(&mac, "", "sh script; echo done");
    await_tool(&mac, "first");
    run.signal(Signal::SIGTERM);
    let late = await_tool(&mac, "late");
    std::fs::write(mac.home.join("go"), "").unwrap();
    run.finish();
    assert_eq!((mac.logged("done"), is_alive(late)), (vec!["tidy".to_owned()], false));
}

#[test]
#[ignore = "needs Linux, where `run` adopts orphans"]
fn a_job_that_keeps_forking_is_ended() {
    let mac = mac_with_tool(1);
    // Each shell starts the next and exits. All hold the pipe that `cat` reads, and none outlives the folder.
    std::fs::write(mac.home.join("hop"), "trap '' TERM; : >hopping; sleep 0.01; sh hop &").unwrap();
    let script =
        "{ simbroker run --class phone -- sh -c 'echo $PPID >runner; sh hop; exec sleep 600'; } | cat";
    let shell = Running::start(mac.program("/bin/sh").args(["-c", script]));
    until("it is under way", || mac.home.join("hopping").exists());
    signal(
        std::fs::read_to_string(mac.home.join("runner")).unwrap().trim().parse().unwrap(),
        Signal::SIGTERM,
    );
    shell.finish().ok();
}

#[test]
#[ignore = "needs Linux"]
fn an_orphan_with_no_token_is_adopted_and_ended_and_zombies_are_reaped() {
    for is_run_stopped in [false, true] {
        let mac = mac_with_tool(1);
        let script =
            format!("( tool brief 0 & ); ( /usr/bin/env -i HOME=$HOME PATH=$PATH {TOOL} & ); exec cat");
        let run = run_script(&mac, "", &script);
        await_tool(&mac, "inner");
        let brief = await_tool(&mac, "brief");
        signal(brief, Signal::SIGKILL);
        until("the orphan is reaped", || !std::path::Path::new(&format!("/proc/{brief}")).exists());
        let next = queue_next(&mac);
        if is_run_stopped {
            mac.stop_between_transactions(run.pid());
        }
        mac.json("revoke p1");
        assert_next_was_alone(&mac, next, &format!("stopped: {is_run_stopped}"));
    }
}

/// A `run` that has a child from before its command adopts nothing, as on macOS.
#[test]
fn an_orphan_that_only_run_has_seen_is_ended_before_a_revoked_device_moves_on() {
    let mac = mac_with_tool(1);
    let parent = "( /usr/bin/env -i HOME=$HOME PATH=$PATH tool inner 300 p1 & read go ) <&3 &";
    let job = format!(
        "trap \"echo relayed\" USR1; exec 3<&0; {parent} until wait; do :; done; echo orphaned; exec sleep 600"
    );
    let script = format!("tool own 0 & exec simbroker run --class phone -- sh -c '{job}'");
    let mut run =
        Running::start(mac.program("/bin/sh").args(["-c", &script]).stdin(std::process::Stdio::piped()));
    await_tool(&mac, "inner");
    // Between two signals that it passes on, `run` has looked for descendants.
    for count in 1..=2 {
        run.signal(Signal::SIGUSR1);
        until("the signal is passed on", || run.stdout().matches("relayed").count() == count);
    }
    let next = queue_next(&mac);
    drop(run.child.stdin.take());
    until("the tool is an orphan", || run.stdout().contains("orphaned"));
    mac.json("revoke p1");
    assert_next_was_alone(&mac, next, "an orphan with no token");
    assert!(is_alive(await_tool(&mac, "own")));
}
