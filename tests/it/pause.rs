//! `pause` and `resume`.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{Claim, Mac, assert_has, column, is_alive, signal, until};

fn mac_with_two_classes() -> Mac {
    let mac = Mac::bare();
    mac.config(r#"{"devices": {"phone": ["p1", "p2"], "port": ["8082"]}}"#);
    mac
}

/// Of `phone` and `port`.
fn paused(mac: &Mac) -> Vec<String> {
    column(&mac.json("list")["classes"], "paused").split_off(2)
}

#[test]
fn a_pause_refuses_with_its_reason_and_lets_live_claims_go_on() {
    let mac = Mac::with_phones(2);
    let live = mac.claim("--class phone");
    assert_eq!(
        mac.run("pause --reason 'new cables'").ok(),
        "Paused this machine, with 1 device still held.\n"
    );
    assert_has(&mac.refused("claim --class phone", "busy"), &["paused (new cables)", "--wait"]);
    mac.refused("claim --class tablet", "no_match");
    mac.run(&format!("renew {}", live.id)).ok();

    let class = &mac.json("list --class phone")["classes"][0];
    assert_eq!(json!([class["paused"], class["free"], class["held"]]), json!([true, 0, 1]));
    assert_has(&mac.run("list").ok(), &["1 of 2 held, paused (new cables)"]);

    assert_eq!(mac.json("resume")["resumed"], json!(["ios", "android", "phone"]));
    assert_eq!(mac.run("resume").ok(), "Nothing was paused.\n");
    mac.claim("--class phone");
    assert_eq!(
        mac.sql("SELECT kind FROM event_log WHERE kind IN ('paused', 'resumed')"),
        ["paused", "resumed"]
    );
}

#[test]
fn waiters_keep_their_order_through_a_pause_and_are_all_told_of_it() {
    let mac = Mac::with_phones(1);
    let live = mac.claim("--class phone");
    let job = |label| mac.enqueue(&format!("run --class phone --label {label} -- /bin/echo"));
    let early = [job("first"), job("second")];
    mac.run("pause --reason cables").ok();
    let late = job("third");
    mac.release(&live);
    for waiter in early.iter().chain([&late]) {
        until("it says why it waits", || waiter.stderr().contains("paused (cables)"));
    }
    assert_eq!(mac.json("list")["claims"], json!([]));

    mac.run("resume").ok();
    for waiter in early.into_iter().chain([late]) {
        waiter.finish().ok();
    }
    assert_eq!(mac.sql("SELECT label FROM claim_history")[1..], ["first", "second", "third"]);
}

#[test]
fn only_a_claim_from_before_the_pause_lets_its_holder_claim_more() {
    let mac = Mac::with_phones(3);
    let holder = mac.holder();
    let options = format!("--class phone --pid {}", holder.pid());
    let before = mac.claim(&options);
    mac.run("pause").ok();
    let _stranger = mac.enqueue("claim --need phone --need phone --wait=forever");
    mac.claim(&options);
    // Pausing again must not count the second claim as an earlier one.
    mac.run("pause --reason again").ok();
    mac.release(&before);
    assert_has(&mac.refused(&format!("claim {options}"), "busy"), &["paused (again)"]);
}

#[test]
fn a_job_that_is_under_way_can_run_a_job_of_its_own() {
    let mac = mac_with_two_classes();
    let script = "simbroker pause && simbroker run --class port -- /bin/echo {port}";
    std::fs::write(mac.home.join("script"), script).unwrap();
    assert_has(&mac.run("run --class phone -- sh script").ok(), &["8082"]);
}

#[test]
fn classes_pause_and_resume_on_their_own() {
    let mac = mac_with_two_classes();
    mac.run("pause --class phone").ok();
    assert_eq!(paused(&mac), ["true", "false"]);
    // It can't have its phone, so it does not keep the port from others.
    let both = mac.enqueue("claim --need phone --need port --wait=forever");
    mac.release(&mac.claim("--class port"));

    mac.run("pause").ok();
    assert_eq!(mac.run("resume --class phone").ok(), "Resumed phone.\n");
    assert_eq!(paused(&mac), ["false", "true"]);
    mac.run("resume --class port").ok();
    both.finish().ok();
    assert_has(&mac.refused("pause --class tablet", "no_match"), &["no class \"tablet\""]);
}

#[test]
fn wait_returns_when_the_last_holder_has_gone() {
    let mac = mac_with_two_classes();
    let holder = mac.holder();
    mac.claim(&format!("--class phone --label doomed --pid {}", holder.pid()));
    let (tidy, _port) = (mac.claim("--class phone --label tidy"), mac.claim("--class port"));
    let mut pause = mac.spawn("pause --class phone --wait");
    until("it names the holders", || pause.stderr().contains("\"tidy\" holds p2"));
    mac.release(&tidy);
    until("one is left", || pause.stderr().ends_with("\"doomed\" holds p1\n"));
    assert!(!pause.has_exited());
    holder.kill();
    assert_eq!(pause.finish().ok(), "Paused phone. Nothing is held.\n");
}

#[test]
fn wait_ends_what_a_killed_job_has_left_running() {
    let mac = Mac::with_phones(1);
    // It is not `sleep`, whose environment macOS would hide.
    let run = mac.spawn("run --class phone -- sh -c 'job left 600000 & echo $$ $!; wait'");
    until("the job has started", || run.stdout().ends_with('\n') && !mac.logged("call job left").is_empty());
    let pids: Vec<u32> = run.stdout().split_whitespace().map(|pid| pid.parse().unwrap()).collect();
    run.kill();
    signal(pids[0], Signal::SIGKILL);
    assert_eq!(mac.run("pause --wait").ok(), "Paused this machine. Nothing is held.\n");
    assert!(!is_alive(pids[1]));
}

#[test]
fn a_wait_that_is_cut_short_never_reports_success() {
    let mac = mac_with_two_classes();
    mac.claim("--class phone");
    let start = || {
        let pause = mac.spawn("--json pause --wait");
        until("it waits", || pause.stderr().contains("holds p1"));
        pause
    };
    let interrupted = start();
    interrupted.signal(Signal::SIGTERM);
    assert_eq!(interrupted.finish().status, 143);
    assert_eq!(paused(&mac), ["true", "true"]);

    let overruled = start();
    mac.run("resume").ok();
    assert_has(&overruled.finish().error("busy"), &["resume"]);
}

#[test]
fn no_waiter_fails_while_xcode_is_being_replaced() {
    let (mac, _) = Mac::with_iphones(1);
    mac.run("pause --wait").ok();
    let before = mac.enqueue("--json claim --wait=forever");
    // Its runtime comes only with the new Xcode.
    let hopeful = mac.enqueue("--json claim --os 26 --wait=forever");

    std::fs::remove_file(mac.home.join("bin/xcrun")).unwrap();
    mac.sql("DELETE FROM listings");
    let during = mac.enqueue("--json claim --os 26 --wait=forever");
    mac.refused("claim", "busy");

    mac.install("bin/xcrun");
    let new = ["iPhone 17", "iPhone 17 Pro", "iPhone Air"].map(|name| mac.add_simulator(name, "iOS-26-0"));
    mac.run("resume").ok();
    before.finish().ok();
    for waiter in [hopeful, during] {
        assert!(new.contains(&Claim::from(&waiter.finish().json()).udid));
    }
}
