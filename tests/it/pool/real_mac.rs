//! What a real Mac has that a test's has not: sandboxes, `xcode-select`, cron, and other users' processes.

use super::steps::{EAGER, calls, install_script, simctl, warm_up};
use crate::support::{Mac, assert_has, column, is_alive, signal, until};

const NO_TOOLS: &str = "echo 'xcode-select: error: Unable to get active developer directory.' >&2; exit 2";
const ONLY_COMMAND_LINE_TOOLS: &str = "echo /Library/Developer/CommandLineTools";

#[test]
fn a_mac_for_android_alone_works_in_peace() {
    for xcode_select in [NO_TOOLS, ONLY_COMMAND_LINE_TOOLS] {
        let mac = Mac::with_avds(&["Pixel"]);
        mac.install("bin/xcrun");
        install_script(&mac, "xcode-select", xcode_select);
        for command in
            ["list", "devices", "doctor", "gc", "disable Pixel", "enable Pixel", "claim --device Pixel"]
        {
            let ran = mac.run(command);
            assert_eq!((ran.status, ran.stderr.as_str()), (0, ""), "{command}: {ran:#?}");
        }
        assert_has(&mac.refused("claim", "no_match"), &["no iOS simulators", "--class"]);
        assert_eq!(calls(&mac, "xcrun"), 0, "xcrun would open a dialog");
    }
}

