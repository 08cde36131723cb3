//! A device that fails is its own trouble: the request moves on, and the device is set aside.

use super::steps::{EAGER, calls, simctl, warm_up};
use crate::support::world::{CREATING, Simulator};
use crate::support::{Claim, Mac, Running, assert_has, column, is_alive, signal, until};

const LAUNCHD: &str = "Unable to boot the Simulator.\nlaunchd failed to respond.";

/// A Mac on which a plain request prefers `iPhone 1`, then `iPhone 2`, and so on.
fn ranked_iphones(count: usize) -> (Mac, Vec<String>) {
    let (mac, udids) = Mac::with_iphones(count);
    let models: Vec<_> = (1..=count).map(|number| format!("iPhone {number}")).collect();
    mac.config(serde_json::json!({ "models": models, "capacity": count }).to_string());
    (mac, udids)
}

fn break_boot(mac: &Mac, udid: &str) {
    mac.reply(&format!("boot-{udid}"), 60, "", LAUNCHD);
}

fn boots(mac: &Mac, udid: &str) -> usize {
    calls(mac, &format!("simctl boot {udid}"))
}

#[test]
fn a_failed_boot_moves_on_and_its_device_is_set_aside() {
    let (mac, udids) = ranked_iphones(2);
    break_boot(&mac, &udids[0]);
    let ran = mac.run("claim --boot --json");
    assert_eq!(ran.json()["udid"], udids[1]);
    assert_has(&ran.stderr, &["iPhone 1", "launchd failed to respond"]);
    assert_eq!(mac.sql("SELECT end_reason FROM claim_history ORDER BY 1"), ["", "boot_failed"]);
    assert_has(&mac.refused("claim --boot", "busy"), &["iPhone 1"]);
    assert_has(&mac.run("doctor").stdout, &["set aside", "iPhone 1", "simbroker enable"]);

    mac.mend(&format!("boot-{}", udids[0]));
    mac.json("enable 'iPhone 1'");
    assert_eq!(mac.claim("--boot").udid, udids[0]);
}

#[test]
fn queued_jobs_wait_for_the_good_device_and_not_for_the_broken_one() {
    let (mac, udids) = ranked_iphones(2);
    break_boot(&mac, &udids[0]);
    let held = mac.claim(&format!("--device {}", udids[1]));
    let jobs: Vec<_> = (0..8).map(|number| mac.enqueue(&format!("run -- job {number} 0 {{udid}}"))).collect();
    mac.release(&held);
    jobs.into_iter().map(Running::finish).for_each(|ran| drop(ran.ok()));
    assert_eq!((boots(&mac, &udids[0]), mac.logged("done")), (1, (0..8).map(|it| it.to_string()).collect()));
}

#[test]
fn a_request_that_moves_on_keeps_its_time_of_arrival() {
    let (mac, udids) = ranked_iphones(2);
    let held = mac.claim(&format!("--device {}", udids[1]));
    let step = format!("boot-{}", udids[0]);
    mac.hold(&step);
    break_boot(&mac, &udids[0]);
    let first = mac.spawn("claim --boot --wait 5m --label first --json");
    mac.await_held(&step);
    let _second = mac.enqueue("claim --wait 5m --label second");
    std::fs::remove_file(mac.file(&format!("hold-{step}"))).unwrap();
    until("both wait", || column(&mac.json("list")["waiters"], "label") == ["first", "second"]);
    mac.release(&held);
    assert_eq!(first.finish().json()["udid"], udids[1]);
}

#[test]
fn three_devices_are_tried_and_no_more() {
    let (mac, udids) = ranked_iphones(4);
    udids[..3].iter().for_each(|udid| break_boot(&mac, udid));
    assert_has(&mac.refused("claim --boot", "device"), &["launchd failed to respond"]);
    assert_eq!(udids.iter().map(|udid| boots(&mac, udid)).collect::<Vec<_>>(), [1, 1, 1, 0]);
    assert_eq!(mac.claim("--boot").udid, udids[3]);
}

#[test]
fn a_request_that_only_such_a_device_can_meet_tries_it_and_a_good_boot_clears_it() {
    let (mac, udids) = ranked_iphones(2);
    break_boot(&mac, &udids[0]);
    for tries in 1..=2 {
        mac.refused("claim --boot --device 'iPhone 1' --wait 5m", "device");
        assert_eq!(boots(&mac, &udids[0]), tries);
    }
    mac.mend(&format!("boot-{}", udids[0]));
    warm_up(&mac, &udids[0]);
    assert!(!mac.run("doctor").ok().contains("set aside"));
    assert_eq!(mac.claim("").udid, udids[0]);
}

