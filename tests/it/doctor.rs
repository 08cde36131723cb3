//! What `doctor` finds.

use crate::support::{Mac, assert_has, column};

fn problems(mac: &Mac, environment: &str) -> String {
    let ran = mac.sh(&format!("{environment} simbroker doctor"));
    assert_eq!(ran.status, 1, "{ran:#?}");
    ran.stdout
}

#[test]
fn the_go_simbroker_draws_a_warning() {
    let (mac, _) = Mac::with_iphones(1);
    mac.json("list");
    std::fs::write(mac.state().join("state.json"), "{}").unwrap();
    assert_has(&mac.run("doctor").ok(), &["warning", "Go simbroker"]);
}

#[test]
fn a_healthy_machine_is_described() {
    let (mac, _) = Mac::with_iphones(4);
    mac.install_sdk("Android/Sdk");
    mac.config(r#"{"models": ["iPhone 1", "iPhone 2"]}"#);
    let report = mac.run("doctor").ok();
    assert_has(
        &report,
        &[
            "is sound",
            "config.json",
            "bin/xcrun",
            "Android/Sdk",
            "capacity 3, 4 devices found, 2 in the pool",
        ],
    );
    assert!(column(&mac.json("doctor")["findings"], "verdict").iter().all(|verdict| verdict == "ok"));
}

#[test]
fn each_problem_comes_with_its_fix() {
    assert_has(&problems(&Mac::bare(), ""), &["no class has any device in its pool", "fix: install Xcode"]);

    let (mac, _) = Mac::with_iphones(1);
    mac.add_simulator("iPhone 1", "iOS-26-0");
    mac.config(r#"{"models": ["iPhone 1", "Nokia"]}"#);
    assert_has(
        &problems(&mac, ""),
        &["matches devices of iOS 18.2, iOS 26.0", "\"Nokia\" in models matches no device"],
    );
    mac.config("{oops");
    assert_has(&problems(&mac, ""), &["config.json:1:", "is sound"]);
    mac.config("");
    mac.reply(
        "list",
        72,
        "",
        "xcrun: error: unable to find utility \"simctl\", not a developer tool or in PATH",
    );
    assert_has(&problems(&mac, ""), &["unable to find utility", "xcode-select -s"]);
}

#[test]
fn doctor_asks_the_tool_and_reports_files_that_disagree() {
    let (mac, udids) = Mac::with_iphones(1);
    mac.json("list");
    let told = serde_json::json!({ "devices": { "iOS 18.2": [{ "udid": udids[0], "name": "iPhone 1", "state": "Booted" }] } });
    mac.reply("list", 0, told.to_string(), "");
    assert_eq!(mac.device(&udids[0])["state"], "shutdown");
    assert_has(&mac.run("doctor").ok(), &["disagree about iPhone 1", "started outside a claim"]);
    assert_eq!(mac.device(&udids[0])["state"], "booted");
}

#[test]
fn a_class_that_could_grant_nothing_is_a_problem_unless_it_is_closed_or_paused() {
    let (mac, _) = Mac::with_iphones(1);
    mac.install_sdk("Android/Sdk");
    mac.add_avd("Pixel", 35);
    let held = mac.claim("");
    mac.run("doctor").ok();
    mac.release(&held);
    for (config, why) in [
        (r#"{"os": "26"}"#, "\"os\" in config.json rules it out"),
        (r#"{"memory": {"budget_gb": 4}}"#, "one costs 5 GB of memory, and the whole budget is 4 GB"),
    ] {
        mac.config(config);
        assert_has(&problems(&mac, ""), &["no device could be granted", why]);
    }

    let (mac, _) = Mac::with_iphones(1);
    mac.json("disable 'iPhone 1'");
    assert_has(&problems(&mac, ""), &["no device could be granted", "it is disabled"]);
    mac.json("pause --class ios --reason upgrade");
    assert_has(&mac.run("doctor").ok(), &["ios is paused (upgrade)", "simbroker resume --class ios"]);
    mac.json("resume --class ios");
    mac.config(r#"{"capacity": 0}"#);
    mac.run("doctor").ok();
}

#[test]
fn a_glob_in_models_may_match_many_runtimes_but_must_match_something() {
    let (mac, _) = Mac::with_iphones(1);
    mac.add_simulator("iPhone 2", "iOS-26-0");
    mac.config(r#"{"models": ["iphone*", "iPhone ?"]}"#);
    mac.run("doctor").ok();
    mac.config(r#"{"models": ["iPhone*", "iPad*"]}"#);
    assert_has(&problems(&mac, ""), &["\"iPad*\" in models matches no device"]);
}
