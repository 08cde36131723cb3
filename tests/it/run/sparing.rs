//! What is no part of a job is never signalled.

use nix::sys::signal::Signal;

use super::scene::*;
use crate::support::{Mac, Running, is_alive, until};

#[track_caller]
fn assert_untouched(mac: &Mac, label: &str) {
    // The tool notes signals in order, so its note of ours shows that no other is on its way.
    crate::support::signal(await_tool(mac, label), Signal::SIGUSR1);
    until(&format!("{label} answers"), || !signals_of(mac, label).is_empty());
    assert_eq!(signals_of(mac, label), ["SIGUSR1"], "{label}");
}

#[test]
fn under_xargs_a_timeout_harms_neither_the_siblings_nor_the_scripts_own_programs() {
    let mac = mac_with_tool(3);
    let script = r#"
        tool background stubborn &
        ( tool orphan stubborn & )
        printf '%s\n' '1h before' '3s short' '1h after' | /usr/bin/xargs -P 3 -L 1 sh -c '
            simbroker run --class phone --timeout $0 -- sh -c "( tool $1-orphan 0 & ); tool $1 0 {udid}; :"
            echo $1 $?'
        echo finished"#;
    let shell = Running::start(mac.program("/bin/sh").args(["-c", script]));
    let ended = ["short", "short-orphan"].map(|label| await_tool(&mac, label));
    until("the short job has timed out", || shell.stdout().contains("short 124"));
    assert_eq!(ended.map(is_alive), [false; 2]);
    for label in ["background", "orphan", "before-orphan", "after-orphan", "before", "after"] {
        assert_untouched(&mac, label);
    }
    let printed = shell.finish().ok();
    assert!(["before 0", "after 0", "finished"].iter().all(|line| printed.contains(line)), "{printed}");
}

#[test]
fn programs_that_a_script_started_before_it_became_run_are_spared_with_their_orphans() {
    let mac = mac_with_tool(1);
    let script = "tool own stubborn &
        ( until [ -e go ]; do sleep 0.01; done; ( tool own-orphan stubborn & ); echo orphaned ) &
        exec simbroker run --class phone -- sh -c '( tool inner 0 p1 & ); : >go; exec sleep 600'";
    let run = Running::start(mac.program("/bin/sh").args(["-c", script]));
    let inner = await_tool(&mac, "inner");
    until("the script has made an orphan", || run.stdout().contains("orphaned"));
    run.signal(Signal::SIGTERM);
    assert_eq!((run.finish().status, is_alive(inner)), (143, false));
    ["own", "own-orphan"].iter().for_each(|label| assert_untouched(&mac, label));
}

#[test]
fn a_daemon_that_has_left_the_session_is_spared() {
    for revoke in [false, true] {
        let mac = mac_with_tool(1);
        let run = run_script(&mac, "", "( tool orphan daemon & ); tool inner 0 p1; echo done");
        let [_, inner] = ["orphan", "inner"].map(|label| await_tool(&mac, label));
        if revoke {
            mac.json("revoke p1");
        } else {
            run.signal(Signal::SIGTERM);
        }
        assert_eq!((run.finish().status, is_alive(inner)), (143, false));
        assert_untouched(&mac, "orphan");
    }
}

#[test]
fn what_a_run_on_an_existing_claim_leaves_behind_goes_on() {
    let mac = mac_with_tool(1);
    let mut run = run_script(
        &mac,
        &format!("--timeout 1h --claim {}", mac.claim("--class phone").id),
        "trap 'echo resized' WINCH; tool left stubborn & echo ready; cat; exit 3",
    );
    await_tool(&mac, "left");
    // A window that is resized cancels nothing.
    run.signal(Signal::SIGWINCH);
    drop(run.child.stdin.take());
    assert_eq!(run.finish().status, 3);
    assert_untouched(&mac, "left");
}

#[test]
fn an_emulator_that_a_job_has_booted_through_simbroker_is_no_part_of_it() {
    let mac = Mac::with_avds(&["Pixel"]);
    mac.config(r#"{"devices": {"phone": ["p1"]}}"#);
    run_script(&mac, "", "simbroker claim --class android --boot").finish().ok();
    assert_eq!(mac.consoles().len(), 1);
}

#[test]
fn an_inner_runs_timeout_spares_the_outer_job() {
    let mac = mac_with_tool(2);
    let script = "( tool outer stubborn & )
        simbroker run --class phone --timeout 3s -- sh -c '( tool inner 0 & ); exec sleep 600'; echo $?; cat";
    let run = run_script(&mac, "", script);
    let inner = await_tool(&mac, "inner");
    until("the inner job has timed out", || run.stdout() == "124\n");
    assert!(!is_alive(inner));
    assert_untouched(&mac, "outer");
}

#[test]
fn a_job_that_releases_its_own_claim_goes_on() {
    let mac = mac_with_tool(1);
    let ran =
        run_script(&mac, "", "simbroker release $SIMBROKER_CLAIM_ID >&2; sleep 2; echo uploaded").finish();
    assert_eq!(ran.ok(), "uploaded\n");
}
