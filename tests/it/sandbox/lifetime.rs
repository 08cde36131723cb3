//! Starting and stopping, and the claim that goes with them.

use std::net::TcpListener;
use std::thread;

use nix::sys::signal::Signal;
use serde_json::json;

use super::outcome::error_of;
use crate::support::sandbox::Sandbox;
use crate::support::{Mac, Running, assert_has, column, is_alive, until};

const ENDINGS: &str = "SELECT end_reason FROM claim_history";

#[test]
fn the_host_app_is_stopped_before_the_claim_is_released() {
    let (mac, udids) = Mac::with_iphones(1);
    let sandbox = mac.sandbox();
    assert_eq!(
        mac.sql("SELECT udid, pid FROM active_claims"),
        [format!("{}|{}", udids[0], sandbox.process.pid())]
    );
    mac.hold("terminate");
    sandbox.process.signal(Signal::SIGINT);
    mac.await_held("terminate");
    assert_eq!(mac.sql(ENDINGS), [""]);
    mac.mend("terminate");
    sandbox.process.finish().ok();
    assert_eq!(mac.sql(ENDINGS), ["released"]);
    assert!(!is_alive(mac.host_apps(&udids[0])[0]) && mac.is_booted(&udids[0]));
    assert_eq!(mac.json("sandbox status"), json!({ "sandboxes": [] }));
}

#[test]
fn a_revoked_sandbox_fails_its_snippet_and_stops_serving() {
    let (mac, udids) = Mac::with_iphones(1);
    mac.hold("for-ever");
    let sandbox = mac.sandbox();
    thread::scope(|scope| {
        let call = scope.spawn(|| sandbox.post(json!({ "code": "// step for-ever", "timeout_ms": 60_000 })));
        mac.await_held("for-ever");
        mac.run(&format!("revoke {}", udids[0])).ok();
        let (status, refusal) = call.join().unwrap();
        assert_eq!((status, &refusal["code"]), (410, &json!("claim_gone")));
        assert_has(error_of(&refusal), &["revoked"]);
    });
    assert_eq!(sandbox.process.finish().status, 5);
    assert!(!is_alive(mac.host_apps(&udids[0])[0]));
    assert_eq!(
        mac.logged("call xcrun simctl terminate"),
        [""; 0],
        "the device may be somebody else's by now"
    );
}

#[test]
fn two_sandboxes_run_side_by_side_and_a_third_is_refused() {
    let (mac, _) = Mac::with_iphones(2);
    // Whether this or somebody else has the default port, it is taken.
    let _default_port = TcpListener::bind("127.0.0.1:7331");
    let mut sandboxes =
        [(); 2].map(|()| Sandbox::start(mac.sandbox_command("ios --json").env_remove("SDKRUN_IOS_PORT")));
    sandboxes.sort_by_key(|sandbox| sandbox.port);
    assert_ne!(sandboxes[0].udid, sandboxes[1].udid);
    for sandbox in &sandboxes {
        assert_eq!(sandbox.run("return 1")["logs"][0], sandbox.udid);
        assert_has(&mac.run("sandbox status").ok(), &[&sandbox.udid, &sandbox.port.to_string(), "iOS 18.2"]);
    }
    assert_eq!(
        column(&mac.json("sandbox status")["sandboxes"], "port"),
        sandboxes.each_ref().map(|it| it.port.to_string())
    );
    assert_has(
        &Running::start(&mut mac.sandbox_command("ios --json")).finish().error("busy"),
        &["sandbox in"],
    );
}

#[test]
fn a_killed_sandbox_leaves_no_host_app_to_take_its_successors_snippets() {
    let (mac, udids) = Mac::with_iphones(2);
    let first = Sandbox::start(mac.sandbox_command("ios --json").env("SDKRUN_IOS_UDID", &udids[1]));
    assert_eq!(first.udid, udids[1]);
    first.process.kill();
    assert_eq!(mac.json("sandbox status"), json!({ "sandboxes": [] }));
    let orphan = mac.host_apps(&udids[1])[0];
    assert!(is_alive(orphan));

    let second = Sandbox::start(mac.sandbox_command("ios --json").env("SDKRUN_IOS_UDID", "iPhone 1"));
    assert!(!is_alive(orphan));
    assert_eq!(second.run("return 1")["logs"][0], udids[0]);
}

