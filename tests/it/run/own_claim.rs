//! `run --claim`, and `SIMBROKER_USE_CLAIM`.

use nix::sys::signal::Signal;

use super::scene::*;
use crate::support::{Mac, assert_has, column, is_alive, until};

#[test]
fn it_boots_the_claims_device_and_leaves_the_claim_live() {
    let (mac, _) = Mac::with_iphones(2);
    let claim = mac.claim("");
    let show = "-- sh -c 'echo {udid} $SIMBROKER_CLAIM_ID ${SIMBROKER_USE_CLAIM-unset}; exit 3'";
    mac.run(&format!("run --claim {} --no-boot -- true", claim.id)).ok();
    assert!(!mac.is_booted(&claim.udid));
    for script in [
        format!("SIMBROKER_USE_CLAIM=other simbroker run --claim {} {show}", claim.id),
        format!("SIMBROKER_USE_CLAIM={} simbroker run --class ios --os 18 {show}", claim.id),
    ] {
        let ran = mac.sh(&script);
        assert_eq!(
            (ran.status, &ran.stdout),
            (3, &format!("{} {} unset\n", claim.udid, claim.id)),
            "{ran:#?}"
        );
    }
    assert!(mac.is_booted(&claim.udid));
    assert_eq!(mac.sql("SELECT claim_id, end_reason FROM claim_history"), [format!("{}|", claim.id)]);
    assert_ne!(mac.sh("SIMBROKER_USE_CLAIM= simbroker run -- echo {udid}").ok().trim(), claim.udid);
}