#[test]
fn xcrun_is_never_run_for_a_closed_class() {
    let (mac, udids) = Mac::with_iphones(2);
    mac.install_sdk("Android/Sdk");
    mac.add_avd("Pixel", 35);
    simctl(&mac, "boot", &udids[0]);
    let closed = r#""capacity": {"ios": 0}, "memory": {"budget_gb": 12}"#;
    mac.config(format!(r#"{{{closed}, "provision": [{{"name": "App", "type": "iPhone 16"}}]}}"#));
    let before = calls(&mac, "xcrun");
    for command in ["list", "devices", "doctor", "gc", "gc --dry-run", "disable Pixel", "enable Pixel"] {
        let ran = mac.run(command);
        assert_eq!((ran.status, ran.stderr.as_str()), (0, ""), "{command}: {ran:#?}");
    }
    mac.claim("--device Pixel");
    mac.refused("disable Nokia", "no_match");
    for command in ["claim", "claim --device 'iPhone 2'", "provision", "provision --prune --yes"] {
        assert_has(&mac.refused(command, "no_match"), &["closed"]);
    }
    // The files still show what is there, and what takes memory.
    assert_eq!(mac.json("list")["memory"]["used_gb"], 8.0);
    assert_eq!(column(&mac.json("devices --class ios")["devices"], "state"), ["booted", "shutdown"]);
    assert_eq!(calls(&mac, "xcrun"), before);

    mac.config("{}");
    mac.claim("");
    assert_eq!(calls(&mac, "simctl list"), 1);
}

#[test]
fn closing_the_class_leaves_no_simulator_of_ours_running_for_good() {
    let (mac, udids) = Mac::with_iphones(1);
    warm_up(&mac, &udids[0]);
    mac.config(r#"{"capacity": 0, "idle_shutdown_seconds": 0.001}"#);
    assert_eq!(mac.run("gc").ok(), "Stopped iPhone 1\n");
    let before = calls(&mac, "xcrun");
    mac.run("gc").ok();
    assert_eq!(calls(&mac, "xcrun"), before);
}

#[test]
fn provision_uses_developer_dir_too() {
    let mac = Mac::new();
    mac.set_quirk("needs-developer-dir");
    install_script(&mac, "xcode-select", ONLY_COMMAND_LINE_TOOLS);
    mac.config(r#"{"provision": [{"name": "App", "type": "iPhone 16"}]}"#);
    mac.sh("mkdir xcode; DEVELOPER_DIR=$HOME/xcode simbroker provision").ok();
    mac.config(r#"{"provision": [{"name": "New", "type": "iPhone 16"}]}"#);
    assert_has(
        &mac.sh("DEVELOPER_DIR=$HOME/xcode simbroker provision --prune --yes").ok(),
        &["Created New-1", "Deleted App-1"],
    );
}

#[test]
fn xcruns_own_word_that_there_are_no_tools_is_taken_too() {
    let mac = Mac::with_avds(&["Pixel"]);
    mac.install("bin/xcrun");
    mac.reply("list", 1, "", "xcode-select: note: No developer tools were found, requesting install.");
    assert_eq!(column(&mac.json("list")["devices"], "id"), ["Pixel"]);
    mac.run("doctor").ok();
}

#[test]
fn a_mac_with_simulators_is_told_to_select_xcode() {
    let (mac, _) = Mac::with_iphones(1);
    install_script(&mac, "xcode-select", ONLY_COMMAND_LINE_TOOLS);
    assert_has(&mac.refused("claim", "device"), &["only the Command Line Tools", "xcode-select -s"]);
    assert_eq!(mac.run("doctor").status, 1);
    install_script(&mac, "xcode-select", "echo /Applications/Xcode.app/Contents/Developer");
    mac.claim("");
}

#[test]
fn a_licence_that_has_not_been_accepted_is_no_devices_fault() {
    for complaint in [
        "You have not agreed to the Xcode license agreements.",
        "Agreeing to the Xcode/iOS license requires admin privileges, please re-run as root via sudo.",
    ] {
        let (mac, _) = Mac::with_iphones(3);
        mac.json("devices");
        mac.reply("boot", 69, "", complaint);
        assert_has(&mac.refused("claim --boot", "device"), &[complaint, "sudo xcodebuild -license"]);
        assert_eq!(calls(&mac, "simctl boot "), 1);
        assert_eq!(column(&mac.json("devices")["devices"], "trouble"), ["null"; 3]);
    }
}

#[test]
fn in_a_sandbox_a_listing_gives_way_to_the_cache() {
    let (mac, udids) = Mac::with_iphones(1);
    assert_has(&mac.sh("ADB_FAKE_SANDBOX=1 simbroker list --json").error("device"), &["sandbox"]);
    mac.json("devices");
    mac.add_simulator("New", "iOS-18-2");
    let ran = mac.sh("ADB_FAKE_SANDBOX=1 simbroker claim --json");
    assert_eq!(ran.json()["udid"], udids[0]);
    assert_has(&ran.stderr, &["connection became invalid", "using the cached list"]);
}

#[test]
fn developer_dir_is_remembered_for_cron() {
    let (mac, _) = Mac::with_iphones(1);
    mac.set_quirk("needs-developer-dir");
    install_script(&mac, "xcode-select", ONLY_COMMAND_LINE_TOOLS);
    mac.sh("mkdir old new; DEVELOPER_DIR=$HOME/old simbroker run -- true").ok();
    mac.sh("DEVELOPER_DIR=$HOME/new simbroker devices").ok();
    mac.config(EAGER);
    assert_eq!(mac.run("gc").ok(), "Stopped iPhone 1\n");
    assert_eq!(mac.logged("developer-dir").last().unwrap(), mac.home.join("new").to_str().unwrap());
    assert_has(&mac.sh("DEVELOPER_DIR=$HOME/new simbroker doctor").ok(), &["with DEVELOPER_DIR"]);
}

#[test]
fn a_recorded_pid_with_no_start_time_is_never_signalled() {
    let mac = Mac::with_avds(&["Pixel"]);
    let claim = mac.claim("--class android --boot");
    let emulator = mac.consoles().remove(0).pid;
    signal(emulator, nix::sys::signal::Signal::SIGKILL);
    until("it has gone", || !is_alive(emulator));
    let stranger = mac.holder();
    let process = format!("'$.process.pid', {}, '$.process.start', null", stranger.pid());
    mac.sql(&format!("UPDATE devices SET boot = json_set(boot, {process})"));
    mac.release(&claim);
    assert_eq!((is_alive(stranger.pid()), mac.device("Pixel")["state"].as_str()), (true, Some("shutdown")));
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs root, to hide a process in a mount namespace"]
fn a_stale_lock_file_never_makes_a_hidden_process_an_emulator() {
    let mac = Mac::with_avds(&["Pixel"]);
    let claim = mac.claim("--class android");
    let stranger = mac.holder();
    let lock = mac.avd_home().join("Pixel.avd/hardware-qemu.ini.lock");
    std::fs::write(lock, format!("{}\0", stranger.pid())).unwrap();
    let hide = format!("mount -t tmpfs none /proc/{}", stranger.pid());
    let script = format!(
        "unshare -m sh -c '{hide} && simbroker release {} >&2 && simbroker devices --json'",
        claim.id
    );
    assert_eq!(column(&mac.sh(&script).json()["devices"], "state"), ["shutdown"]);
    assert!(is_alive(stranger.pid()) && super::steps::running_avds(&mac).is_empty());
}
