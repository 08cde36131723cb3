//! What simbroker does by itself to keep the Mac well: memory, idle devices, health checks and ports.

use std::fs;
use std::net::TcpListener;

use serde_json::json;

use crate::support::world::{BOOTED, Simulator};
use crate::support::{Claim, Mac, Running, assert_has, until};

/// Runs a job for a workspace, and gives its device.
#[track_caller]
fn run_in(mac: &Mac, workspace: &str) -> String {
    let mut run = mac.command("run -- echo {udid}");
    Running::start(run.env("SIMBROKER_WORKSPACE", workspace)).finish().ok().trim().to_owned()
}

fn has_sleeping_gc(mac: &Mac) -> bool {
    mac.take_gc_lock().is_none()
}

#[test]
fn workspaces_that_take_turns_boot_once_each_while_there_is_memory() {
    let mac = Mac::unconfigured();
    mac.give_memory_for(5);
    let turn = || ["a", "b", "c", "d", "e"].map(|workspace| run_in(&mac, workspace));
    let devices = turn();
    assert_eq!((turn(), mac.logged("booted").len()), (devices.clone(), 5));
    run_in(&mac, "f");
    assert_eq!(mac.logged("stopped"), devices[..1]);
}

#[test]
fn xcodebuilds_running_clones_take_memory() {
    let (mac, udids) = Mac::with_iphones(2);
    mac.config(r#"{"memory": {"budget_gb": 9}}"#);
    mac.claim("--boot");
    for name in ["Clone 1", "Clone 2"] {
        let folder = mac.home.join("Library/Developer/XCTestDevices").join(name.replace(' ', "-"));
        fs::create_dir_all(&folder).unwrap();
        let clone = Simulator { name: name.into(), state: BOOTED, ..mac.simulator(&udids[0]).unwrap() };
        plist::to_file_xml(folder.join("device.plist"), &clone).unwrap();
    }
    assert_eq!(mac.json("list")["memory"]["used_gb"], 9.0);
    assert_has(&mac.refused("claim", "busy"), &["too little memory: 9 GB of 9 GB"]);
    fs::remove_dir_all(mac.home.join("Library/Developer/XCTestDevices")).unwrap();
    mac.claim("");
}

#[test]
fn the_default_budget_counts_a_persons_emulator_and_starts_no_adb() {
    let mac = Mac::unconfigured();
    mac.install_sdk("Library/Android/sdk");
    mac.add_avd("Pixel", 35);
    mac.config(r#"{"memory": {"ios": 0.01, "android": 100000}}"#);
    let _emulator =
        Running::start(mac.program("Library/Android/sdk/emulator/emulator").args(["-avd", "Pixel"]));
    until("it runs", || !mac.logged("booted Pixel").is_empty());
    mac.claim("--label first");
    assert_has(&mac.refused("claim", "busy"), &["too little memory"]);
    assert_eq!(mac.logged("call adb"), [""; 0]);
}

#[test]
fn idle_devices_stop_with_no_cron_and_then_nothing_is_left_running() {
    let mac = Mac::unconfigured();
    mac.allow_sleeping_gc();
    let devices = ["a", "b"].map(|workspace| run_in(&mac, workspace));
    until("a gc is sleeping", || has_sleeping_gc(&mac));
    assert!(devices.iter().all(|udid| mac.is_booted(udid)));
    mac.config(r#"{"idle_shutdown_seconds": 1}"#);
    until("both have stopped", || !devices.iter().any(|udid| mac.is_booted(udid)));
    until("the gc has exited", || !has_sleeping_gc(&mac));
}

#[test]
fn the_device_of_a_holder_that_dies_unnoticed_is_stopped_too() {
    let mac = Mac::unconfigured();
    mac.allow_sleeping_gc();
    mac.config(r#"{"idle_shutdown_seconds": 1}"#);
    let holder = mac.holder();
    let claim = mac.claim(&format!("--pid {}", holder.pid()));
    mac.sh(&format!("xcrun simctl boot {}", claim.udid)).ok();
    drop(holder);
    until("it has stopped", || !mac.is_booted(&claim.udid));
    until("the gc has exited", || !has_sleeping_gc(&mac));
}

#[test]
fn any_command_starts_the_gc_that_is_missing_and_it_gets_no_secrets() {
    let mac = Mac::unconfigured();
    let udid = run_in(&mac, "a");
    mac.allow_sleeping_gc();
    mac.config(r#"{"idle_shutdown_seconds": 1}"#);
    Running::start(mac.command("list").env("GITHUB_TOKEN", "secret")).finish().ok();
    until("it has stopped", || !mac.is_booted(&udid));
    assert_eq!(mac.logged("token xcrun simctl shutdown"), [""; 0]);
}

#[test]
fn the_sleeping_gc_deletes_the_device_of_a_removed_worktree() {
    let mac = Mac::unconfigured();
    mac.config(r#"{"keep_devices_seconds": 1}"#);
    fs::create_dir_all(mac.home.join("app/.git")).unwrap();
    fs::write(mac.home.join("app/.git/HEAD"), "ref: refs/heads/main\n").unwrap();
    let udid = mac.sh("cd app && simbroker run -- echo {udid}").ok();
    fs::remove_dir_all(mac.home.join("app")).unwrap();
    mac.allow_sleeping_gc();
    mac.release(&mac.claim(""));
    until("it has been deleted", || mac.simulator(udid.trim()).is_none());
    until("the gc has exited", || !has_sleeping_gc(&mac));
}

#[test]
fn the_sleeping_gc_exits_when_the_state_folder_is_gone() {
    let mac = Mac::unconfigured();
    run_in(&mac, "a");
    mac.allow_sleeping_gc();
    let gc = mac.spawn("gc --when-due");
    until("it is sleeping", || has_sleeping_gc(&mac));
    fs::rename(mac.state(), mac.home.join("moved")).unwrap();
    gc.finish();
    assert!(!mac.state().exists());
}

#[test]
fn a_run_on_a_running_simulator_makes_one_tool_call() {
    let mac = Mac::unconfigured();
    let udid = run_in(&mac, "a");
    run_in(&mac, "a");
    let before = mac.logged("call").len();
    run_in(&mac, "a");
    assert_eq!(mac.logged("call")[before..], [format!("xcrun simctl spawn {udid} launchctl list")]);
}

fn assert_is_restarted_when(ailment: &str, why: &str) {
    let (mac, udids) = Mac::with_iphones(1);
    mac.run("run -- true").ok();
    mac.set_quirk(&format!("{ailment}-{}", udids[0]));
    let ran = mac.run("run -- true");
    assert_has(&ran.stderr, &["restarting", why]);
    ran.ok();
    assert_eq!((mac.logged("booted").len(), mac.logged("stopped").len()), (2, 1));
}

#[test]
fn a_simulator_of_ours_with_no_springboard_is_restarted() {
    assert_is_restarted_when("dead", "no SpringBoard");
}

#[test]
#[ignore = "it waits for 30 s"]
fn a_simulator_of_ours_that_does_not_answer_is_restarted() {
    assert_is_restarted_when("hung", "did not answer within 30s");
}

#[test]
#[ignore = "it waits for 30 s"]
fn an_emulator_of_ours_that_does_not_answer_is_restarted() {
    let mac = Mac::with_avds(&["Pixel"]);
    mac.config(r#"{"android_keep_emulator_on_release": true}"#);
    mac.run("run --class android -- true").ok();
    mac.hold("package-service");
    let run = mac.spawn("run --class android -- true");
    until("it has been started again", || mac.logged("booted").len() == 2);
    mac.mend("package-service");
    run.finish().ok();
}

#[test]
fn a_simulator_that_a_restart_does_not_mend_has_failed_to_boot() {
    let (mac, _) = Mac::with_iphones(1);
    mac.run("run -- true").ok();
    mac.set_quirk("never-springboard");
    assert_has(&mac.refused("claim --boot", "device"), &["no SpringBoard"]);
    assert_eq!(mac.logged("booted").len(), 2);
}

#[test]
fn a_persons_dead_simulator_is_not_restarted() {
    let (mac, udids) = Mac::with_iphones(1);
    mac.sh(&format!("xcrun simctl boot {}", udids[0])).ok();
    mac.set_quirk("never-springboard");
    assert_has(&mac.refused(&format!("claim --boot --device {}", udids[0]), "device"), &["no SpringBoard"]);
    assert_eq!(mac.logged("stopping"), [""; 0]);
}

#[test]
fn a_run_on_a_claim_restarts_its_simulator_only_while_nothing_drives_it() {
    let (mac, udids) = Mac::with_iphones(1);
    let run = format!("run --claim {} -- true", mac.claim("--boot").id);
    let test = Running::start(mac.program("bin/job").args(["test", "600000", &udids[0]]));
    until("the test is running", || !mac.logged("use ").is_empty());
    mac.set_quirk(&format!("dead-{}", udids[0]));
    assert_eq!((mac.run(&run).status, mac.logged("stopping").len()), (125, 0));
    drop(test);
    mac.run(&run).ok();
    assert_eq!(mac.logged("stopping"), udids);
}

#[test]
fn a_simulator_that_its_owner_takes_and_boots_by_hand_is_never_stopped() {
    let mac = Mac::unconfigured();
    let udid = mac.add_simulator("Mine", "iOS-18-2");
    let taken = Claim::from(&mac.json("take Mine"));
    mac.sh(&format!("xcrun simctl boot {udid}")).ok();
    mac.release(&taken);
    mac.config(r#"{"idle_shutdown_seconds": 0.001}"#);
    mac.run("gc").ok();
    assert_eq!((mac.is_booted(&udid), &mac.device(&udid)["started_outside"]), (true, &json!(true)));
}

#[test]
fn a_script_on_a_small_mac_can_have_two_plain_claims() {
    let mac = Mac::unconfigured();
    mac.give_memory_for(1);
    mac.claim("--workspace app --label first");
    mac.refused("claim --workspace other", "busy");
    mac.claim("--workspace app --label second");
}

#[test]
fn any_other_failure_of_the_check_passes() {
    let (mac, _) = Mac::with_iphones(1);
    mac.run("run -- true").ok();
    mac.reply("launchctl", 1, "", "Bad or unknown session");
    mac.run("run -- true").ok();
    assert_eq!(mac.logged("booted").len(), 1);
}

#[test]
fn an_emulator_keeps_running_for_the_waiter_that_gets_it() {
    let mac = Mac::with_avds(&["Pixel"]);
    let first = mac.claim("--class android --boot");
    let waiter = mac.enqueue("--json claim --class android --boot --wait 1m");
    mac.release(&first);
    let second = Claim::from(&waiter.finish().json());
    assert_eq!((mac.logged("booted").len(), mac.logged("stopping").len()), (1, 0));
    mac.release(&second);
    assert_eq!(mac.logged("stopped"), ["Pixel"]);
}

#[test]
fn an_emulator_and_adb_get_none_of_a_jobs_secrets() {
    let mac = Mac::with_avds(&["Pixel"]);
    Running::start(mac.command("run --class android -- job me 0").env("GITHUB_TOKEN", "secret"))
        .finish()
        .ok();
    assert_eq!(mac.logged("token"), ["emulator -help", "job me 0"]);
}

#[test]
fn gc_cuts_down_the_log_of_an_emulator_that_goes_on_writing_to_it() {
    let mac = Mac::with_avds(&["Pixel"]);
    mac.set_quirk("logs-much");
    let claim = mac.claim("--class android --boot");
    let log = mac.state().join("logs/Pixel.log");
    assert!(log.metadata().unwrap().len() > 5 << 20);
    mac.run("gc").ok();
    mac.release(&claim);
    let text = fs::read_to_string(log).unwrap();
    assert!(text.len() < 1 << 20 && text.ends_with("Saving snapshot\n"), "{} bytes", text.len());
}

#[test]
fn an_emulators_death_is_told_by_its_own_line_and_not_its_crash_handlers() {
    let handler = "[71:72:20261231,101010.5:ERROR process_memory_range.cc:75] read out of range\n\
                   [71:72:20261231,101010.6:ERROR:file_io_posix.cc:145] open cpufreq: No such file\n";
    for why in [
        "Fatal: This application failed to start because no Qt platform plugin could be initialized.",
        "INFO    | Fatal: This application failed to start because no Qt platform plugin could be initialized.",
        "qemu-system-aarch64: cannot set up guest memory",
    ] {
        let mac = Mac::with_avds(&["Pixel"]);
        mac.reply("emulator", 134, format!("{why}\n{}", handler.repeat(3)), "");
        let said = mac.refused("claim --class android --boot", "device");
        assert!(said.contains(&why[why.len() - 25..]) && !said.contains(".cc:"), "{said}");
    }
}

#[test]
fn a_previews_code_name_gives_its_api_level() {
    let mac = Mac::with_avds(&["Pixel", "Preview"]);
    let config = mac.avd_home().join("Preview.avd/config.ini");
    fs::write(config, "image.sysdir.1=system-images/android-Baklava/google_apis/arm64-v8a/\n").unwrap();
    assert_eq!(mac.claim("--class android --os 36").udid, "Preview");
}

#[test]
fn a_port_with_a_listener_is_granted_last_and_with_a_warning() {
    let listeners =
        ["127.0.0.1:0", "0.0.0.0:0", "127.0.0.1:0"].map(|address| TcpListener::bind(address).unwrap());
    let ports = listeners.each_ref().map(|listener| listener.local_addr().unwrap().port().to_string());
    let [_loopback, _any, free] = listeners;
    drop(free);
    let mac = Mac::bare();
    mac.config(json!({ "devices": { "port": ports } }).to_string());
    // A program that another test was starting may have had a copy of the socket for a moment.
    until("the port is free", || TcpListener::bind(format!("127.0.0.1:{}", ports[2])).is_ok());
    assert_eq!(mac.claim("--class port").udid, ports[2]);
    let last_resort = mac.run("claim --class port");
    assert_has(&last_resort.stderr, &[&format!("listening on port {}", ports[0])]);
    last_resort.ok();
}

#[test]
fn a_job_with_no_developer_dir_gets_the_selected_xcode_and_gc_the_last_named() {
    let (mac, _) = Mac::with_iphones(2);
    let beta = mac.home.join("Xcode-beta.app");
    fs::create_dir(&beta).unwrap();
    Running::start(mac.command("run --device 'iPhone 1' -- true").env("DEVELOPER_DIR", &beta)).finish().ok();
    mac.run("run --device 'iPhone 2' -- true").ok();
    assert_eq!(mac.logged("xcode boot "), [beta.to_str().unwrap(), "selected"]);
    mac.config(r#"{"idle_shutdown_seconds": 1}"#);
    until("gc has stopped them", || mac.run("gc").ok().contains("Stopped"));
    assert_eq!(mac.logged("xcode shutdown ")[0], beta.to_str().unwrap());
}

#[test]
fn a_take_is_granted_during_a_pause() {
    let (mac, udids) = Mac::with_iphones(2);
    mac.run("pause --reason upgrade").ok();
    let waiter = mac.enqueue("claim --wait 1m");
    let taken = Claim::from(&mac.json(&format!("take {}", udids[1])));
    assert_eq!(mac.sql("SELECT udid FROM active_claims"), [taken.udid]);
    mac.run("resume").ok();
    waiter.finish().ok();
}