#[test]
fn a_claim_that_is_gone_or_does_not_fit_runs_nothing() {
    let mac = Mac::with_iphones(1).0;
    mac.config(r#"{"devices": {"port": ["8082"]}}"#);
    let (ended, port) = (mac.claim(""), mac.claim("--class port"));
    mac.release(&ended);
    let live = mac.claim("");
    for (options, cause) in [
        (ended.id.clone(), "ended"),
        ("0123456789abcdef".to_owned(), "no claim"),
        (format!("{} --class ios", port.id), "8082"),
        (format!("{} --os 17", live.id), "iPhone 1"),
        (format!("{} --need ios --need port", live.id), "one device"),
        (format!("{} --erase", live.id), "--erase"),
    ] {
        let ran = mac.run(&format!("run --claim {options} -- echo ran"));
        assert_eq!((ran.status, ran.stdout.as_str()), (125, ""), "{options}");
        assert_has(&ran.stderr, &[cause]);
    }
    assert_eq!(mac.run(&format!("run --claim {} -- echo {{port}}", port.id)).ok(), "8082\n");
    assert_eq!([&live, &port].map(|claim| mac.end_reason(claim)), ["", ""]);
}

#[test]
fn under_the_variable_a_run_for_another_class_makes_its_own_claim() {
    let (mac, _) = Mac::with_iphones(2);
    mac.config(r#"{"devices": {"port": ["8082"]}}"#);
    let claim = mac.claim("");
    let under = |command| mac.sh(&format!("SIMBROKER_USE_CLAIM={} simbroker run {command}", claim.id));
    let nested = under("--class port -- simbroker run --no-boot -- sh -c 'echo {port} $SIMBROKER_UDID'");
    assert_eq!(nested.ok(), format!("8082 {}\n", claim.udid));
    for command in ["--need ios --need port -- true", "--erase -- true", "--os 17 -- true"] {
        let ran = under(command);
        assert_eq!(ran.status, 125, "{command}");
        assert_has(&ran.stderr, &["SIMBROKER_USE_CLAIM"]);
    }
    assert_eq!(mac.sql("SELECT class, end_reason FROM claim_history ORDER BY 1"), ["ios|", "port|released"]);

    // A script that has lost its device must not go on with another one.
    mac.release(&claim);
    assert_eq!(
        ["-- true", "--class ios -- true", "--class port -- true"].map(|it| under(it).status),
        [125, 125, 0]
    );
}

#[test]
fn a_job_that_asks_for_the_claim_that_it_runs_on_is_refused_at_once() {
    let mac = Mac::with_phones(1);
    let id = mac.claim("--class phone").id;
    let ran = mac.run(&format!("run --claim {id} -- simbroker run --claim {id} -- true"));
    assert_eq!(ran.status, 125);
    assert_has(&ran.stderr, &["enclosing"]);
}

#[test]
fn runs_on_one_claim_take_turns() {
    let mac = mac_with_tool(2);
    let claim = mac.claim("--class phone");
    let first = run_script(&mac, &format!("--claim {}", claim.id), "tool inner 100 p1; echo done");
    await_tool(&mac, "inner");
    assert_eq!(mac.run(&format!("run --claim {} --no-wait -- true", claim.id)).status, 125);
    let next = mac.spawn(&format!("run --claim {} -- job next 0 {{udid}}", claim.id));
    until("the second waits", || next.stderr().contains("waiting"));
    first.signal(Signal::SIGTERM);
    assert_next_was_alone(&mac, next, "two runs on one claim");
    assert_eq!((first.finish().status, mac.end_reason(&claim).as_str()), (143, ""));
}

#[test]
fn runs_that_wait_for_one_claim_are_listed_and_served_in_order_and_hold_nobody_else_up() {
    let mac = Mac::with_phones(2);
    let claim = mac.claim("--class phone");
    mac.hold("job");
    let first = mac.spawn(&format!("run --claim {} -- job first 0 {{udid}}", claim.id));
    mac.await_held("job");
    let queue = |number| {
        let run = mac.spawn(&format!(
            "run --claim {} --label w{number} -- sh -c 'echo {number} >> ~/order'",
            claim.id
        ));
        until("it waits", || run.stderr().contains("waiting: another `simbroker run`"));
        run
    };
    let waiting: Vec<_> = (0..5).map(queue).collect();
    assert_eq!(column(&mac.json("list")["waiters"], "label"), ["w0", "w1", "w2", "w3", "w4"]);
    assert_has(&mac.run("list").ok(), &[&format!("phone,claim={}", claim.id)]);
    assert_eq!(mac.claim("--class phone").udid, "p2");
    assert_has(&mac.run("stats --prometheus").ok(), &["simbroker_waiters{class=\"phone\"} 0"]);
    let for_device = mac.spawn("claim --class phone --wait=forever");
    until("it is first in line", || for_device.stderr().contains("position 1"));
    for_device.kill();

    mac.mend("job");
    for run in waiting.into_iter().chain([first]) {
        run.finish().ok();
    }
    assert_eq!(mac.sh("cat ~/order").ok(), "0\n1\n2\n3\n4\n");
    assert_eq!(mac.sql("SELECT count(*) FROM event_log WHERE kind = 'queued'"), ["1"]);
}

#[test]
fn a_broken_config_does_not_stop_a_run_on_a_claim() {
    let (mac, udids) = Mac::with_iphones(1);
    let claim = mac.claim("");
    std::fs::write(mac.state().join("config.json"), r#"{"capacity":"#).unwrap();
    assert_eq!(mac.run(&format!("run --claim {} -- echo {{udid}}", claim.id)).ok().trim(), udids[0]);
}

#[test]
fn the_next_run_on_a_claim_does_not_meet_what_a_killed_one_left() {
    let mac = mac_with_tool(1);
    let claim = mac.claim("--class phone");
    let first =
        run_script(&mac, &format!("--claim {}", claim.id), "bash -mc 'tool inner 100 p1 & wait'; echo done");
    await_tool(&mac, "inner");
    first.signal_group(Signal::SIGKILL);
    let next = mac.spawn(&format!("run --claim {} -- job next 0 {{udid}}", claim.id));
    assert_next_was_alone(&mac, next, "after SIGKILL");
    assert_eq!(mac.end_reason(&claim), "");
}

#[test]
fn the_claim_does_not_expire_meanwhile() {
    let mac = mac_with_tool(1);
    mac.config(r#"{"devices": {"phone": ["p1"]}, "grace_seconds": 0}"#);
    let claim = mac.claim("--class phone --ttl 4s");
    let run = run_script(&mac, &format!("--claim {}", claim.id), "tool inner 0 p1");
    await_tool(&mac, "inner");
    mac.refused("claim --class phone --wait=5s", "busy");
    run.signal(Signal::SIGTERM);
    run.finish();
    mac.json(&format!("check {}", claim.id));
}

#[test]
fn if_the_claim_ends_the_job_is_ended_before_the_device_moves_on() {
    for verb in ["release", "revoke"] {
        let mac = mac_with_tool(1);
        let holder = mac.holder();
        let claim = mac.claim(&format!("--class phone --pid {}", holder.pid()));
        let run = run_script(&mac, &format!("--claim {}", claim.id), "( tool inner 100 p1 & ); exec cat");
        await_tool(&mac, "inner");
        let next = queue_next(&mac);
        mac.json(&format!("{verb} {}", claim.id));
        assert_next_was_alone(&mac, next, verb);
        let ran = run.finish();
        assert_eq!(ran.status, 143);
        assert_has(&ran.stderr, &["the claim on p1"]);
    }
}

#[test]
fn the_job_keeps_the_claim_of_a_holder_that_has_died() {
    let mac = mac_with_tool(1);
    let holder = mac.holder();
    let claim = mac.claim(&format!("--class phone --pid {}", holder.pid()));
    let run = run_script(&mac, &format!("--claim {}", claim.id), "tool inner 0 p1; echo done");
    let tool = await_tool(&mac, "inner");
    holder.kill();
    let next = queue_next(&mac);
    assert!(is_alive(tool));
    crate::support::signal(tool, Signal::SIGTERM);
    assert_next_was_alone(&mac, next, "a dead holder");
    assert_eq!((run.finish().status, mac.end_reason(&claim)), (0, "holder_died".to_owned()));
}
