//! Waiting in order, with real processes.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{Claim, Client, Mac, Running, assert_has, column, until};

fn waiter(mac: &Mac, label: &str, options: &str) -> Running {
    let class = if options.contains("--need") { "" } else { "--class phone" };
    mac.enqueue(&format!("claim --json --wait=forever --label {label} {class} {options}"))
}

fn granted(waiter: Running) -> Claim {
    Claim::from(&waiter.finish().json())
}

fn queue(mac: &Mac) -> Vec<String> {
    column(&mac.json("list")["waiters"], "label")
}

#[test]
fn waiters_are_served_by_arrival_and_priority_and_told_where_they_stand() {
    let mac = Mac::with_phones(1);
    let mut holding = mac.claim("--class phone --label holder");
    let [low, first, second, high] =
        [("low", "--priority low"), ("first", ""), ("second", ""), ("high", "--priority high")]
            .map(|(label, options)| waiter(&mac, label, options));
    assert_eq!(queue(&mac), ["high", "first", "second", "low"]);
    assert_has(&second.stderr(), &["position 2: \"holder\" holds p1"]);
    assert_has(&mac.run("list").ok(), &["queue: 4 waiting"]);
    until("it hears that it was passed", || second.stderr().contains("position 3"));
    for next in [high, first, second, low] {
        mac.release(&holding);
        holding = granted(next);
    }
    let queued =
        "SELECT detail ->> 'label', detail ->> '$.in_the_way[0].label' FROM event_log WHERE kind = 'queued'";
    assert_eq!(mac.sql(queued), ["low|holder", "first|holder", "second|holder", "high|holder"]);
    assert_eq!(mac.sql("SELECT count(*) FROM claim_history WHERE waited_ms > 0"), ["4"]);
    assert_eq!(std::fs::read_dir(mac.state().join("waiters")).unwrap().count(), 0);
}

#[test]
fn normal_is_the_default_priority() {
    let mac = Mac::with_phones(1);
    mac.claim("--class phone");
    let _waiters = [("before", ""), ("normal", "--priority normal"), ("after", "")]
        .map(|(label, options)| waiter(&mac, label, options));
    assert_eq!(queue(&mac), ["before", "normal", "after"]);
}

#[test]
fn a_waiter_gets_the_device_of_a_holder_that_dies_or_expires() {
    let mac = Mac::bare();
    mac.config(r#"{"devices": {"phone": ["p1"]}, "grace_seconds": 0}"#);
    let holder = mac.holder();
    mac.claim(&format!("--class phone --pid {}", holder.pid()));
    let [first, second] = ["first", "second"].map(|label| waiter(&mac, label, ""));
    holder.kill();
    mac.run(&format!("renew {} --ttl 300ms", granted(first).id)).ok();
    granted(second);
    assert_eq!(
        mac.sql("SELECT end_reason FROM claim_history ORDER BY created_at"),
        ["holder_died", "expired", ""]
    );
}

#[test]
fn a_wait_that_runs_out_or_is_interrupted_leaves_the_queue_and_a_record() {
    let mac = Mac::with_phones(1);
    mac.claim("--class phone --label hog");
    assert_has(
        &mac.refused("claim --class phone --wait 1s --label brief", "busy"),
        &["gave up after 1s", "capacity reached", "hog"],
    );
    let interrupted = waiter(&mac, "impatient", "");
    interrupted.signal(Signal::SIGINT);
    assert_eq!(interrupted.finish().status, 130);
    assert_eq!(mac.sql("SELECT count(*) FROM waiters"), ["0"]);
    waiter(&mac, "killed", "").kill();
    let gave_up = &mac.json("history")["gave_up"];
    assert_eq!(column(gave_up, "why"), ["died", "interrupted", "timed_out"]);
    assert_eq!(gave_up[2]["in_the_way"][0]["label"], "hog");
}

#[test]
fn a_signal_ends_the_wait_of_a_waiter_that_is_behind_another() {
    let mac = Mac::with_phones(1);
    mac.claim("--class phone");
    let _first = waiter(&mac, "first", "");
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        for behind in [waiter(&mac, "claim", ""), mac.enqueue("run --class phone -- true")] {
            behind.signal(signal);
            assert_eq!(behind.finish().status, 128 + signal as i32);
        }
    }
    assert_eq!(queue(&mac), ["first"]);
}