#[test]
fn the_time_aside_doubles_up_to_an_hour() {
    let (mac, udids) = ranked_iphones(2);
    break_boot(&mac, &udids[0]);
    for minutes in [5, 10, 20, 40, 60, 60] {
        mac.refused("claim --boot --device 'iPhone 1'", "device");
        assert_eq!(minutes_aside(&mac), minutes);
    }
}

/// By `doctor`'s account, rounded up to five.
fn minutes_aside(mac: &Mac) -> u64 {
    let report = mac.run("doctor").ok();
    let rest = report.split_once("set aside for another ").expect(&report).1;
    let span = humantime::parse_duration(rest.split([',', '\n']).next().unwrap()).unwrap();
    span.as_secs().div_ceil(300) * 5
}

#[test]
fn an_emulator_that_fails_is_passed_over_too() {
    let mac = Mac::with_avds(&["Older"]);
    mac.add_avd("Newest", 36);
    mac.reply("emulator-Newest", 1, "", "PANIC: Broken AVD system path.");
    for _ in 0..2 {
        assert_eq!(mac.run("run --class android -- echo {udid}").ok(), "Older\n");
    }
    assert_eq!(calls(&mac, "-avd Newest"), 1);
}

#[test]
fn several_needs_are_still_granted_together_after_one_fails() {
    let (mac, udids) = ranked_iphones(3);
    break_boot(&mac, &udids[1]);
    mac.run("claim --boot --need ios --need ios").ok();
    assert_eq!(mac.sql("SELECT device FROM active_claims ORDER BY 1"), ["iPhone 1", "iPhone 3"]);
}

#[test]
fn a_failed_erase_moves_on_only_to_a_device_with_nothing_to_lose() {
    let (mac, udids) = ranked_iphones(3);
    let [broken, used, fresh] = &udids[..] else { unreachable!() };
    ["boot", "shutdown"].into_iter().for_each(|verb| simctl(&mac, verb, used));
    mac.reply(&format!("erase-{broken}"), 1, "", "Unable to erase: Input/output error");
    assert_eq!(&mac.claim("--erase").udid, fresh);

    let (mac, udids) = ranked_iphones(2);
    ["boot", "shutdown"].into_iter().for_each(|verb| simctl(&mac, verb, &udids[1]));
    mac.reply(&format!("erase-{}", udids[0]), 1, "", "Unable to erase: Input/output error");
    assert_has(&mac.refused("claim --erase", "device"), &["Input/output error"]);
    assert_eq!(mac.logged("erased"), [""; 0]);
}

#[test]
fn a_runtime_that_was_removed_costs_one_failed_boot() {
    let mac = Mac::new();
    (1..=4).for_each(|number| drop(mac.add_simulator(&format!("New {number}"), "iOS-26-0")));
    let old = mac.add_simulator("Old", "iOS-18-2");
    mac.json("devices");
    mac.remove_runtime("iOS-26-0");
    assert_eq!(mac.run("run -- echo {udid}").ok().trim(), old);
    assert_eq!(mac.sql("SELECT count(*) FROM claim_history WHERE end_reason = 'boot_failed'"), ["1"]);

    // The files show nothing of its return either.
    mac.add_runtime("iOS-26-0", "26.0");
    assert!(mac.claim("--os 26").device.starts_with("New"));
}