#[test]
fn nor_does_one_that_is_killed_before_it_knows_its_host_apps_pid() {
    let (mac, udids) = Mac::with_iphones(2);
    mac.hold("launch");
    let first = Running::start(mac.sandbox_command("ios").env("SDKRUN_IOS_UDID", &udids[1]));
    mac.await_held("launch");
    first.kill();
    mac.mend("launch");
    until("the host app is launched all the same", || !mac.host_apps(&udids[1]).is_empty());

    mac.claim(&format!("--device {} --wait 1m", udids[1]));
    let _second = Sandbox::start(mac.sandbox_command("ios --json").env("SDKRUN_IOS_UDID", &udids[0]));
    assert!(!is_alive(mac.host_apps(&udids[1])[0]));
    assert_eq!(mac.logged("call xcrun simctl terminate"), [""; 0], "the device is somebody else's");
}

#[test]
fn a_port_that_was_asked_for_is_never_swapped() {
    let (mac, _) = Mac::with_iphones(1);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    for setting in [port.as_str(), "seven"] {
        let ran = Running::start(mac.sandbox_command("ios --json").env("SDKRUN_IOS_PORT", setting)).finish();
        assert_has(&ran.error("usage"), &[setting]);
    }
    assert_eq!(mac.logged("call xcrun"), [""; 0]);
}

#[test]
fn a_start_that_fails_says_why_and_leaves_no_claim() {
    for (step, expected) in [("install", "no room"), ("launch", "no room"), ("host-start", "host app exited")]
    {
        let (mac, _) = Mac::with_iphones(1);
        mac.reply(step, 1, "", "no room");
        assert_has(
            &Running::start(&mut mac.sandbox_command("ios --json")).finish().error("device"),
            &[expected],
        );
        assert_eq!(mac.sql(ENDINGS), ["released"], "{step}");
    }
}

#[test]
fn a_relaunch_that_fails_ends_the_sandbox() {
    let (mac, _) = Mac::with_iphones(1);
    let sandbox = mac.sandbox();
    mac.reply("launch", 149, "", "Unable to lookup in current state: Shutdown");
    assert_eq!(sandbox.run("// crash")["crashed"], true);
    assert_eq!(sandbox.process.finish().status, 7);
    assert_eq!(mac.sql(ENDINGS), ["released"]);
}

#[test]
fn the_claim_is_renewed_while_the_sandbox_lives() {
    let (mac, _) = Mac::with_iphones(1);
    mac.config(r#"{"default_ttl_seconds": 1}"#);
    let _sandbox = mac.sandbox();
    until("it is renewed twice", || mac.sql("SELECT seq FROM event_log WHERE kind = 'renewed'").len() >= 2);
}

#[test]
fn simdeck_is_reused_or_started_and_its_token_is_never_shown() {
    let (mac, udids) = Mac::with_iphones(1);
    mac.install("bin/simdeck");
    let url_with = |options: &str| {
        let sandbox = Sandbox::start(&mut mac.sandbox_command(&format!("ios --json {options}")));
        let outcome = sandbox.run("return 1");
        assert_eq!(sandbox.status()["simdeck_url"], outcome["simdeck_url"]);
        sandbox.process.signal(Signal::SIGTERM);
        assert!(!format!("{outcome} {:?}", sandbox.process.finish()).contains("hush"));
        outcome["simdeck_url"].as_str().map(|url| url.replace(&udids[0], "UDID"))
    };
    assert_eq!((url_with("--no-simdeck"), mac.logged("call simdeck").len()), (None, 0));

    let service = json!({ "httpUrl": "http://127.0.0.1:4311", "accessToken": "hush" });
    mac.reply(
        "simdeck-status",
        0,
        json!({ "running": true, "healthy": true, "service": service }).to_string(),
        "",
    );
    assert_eq!(url_with("").unwrap(), "http://127.0.0.1:4311/?device=UDID");
    let unhealthy = json!({ "running": false, "healthy": false, "processRunning": true, "service": service });
    mac.reply("simdeck-status", 0, unhealthy.to_string(), "");
    assert_eq!(url_with(""), None);
    mac.reply("simdeck-status", 1, "hush", "hush");
    assert_eq!((url_with(""), mac.logged("call simdeck service start").len()), (None, 0));

    mac.reply("simdeck-status", 0, r#"{"running":false,"service":null}"#, "");
    mac.reply("simdeck-start", 0, r#"{"ok":true,"url":"http://127.0.0.1:4310/","pairingCode":"hush"}"#, "");
    assert_eq!(url_with("").unwrap(), "http://127.0.0.1:4310/?device=UDID");
}
