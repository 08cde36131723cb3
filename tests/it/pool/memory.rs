//! One memory budget for simulators and emulators.

use serde_json::json;

use super::steps::{running_avds, simctl, start_by_hand, warm_up};
use crate::support::{Claim, Mac, assert_has, column};

/// Three iPhones and the AVD `Pixel`, at the default costs of 3 and 5 GB.
fn mac_with_budget(gigabytes: f64) -> (Mac, Vec<String>) {
    let (mac, udids) = Mac::with_iphones(3);
    mac.install_sdk("Library/Android/sdk");
    mac.add_avd("Pixel", 35);
    let config = json!({
        "memory": { "budget_gb": gigabytes },
        "android_keep_emulator_on_release": true,
        "devices": { "port": [8082] },
    });
    mac.config(config.to_string());
    (mac, udids)
}

fn used(mac: &Mac) -> f64 {
    mac.json("list")["memory"]["used_gb"].as_f64().unwrap()
}

#[test]
fn a_budget_of_zero_turns_it_off() {
    let (mac, _) = Mac::with_iphones(3);
    mac.config(r#"{"memory": {"ios": 500, "budget_gb": 0}}"#);
    (0..3).for_each(|_| drop(mac.claim("")));
    assert_eq!(mac.json("list").get("memory"), Some(&json!(null)));
}

#[test]
fn whatever_is_held_or_running_counts_once() {
    let (mac, udids) = mac_with_budget(20.5);
    assert_eq!((mac.json("list")["memory"]["budget_gb"].as_f64(), used(&mac)), (Some(20.5), 0.0));
    mac.claim("--class port");
    mac.claim(&format!("--device {}", udids[0]));
    assert_eq!(used(&mac), 3.0);
    mac.claim(&format!("--boot --device {}", udids[1]));
    simctl(&mac, "boot", &udids[2]);
    let _own = start_by_hand(&mac, "Pixel", 5554);
    assert_eq!(used(&mac), 14.0);
    assert_has(&mac.run("list").ok(), &["14", "20.5 GB"]);
}

#[test]
fn idle_devices_of_either_class_are_stopped_to_make_room() {
    let (mac, udids) = mac_with_budget(12.0);
    [1, 0, 2].into_iter().for_each(|index| warm_up(&mac, &udids[index]));
    warm_up(&mac, "Pixel");
    assert_eq!((mac.logged("stopped"), used(&mac)), (vec![udids[1].clone()], 11.0));
    (0..3).for_each(|_| drop(mac.claim("--boot")));
    assert_eq!((running_avds(&mac), used(&mac)), (vec![], 9.0));
    let journal = mac.journal();
    let last = |line: String| journal.iter().rposition(|it| *it == line);
    assert!(
        last("stopped Pixel".into()) < last(format!("booted {}", udids[1])),
        "room comes before the boot"
    );
}

#[test]
fn a_request_that_must_wait_for_memory_is_busy_and_one_that_can_never_fit_is_no_match() {
    let (mac, _) = mac_with_budget(7.0);
    let held = mac.claim("");
    assert_has(&mac.refused("claim --class android", "busy"), &["memory"]);
    assert_eq!(column(&mac.json("list")["classes"], "free"), ["1", "0", "1"]);
    assert_has(&mac.refused("claim --need ios --need android --wait 5m", "no_match"), &["memory"]);
    mac.claim("--class port");
    mac.release(&held);
    mac.claim("--class android");
}

#[test]
fn costs_that_add_up_to_the_budget_exactly_fit() {
    let (mac, _) = Mac::with_iphones(3);
    mac.config(r#"{"memory": {"budget_gb": 3.3, "ios": 1.1}}"#);
    (0..3).for_each(|_| drop(mac.claim("")));
    assert_eq!(used(&mac), 3.3);
}

#[test]
fn a_device_that_runs_already_needs_no_more_room() {
    let (mac, udids) = mac_with_budget(7.0);
    mac.claim(&format!("--boot --device {}", udids[0]));
    warm_up(&mac, &udids[1]);
    let _own = start_by_hand(&mac, "Pixel", 5554);
    assert_eq!(mac.claim("").udid, udids[1]);
    assert_has(&mac.refused("claim", "busy"), &["memory"]);
    assert_eq!((mac.logged("stopped"), used(&mac)), (vec![], 11.0));
}

#[test]
fn a_persons_devices_count_but_never_shut_everybody_out() {
    let (mac, udids) = mac_with_budget(7.0);
    udids[..2].iter().for_each(|udid| simctl(&mac, "boot", udid));
    // The simulators are a class that this request doesn't ask for.
    let ran = mac.run("claim --class android --json");
    assert_has(&ran.stderr, &["warning", "memory"]);
    assert_has(&mac.refused(&format!("claim --device {}", udids[2]), "busy"), &["memory"]);
    mac.release(&Claim::from(&ran.json()));
    mac.claim(&format!("--device {}", udids[2]));
    assert_eq!(mac.logged("stopped"), [""; 0]);
}

#[test]
fn a_failed_boot_gives_its_memory_back() {
    let (mac, udids) = mac_with_budget(3.0);
    udids[..2]
        .iter()
        .for_each(|udid| mac.reply(&format!("boot-{udid}"), 60, "", "launchd failed to respond"));
    assert_eq!((mac.claim("--boot").udid, used(&mac)), (udids[2].clone(), 3.0));
}

#[test]
fn a_waiter_moves_when_a_person_shuts_their_simulator_down() {
    let (mac, udids) = mac_with_budget(8.0);
    mac.claim(&format!("--device {}", udids[0]));
    simctl(&mac, "boot", &udids[1]);
    let waiter = mac.enqueue("claim --class android --wait 5m --json");
    simctl(&mac, "shutdown", &udids[1]);
    assert_eq!(waiter.finish().json()["udid"], "Pixel");
}

#[test]
fn simulators_cannot_starve_an_emulator() {
    let (mac, _) = mac_with_budget(9.0);
    let held = [(); 3].map(|()| mac.claim("--boot"));
    let emulator = mac.enqueue("claim --class android --boot --wait 5m --json");
    mac.release(&held[0]);
    // That simulator is idle and running, but the waiter needs it stopped.
    assert_has(&mac.refused("claim", "busy"), &["memory"]);
    mac.release(&held[1]);
    assert_eq!(emulator.finish().json()["udid"], "Pixel");
    assert_eq!((mac.logged("stopped").len(), used(&mac)), (2, 8.0));
}

#[test]
fn a_crowd_of_both_classes_never_passes_the_budget() {
    let (mac, udids) = mac_with_budget(8.0);
    let class = |number| if number % 3 == 0 { "android" } else { "ios" };
    let jobs: Vec<_> = (0..12)
        .map(|number| mac.spawn(&format!("run --class {} -- job {number} 20", class(number))))
        .collect();
    jobs.into_iter().for_each(|job| drop(job.finish().ok()));
    let cost = |device: &str| if udids.iter().any(|udid| udid == device) { 3 } else { 5 };
    let mut running = 0;
    for line in mac.journal() {
        match line.split_once(' ') {
            Some(("booted", device)) => running += cost(device),
            Some(("stopped", device)) => running -= cost(device),
            _ => {}
        }
        assert!(running <= 8, "{:#?}", mac.journal());
    }
}

#[test]
fn doctor_shows_the_ram_and_suggests_a_budget_where_the_capacities_could_exceed_it() {
    let (mac, _) = Mac::with_iphones(3);
    mac.config(r#"{"memory": {"ios": 0.1}}"#);
    let report = mac.run("doctor").ok();
    assert!(report.contains("GB of RAM") && !report.contains("budget_gb"), "{report}");
    mac.config(r#"{"memory": {"ios": 100000, "budget_gb": 0}}"#);
    assert_has(&mac.run("doctor").ok(), &["300000 GB", "remove \"budget_gb\""]);
    mac.config(r#"{"memory": {"ios": 0.1, "budget_gb": 1}}"#);
    assert_has(&mac.run("doctor").ok(), &["GB of RAM", "budget of 1 GB"]);
}