#[test]
fn a_plain_request_gets_the_sound_ordinary_device() {
    let mac = Mac::with_avds(&["Phone"]);
    mac.config(r#"{"capacity": {"android": 9}}"#);
    for (name, config) in [
        ("A", "tag.id=android-wear"),
        ("B", "tag.id=google-tv"),
        ("C", "tag.ids=android-xr,google_apis"),
        ("D", "image.sysdir.1=system-images/android-36/android-wear-signed/arm64-v8a/"),
        ("Car", "tag.id=android-automotive"),
        ("Slate", "hw.lcd.width=2560\nhw.lcd.height=1600\nhw.lcd.density=320"),
        ("Deleted", ""),
    ] {
        mac.add_avd(name, 36);
        mac.configure_avd(name, config);
    }
    std::fs::remove_dir_all(mac.avd_home().join("Deleted.avd")).unwrap();
    assert_eq!([(); 4].map(|()| mac.claim("--class android").udid), ["Phone", "Slate", "Car", "Deleted"]);
    mac.refused("claim --class android", "busy");
    assert_eq!(
        ["--name A", "--device B"].map(|pick| mac.claim(&format!("--class android {pick}")).udid),
        ["A", "B"]
    );

    let mac = Mac::new();
    let stuck = mac.add_simulator("Stuck", "iOS-26-0");
    mac.save(&Simulator { state: CREATING, ..mac.simulator(&stuck).unwrap() });
    for (name, runtime) in [("iPad", "iOS-26-0"), ("Phone", "iOS-17-5"), ("Watch", "watchOS-11-2")] {
        mac.add_simulator(name, runtime);
    }
    mac.config(r#"{"capacity": 9, "models": ["*"]}"#);
    assert_eq!([(); 2].map(|()| mac.claim("").device), ["Phone", "iPad"]);
    mac.refused("claim", "busy");
    assert_eq!(mac.claim("--name 'W*'").device, "Watch");
}

#[test]
fn a_pool_of_watches_alone_serves_a_plain_request() {
    let mac = Mac::with_avds(&["Round"]);
    mac.configure_avd("Round", "tag.id=android-wear");
    assert_eq!(mac.claim("--class android").udid, "Round");
}

#[test]
fn a_caller_in_a_sandbox_is_told_so_and_marks_no_device() {
    let (mac, udids) = ranked_iphones(3);
    udids.iter().for_each(|udid| warm_up(&mac, udid));
    for _ in 0..3 {
        let ran = mac.sh("ADB_FAKE_SANDBOX=1 simbroker claim --boot --json");
        assert_has(&ran.error("device"), &["connection became invalid", "sandbox", "MCP server"]);
    }
    assert_eq!(calls(&mac, "simctl spawn "), 3, "it tried no second device");
    assert_eq!(column(&mac.json("devices")["devices"], "trouble"), ["null"; 3]);
    assert_eq!(mac.run("gc").ok(), "");
    assert!(!mac.run("doctor").ok().contains("set aside"));
    assert!(udids.iter().all(|udid| mac.is_booted(udid)));
}

#[test]
fn a_stop_that_a_sandbox_prevents_is_left_for_a_process_outside() {
    let (mac, udids) = Mac::with_iphones(1);
    warm_up(&mac, &udids[0]);
    mac.config(EAGER);
    assert_has(&mac.sh("ADB_FAKE_SANDBOX=1 simbroker gc").stderr, &["sandbox"]);
    assert_eq!((mac.is_booted(&udids[0]), mac.device(&udids[0])["trouble"].is_null()), (true, true));
    assert_eq!(mac.run("gc").ok(), "Stopped iPhone 1\n");
}

#[test]
fn a_sandbox_that_keeps_adb_from_its_server_marks_no_avd() {
    let mac = Mac::with_avds(&["A", "B"]);
    mac.json("devices");
    let ran = mac.sh("ADB_FAKE_SANDBOX=1 simbroker claim --class android --boot --json");
    assert_has(&ran.error("device"), &["Operation not permitted", "sandbox"]);
    assert_eq!(column(&mac.json("devices")["devices"], "trouble"), ["null"; 2]);
}

#[test]
#[ignore = "needs root, to be refused a signal as another user"]
fn an_emulator_that_may_not_be_signalled_is_left_for_a_process_that_may() {
    let mac = Mac::with_avds(&["Pixel"]);
    let claim = mac.claim("--class android --boot");
    let ran = Running::start(mac.unprivileged(&format!("release {}", claim.id)).env("ADB_FAKE_SANDBOX", "1"))
        .finish();
    assert_has(&ran.stderr, &["can't signal the emulator", "sandbox"]);
    assert_eq!((ran.status, mac.consoles().len(), mac.device("Pixel")["trouble"].is_null()), (0, 1, true));
    mac.run("gc").ok();
    until("it has been stopped", || mac.consoles().is_empty());
}

#[test]
fn a_claimed_device_that_goes_down_or_vanishes_is_reported_and_its_claim_stays() {
    let (mac, udids) = Mac::with_iphones(1);
    let Claim { id, .. } = mac.claim("--boot");
    let says = |word: &str| {
        ["list".to_owned(), format!("check {id}")].map(|command| {
            let ran = mac.run(&command);
            (ran.ok() + &ran.stderr).contains(word)
        })
    };
    assert_eq!(says("has shut down"), [false; 2]);
    simctl(&mac, "shutdown", &udids[0]);
    assert_eq!(says("has shut down"), [true; 2]);
    simctl(&mac, "delete", &udids[0]);
    assert_eq!(says("has vanished"), [true; 2]);
    assert_eq!(mac.sql("SELECT claim_id FROM active_claims"), [id]);
}

#[test]
fn a_claimed_emulator_that_crashes_is_reported_until_it_is_booted_again() {
    let mac = Mac::with_avds(&["Pixel"]);
    let Claim { id, .. } = mac.claim("--class android --boot");
    let emulator = mac.consoles().remove(0).pid;
    signal(emulator, nix::sys::signal::Signal::SIGKILL);
    until("it has gone", || !is_alive(emulator));
    assert_eq!(mac.json(&format!("check {id}"))["device_lost"], "down");
    assert_eq!(column(&mac.json("list")["claims"], "device_lost"), ["down"]);
    mac.run(&format!("run --claim {id} -- true")).ok();
    assert_eq!(mac.json(&format!("check {id}")).get("device_lost"), None);
}
