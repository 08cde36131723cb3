//! Against what others made: real tool output, the official MCP client, and a real simctl.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::support::{Client, Mac, Running, SIMBROKER, assert_has, column};
use crate::workspaces::scene::worktree;

/// Real output of simctl and the Android tools. It belongs to other projects, so it is not kept here.
fn capture(name: &str) -> Vec<u8> {
    fs::read(
        PathBuf::from(std::env::var_os("SIMBROKER_TEST_CAPTURES").expect("a folder of captures")).join(name),
    )
    .unwrap()
}

#[test]
#[ignore = "needs SIMBROKER_TEST_CAPTURES and sqlite3"]
fn captures_of_simctl_serve_the_whole_job() {
    for (name, available, ios) in [
        ("simctl-list-xcode14.json", 41, 35),
        ("simctl-devices-xcode27.1-excerpt.json", 10, 5),
        ("simctl-devices-xcode8-noise-before-json.txt", 108, 94),
    ] {
        let mac = Mac::new();
        mac.reply("list", 0, capture(name), "");
        let devices = &mac.json("devices")["devices"];
        let count = |field, value| column(devices, field).iter().filter(|it| *it == value).count();
        assert_eq!(
            [count("class", "ios"), count("os", "iOS"), count("in_pool", "true")],
            [available, ios, available],
            "{name}"
        );

        let claims = [(); 3].map(|()| mac.claim(""));
        mac.refused("claim", "busy");
        mac.release(&claims[0]);
        let mut client = Client::connect(mac.command("mcp"));
        let id = client.call("claim_simulator", json!({}))["claim_id"].clone();
        assert_eq!(client.call("release_simulator", json!({ "claim_id": id }))["released"], true);
        let query = "SELECT count(*), count(ended_at) FROM claim_history";
        assert_eq!(
            mac.sh(&format!("/usr/bin/sqlite3 -readonly .simbroker/simbroker.db '{query}'")).ok(),
            "4|2\n"
        );
    }
}

#[test]
#[ignore = "needs SIMBROKER_TEST_CAPTURES"]
fn captures_of_runtimes_plists_and_android_files_are_read() {
    let mac = Mac::with_avds(&[]);
    let place = |path: PathBuf, name: &str| {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, capture(name)).unwrap();
    };
    place(mac.avd_home().join("Pixel_2_API_28.ini"), "avd-Pixel_2_API_28.ini");
    place(mac.avd_home().join("Pixel_2_API_28.avd/config.ini"), "avd-Pixel_2_API_28-config.ini");
    mac.add_avd("stim-app", 35);
    let emulator = mac.holder();
    place(mac.discovery_folder().join(format!("pid_{}.ini", emulator.pid())), "pid_12345.ini");
    mac.reply("devices", 0, capture("adb-devices-l.txt"), "");
    let devices = &mac.json("devices")["devices"];
    assert_eq!(
        [column(devices, "version"), column(devices, "state")],
        [["35", "28"], ["booting", "shutdown"]]
    );

    let mac = Mac::new();
    place(mac.home.join("Library/Developer/XCTestDevices/A/device.plist"), "device-xcode27.plist");
    assert_eq!(mac.json("list")["test_clones"], json!(["averi-lab iPhone 17"]));
    let mut catalog: serde_json::Value =
        serde_json::from_slice(&capture("simctl-runtimes-xcode15.json")).unwrap();
    catalog["devices"] = json!({});
    mac.reply("list", 0, catalog.to_string(), "");
    mac.config(r#"{"provision": [{"name": "App", "type": "iPhone 15", "os": "17"}]}"#);
    assert_has(&mac.run("provision --dry-run").ok(), &["Would create App-1 (iOS 17."]);
}

#[test]
#[ignore = "needs SIMBROKER_TEST_PYTHON, a Python with the mcp package"]
fn the_official_client_accepts_every_result() {
    let (mac, _) = Mac::with_iphones(2);
    let mut python = mac.program(std::env::var_os("SIMBROKER_TEST_PYTHON").expect("a Python"));
    python.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/official_client.py")).arg(SIMBROKER);
    Running::start(&mut python).finish().ok();
    assert_eq!(
        mac.sql("SELECT end_reason FROM claim_history ORDER BY created_at"),
        ["released", "server_exit", "server_exit"]
    );
}

#[test]
#[ignore = "needs a Mac with Xcode, and makes a simulator"]
fn a_real_simulator_is_made_booted_stopped_and_deleted() {
    let mac = Mac::bare();
    mac.config(r#"{"idle_shutdown_seconds": 0.001, "keep_devices_seconds": 0}"#);
    let folder = worktree(&mac, "real-test");
    let simbroker = |arguments: &str| {
        let mut command = mac.command(arguments);
        let output = command.envs(std::env::vars_os()).env("SIMBROKER_HOME", mac.state()).output().unwrap();
        assert!(output.status.success(), "{output:#?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let listed = simbroker(&format!("run --workspace '{folder}' -- xcrun simctl list devices {{udid}}"));
    assert_has(&listed, &["simbroker real-test ", "(Booted)"]);
    assert!(!simbroker("doctor").contains("disagree"));
    assert_has(&simbroker("gc"), &["Stopped simbroker real-test "]);
    fs::remove_dir_all(folder).unwrap();
    assert_has(&simbroker("gc"), &["Deleted simbroker real-test "]);
}
