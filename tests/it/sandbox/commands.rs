//! `sandbox run` and `sandbox verify`.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use super::outcome::{error_of, printed};
use crate::support::{Mac, Running, assert_has, is_alive, until};

#[test]
fn run_starts_a_sandbox_of_its_own_and_leaves_nothing() {
    let (mac, udids) = Mac::with_iphones(1);
    fs::write(mac.home.join("snippet.js"), "return 7").unwrap();
    let outcome = printed(&mac.snippet("run snippet.js --reset", ""));
    assert_eq!((&outcome["result"], &outcome["logs"]), (&json!(7), &json!([udids[0], "reset=true"])));

    mac.hold("for-ever");
    assert_has(error_of(&printed(&mac.snippet("run - --timeout 200ms", "// step for-ever"))), &["200ms"]);
    assert_eq!(mac.sql("SELECT end_reason FROM claim_history"), ["released"; 2]);
    assert!(!mac.host_apps(&udids[0]).into_iter().any(is_alive));
}

#[test]
fn run_checks_what_it_can_before_it_claims() {
    let (mac, udids) = Mac::with_iphones(1);
    let blocked = printed(&mac.snippet("run -", "UINothing"));
    assert_has(error_of(&blocked), &["UINothing"]);
    assert_eq!((&blocked["simulator"], mac.logged("call xcrun").len()), (&json!(null), 0));

    let too_new = printed(&mac.snippet("run -", "UIGlass.glass()"));
    assert_has(error_of(&too_new), &["the target is 18.2"]);
    assert_eq!(too_new["simulator"]["udid"], udids[0]);
}

#[test]
fn a_sandbox_queues_for_a_simulator_when_told_to() {
    let (mac, _) = Mac::with_iphones(1);
    let other = mac.claim("");
    assert_has(&mac.snippet("run - --json", "return 1").error("busy"), &["--wait"]);
    let run = Running::start(&mut mac.snippet_command("run - --wait 5m", "return 1"));
    until("the run queues", || mac.json("list")["waiters"][0].is_object());
    let ios = Running::start(&mut mac.sandbox_command("ios --wait 5m"));
    until("the sandbox queues", || mac.json("list")["waiters"][1].is_object());
    mac.release(&other);
    assert_eq!(printed(&run.finish())["result"], 1);
    until("the sandbox is ready", || ios.stdout().contains("Ready"));
}

#[test]
fn an_interrupted_run_leaves_nothing() {
    let (mac, udids) = Mac::with_iphones(1);
    mac.hold("for-ever");
    let run = Running::start(&mut mac.snippet_command("run - --timeout 5m", "// step for-ever"));
    mac.await_held("for-ever");
    run.signal(Signal::SIGTERM);
    assert_eq!(run.finish().status, 143);
    assert_eq!(mac.sql("SELECT end_reason FROM claim_history"), ["released"]);
    assert!(!is_alive(mac.host_apps(&udids[0])[0]));
}

#[test]
fn run_uses_the_running_sandbox_and_never_guesses_between_two() {
    let (mac, _) = Mac::with_iphones(3);
    let first = mac.sandbox();
    assert_eq!(printed(&mac.snippet("run -", "return 1"))["logs"][0], first.udid);
    assert_has(error_of(&printed(&mac.snippet("run -", "UINothing"))), &["UINothing"]);
    assert_eq!(printed(&mac.snippet("run - --force", "UINothing"))["verify"]["ok"], false);
    assert_eq!(printed(&mac.snippet("run - --no-verify", "UINothing"))["result"], "UINothing");
    assert_has(&mac.snippet("run - --json", "(".repeat(201)).error("usage"), &["200 open brackets"]);

    let second = mac.sandbox();
    assert_has(
        &mac.snippet("run - --json", "return 1").error("usage"),
        &[&second.port.to_string(), "--port"],
    );
    assert_eq!(printed(&mac.snippet(&format!("run - --port {}", second.port), "1"))["logs"][0], second.udid);
    assert_eq!(mac.sql("SELECT count(*) FROM claim_history"), ["2"]);
}

#[test]
fn a_port_and_a_simulator_that_disagree_are_an_error() {
    let (mac, udids) = Mac::with_iphones(2);
    let sandbox = mac.sandbox();
    let run_on = |udid: &str| {
        let mut command = mac.snippet_command("run - --json", "// ran");
        Running::start(command.env("SDKRUN_IOS_PORT", sandbox.port.to_string()).env("SDKRUN_IOS_UDID", udid))
            .finish()
    };
    let other = udids.iter().find(|udid| **udid != sandbox.udid).unwrap();
    assert_has(&run_on(other).error("usage"), &["SDKRUN_IOS_UDID", &sandbox.port.to_string()]);
    assert_eq!(mac.logged("job ").len(), 0);
    assert_eq!(printed(&run_on(&sandbox.udid))["ok"], true);
}

#[test]
fn verify_takes_the_running_sandboxs_version() {
    let (mac, _) = Mac::with_iphones(1);
    let is_ok =
        |options: &str| printed(&mac.snippet(&format!("verify - --json {options}"), "UIGlass"))["ok"] == true;
    assert!(is_ok(""));
    let _sandbox = mac.sandbox();
    assert_eq!([is_ok(""), is_ok("--os-version 26")], [false, true]);
}

#[test]
fn verify_gives_place_and_suggestion_and_needs_no_device() {
    let mac = Mac::bare();
    let code = "const label = UILabel.new();\nlabel.oldStyle; label.txet";
    let report = printed(&mac.snippet("verify - --json", code));
    let miss = json!({
        "severity": "error", "symbol": "UILabel.txet", "line": 2, "column": 23,
        "message": "UILabel has no member txet. Did you mean text?", "suggestion": "text",
    });
    assert_eq!((&report["findings"][0]["severity"], &report["findings"][1]), (&json!("warning"), &miss));
    assert_has(
        &mac.snippet("verify -", code).stdout,
        &["2:7: warning: ", "2:23: error: UILabel has no member"],
    );

    for (version, ok) in [("18.2", false), ("iOS18.2", false), ("26", true)] {
        assert_eq!(
            printed(&mac.snippet(&format!("verify - --json --os-version {version}"), "UIGlass.glass()"))["ok"],
            ok
        );
    }
    assert_has(
        &mac.snippet("verify - --platform macos", "export default NSHost.name").ok(),
        &["ok:", "no versions"],
    );
    assert!(!mac.state().join("simbroker.db").exists());
}

#[test]
fn with_no_npm_the_report_says_that_the_snippet_was_not_checked() {
    let mac = Mac::bare();
    let mut command = mac.snippet_command("verify - --json", "UINothing");
    let report = printed(
        &Running::start(command.env_remove("SIMBROKER_IOS_TYPES").env("PATH", mac.home.join("bin"))).finish(),
    );
    assert_eq!([&report["ok"], &report["checked"]], [true, false]);
    assert_has(report["notes"][0].as_str().unwrap(), &["not checked", "npm pack"]);
}

#[test]
fn a_snippet_that_cannot_be_read_is_a_usage_error() {
    let (mac, _) = Mac::with_iphones(1);
    for verb in ["run", "verify"] {
        for (file, code, expected) in
            [("absent.js", &b""[..], "absent.js"), ("-", b"'\xff'", "UTF-8"), ("/dev/zero", b"", "1 MiB")]
        {
            assert_has(&mac.snippet(&format!("{verb} {file} --json"), code).error("usage"), &[expected]);
        }
    }
    assert_eq!(mac.logged("call xcrun").len(), 0);
}