#[test]
fn dead_and_stopped_waiters_hold_nobody_up() {
    let mac = Mac::with_phones(1);
    let holding = mac.claim("--class phone");
    let [dead, stopped, last] = ["dead", "stopped", "last"].map(|label| waiter(&mac, label, ""));
    mac.stop_between_transactions(stopped.pid());
    dead.kill();
    mac.release(&holding);
    assert_has(&mac.refused("claim --class phone", "busy"), &["\"stopped\" has waited longer"]);
    let holding = granted(last);
    stopped.signal(Signal::SIGCONT);
    mac.release(&holding);
    granted(stopped);
}

#[test]
fn an_earlier_waiter_keeps_what_it_could_use_and_no_more() {
    let mac = Mac::bare();
    mac.config(r#"{"devices": {"phone": ["p1", "p2", "p3"], "port": ["8082"]}}"#);
    let port = mac.claim("--class port");
    let pair = waiter(&mac, "pair", "--need phone --need port");
    assert_eq!(
        mac.json("list")["classes"][2],
        json!({ "class": "phone", "capacity": 3, "held": 0, "free": 2, "paused": false })
    );
    // Any phone suits the waiter, so it makes way for those who need a particular one.
    mac.claim("--device p1");
    mac.claim("--device p2");
    assert_has(
        &mac.refused("claim --class phone", "busy"),
        &["no free device", "\"pair\" has waited longer"],
    );
    mac.release(&port);
    assert_eq!(column(&pair.finish().json()["claims"], "udid"), ["p3", "8082"]);
}

#[test]
fn several_needs_are_met_where_the_greedy_choice_would_fail() {
    let mac = Mac::new();
    mac.add_simulator("iPad Air", "iOS-26-0");
    mac.add_simulator("iPhone 15", "iOS-17-5");
    let claims = &mac.json("claim --need ios --need 'ios,name=ipad*,os=18+'")["claims"];
    assert_eq!(column(claims, "device"), ["iPhone 15", "iPad Air"]);
}

#[test]
fn if_one_of_several_fails_to_boot_none_is_kept() {
    let mac = Mac::with_avds(&["Pixel"]);
    mac.install("bin/xcrun");
    mac.add_simulator("iPhone", "iOS-18-2");
    mac.reply("emulator", 1, "", "no accelerator");
    mac.refused("claim --boot --need ios --need android", "device");
    assert_eq!(
        mac.sql("SELECT class, end_reason FROM claim_history ORDER BY 1"),
        ["android|boot_failed", "ios|released"]
    );
}

#[test]
fn a_request_passes_a_waiter_that_its_own_holder_blocks() {
    let mac = Mac::with_phones(2);
    let holder = mac.holder();
    let own = format!("--class phone --pid {}", holder.pid());
    mac.claim(&own);
    let both = waiter(&mac, "both", "--need phone --need phone");
    let _behind = waiter(&mac, "behind", "");
    mac.refused("claim --class phone", "busy");
    mac.claim(&own);
    holder.kill();
    assert_eq!(column(&both.finish().json()["claims"], "udid"), ["p1", "p2"]);
}

#[test]
fn a_waiter_sees_the_config_change() {
    let mac = Mac::with_phones(1);
    mac.claim("--class phone");
    let [first, second] = ["first", "second"].map(|label| waiter(&mac, label, ""));
    mac.config(r#"{"devices": {"phone": ["p1", "p2"]}}"#);
    assert_eq!(granted(first).udid, "p2");
    mac.config("{}");
    second.finish().error("no_match");
    assert_eq!(mac.sql("SELECT count(*) FROM waiters"), ["0"]);
}

#[test]
fn a_waiter_leaves_when_its_holder_to_be_dies() {
    let mac = Mac::with_phones(1);
    mac.claim("--class phone");
    let holder = mac.holder();
    let orphan = waiter(&mac, "orphan", &format!("--pid {}", holder.pid()));
    holder.kill();
    assert_has(&orphan.finish().error("usage"), &["is gone"]);
}

#[test]
fn max_hold_revokes_only_what_somebody_is_waiting_for() {
    let mac = Mac::bare();
    mac.config(r#"{"devices": {"phone": ["p1", "p2", "p3"]}, "max_hold_seconds": 0.001}"#);
    let claims = ["p1", "p2", "p3"].map(|id| mac.claim(&format!("--device {id}")));
    mac.refused("claim --class phone", "busy");
    assert_eq!(mac.run("gc").ok(), "");
    mac.claim("--device p3 --wait --label release-build");
    mac.claim("--class phone --wait");
    assert_eq!(claims.each_ref().map(|claim| mac.end_reason(claim)), ["revoked", "", "revoked"]);
    assert_has(
        &mac.refused(&format!("check {}", claims[2].id), "claim_gone"),
        &["max_hold_seconds", "release-build"],
    );
}

#[test]
fn revoke_takes_a_claim_or_a_device_and_signals_no_plain_holder() {
    let mac = Mac::with_phones(2);
    let mut holder = mac.holder();
    let claims = ["p1", "p2"].map(|id| mac.claim(&format!("--device {id} --pid {}", holder.pid())));
    for target in [&claims[0].id, "P2"] {
        assert_eq!([(); 2].map(|()| mac.json(&format!("revoke {target}"))["revoked"].clone()), [true, false]);
    }
    mac.refused("revoke nonsense", "no_match");
    assert!(!holder.has_exited());
}

#[test]
fn a_waiter_is_given_an_estimate_once_there_is_enough_history() {
    let mac = Mac::with_phones(1);
    for _ in 0..5 {
        let claim = mac.claim("--class phone");
        assert!(!waiter(&mac, "early", "").kill().stderr.contains("about"));
        mac.release(&claim);
    }
    mac.sql("UPDATE claims SET held_ms = 7259000");
    mac.claim("--class phone");
    let waiters = ["first", "second"].map(|label| waiter(&mac, label, ""));
    assert_has(&waiters[0].stderr(), &["about 2h to go"]);
    assert_has(&waiters[1].stderr(), &["about 4h1m to go"]);
}

#[test]
fn a_request_also_passes_those_whom_that_waiter_blocks() {
    let mac = Mac::bare();
    mac.config(r#"{"devices": {"a": ["a1"], "b": ["b1"], "c": ["c1"]}}"#);
    let holder = mac.holder();
    mac.claim(&format!("--class a --pid {}", holder.pid()));
    let _waiters = [waiter(&mac, "first", "--need a --need b"), waiter(&mac, "second", "--need b --need c")];
    mac.refused("claim --class c", "busy");
    mac.claim(&format!("--class c --pid {}", holder.pid()));
}

#[test]
fn a_holder_that_claims_its_next_device_before_it_releases_the_last_starves_nobody() {
    let mac = Mac::with_phones(2);
    let mut client = Client::connect(mac.command("mcp"));
    let first = client.call("claim_simulator", json!({ "class": "phone" }));
    let both = waiter(&mac, "both", "--need phone --need phone");
    let second = client.call("claim_simulator", json!({ "class": "phone" }));
    client.call("release_simulator", json!({ "claim_id": first["claim_id"] }));
    assert_eq!(client.call("claim_simulator", json!({ "class": "phone" }))["error"]["code"], "busy");
    client.call("release_simulator", json!({ "claim_id": second["claim_id"] }));
    both.finish().ok();
}

#[test]
fn max_hold_revokes_a_servers_forgotten_claim_for_its_own_later_call() {
    let mac = Mac::bare();
    mac.config(r#"{"devices": {"phone": ["p1"]}, "max_hold_seconds": 0.2}"#);
    let mut client = Client::connect(mac.command("mcp"));
    let forgotten = Claim::from(&client.call("claim_simulator", json!({ "class": "phone" })));
    let later = client.call("claim_simulator", json!({ "class": "phone", "wait_seconds": 40 }));
    assert_eq!((later["udid"].as_str(), mac.end_reason(&forgotten).as_str()), (Some("p1"), "revoked"));
}

#[test]
fn max_hold_applies_for_a_waiter_that_is_behind_the_holders_own_request() {
    let mac = Mac::bare();
    mac.config(r#"{"devices": {"phone": ["p1"]}, "max_hold_seconds": 3}"#);
    let holder = mac.holder();
    let pid = format!("--pid {}", holder.pid());
    let overheld = mac.claim(&format!("--class phone {pid}"));
    let _own = waiter(&mac, "own", &pid);
    let _other = waiter(&mac, "other", "");
    until("it is revoked", || mac.end_reason(&overheld) == "revoked");
}
