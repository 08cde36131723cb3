//! Booting, stopping and erasing simulators, and whose they are.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::world::{BOOTED, Simulator};
use crate::support::{Mac, Running, assert_has, column, is_alive, until};

const EAGER: &str = r#"{"idle_shutdown_seconds": 0.001, "grace_seconds": 0}"#;

fn simctl(mac: &Mac, verb: &str, udid: &str) {
    mac.sh(&format!("xcrun simctl {verb} {udid}")).ok();
}

fn warm_up(mac: &Mac, udid: &str) {
    mac.release(&mac.claim(&format!("--boot --device {udid}")));
}

#[test]
fn boot_returns_when_the_device_is_usable_and_not_when_it_says_booted() {
    let (mac, udids) = Mac::with_iphones(1);
    mac.config(EAGER);
    mac.hold("migration");
    let mut claimer = mac.spawn("claim --boot --json --ttl 1ms");
    mac.await_held("migration");
    assert!(mac.is_booted(&udids[0]));
    // The TTL has not begun.
    assert_eq!(mac.run("gc").ok(), "");
    assert!(!claimer.has_exited() && claimer.stdout().is_empty());
    mac.mend("migration");
    let ran = claimer.finish();
    assert_has(&ran.stderr, &["booting iPhone 1 (iOS 18.2)"]);
    assert_eq!(
        mac.sql("SELECT kind, detail ->> 'warm', detail ->> 'duration_ms' > 0 FROM event_log"),
        ["claimed|0|", "booted||1"]
    );
}

#[test]
fn a_running_simulator_is_checked_and_not_told_to_boot() {
    let (mac, udids) = Mac::with_iphones(1);
    warm_up(&mac, &udids[0]);
    mac.reply("boot", 1, "", "it was told to boot");
    warm_up(&mac, &udids[0]);
    assert_eq!(mac.logged("call xcrun simctl spawn").len(), 1);
}

#[test]
fn a_running_simulator_that_is_still_migrating_is_waited_for() {
    let (mac, udids) = Mac::with_iphones(1);
    simctl(&mac, "boot", &udids[0]);
    mac.hold("migration");
    let claim = mac.spawn("claim --boot --device 'iPhone 1'");
    mac.await_held("migration");
    mac.mend("migration");
    claim.finish().ok();
    assert_eq!((mac.logged("usable"), mac.logged("stopping").len()), (udids, 0));
}

#[test]
fn already_booted_is_no_error_from_boot_or_from_bootstatus() {
    let (mac, udids) = Mac::with_iphones(1);
    mac.set_quirk("bootstatus-149-once");
    mac.reply("launchctl", 1, "", "not yet");
    simctl(&mac, "boot", &udids[0]);
    mac.release(&mac.claim("--boot --device 'iPhone 1'"));
    assert_eq!(mac.logged("usable"), udids);
    assert_eq!(mac.device(&udids[0])["started_outside"], true);

    let (mac, udids) = Mac::with_iphones(1);
    mac.hold("boot");
    let claimer = mac.spawn("claim --boot");
    mac.await_held("boot");
    mac.sh(&format!("xcrun simctl bootstatus {} -b", udids[0])).ok();
    mac.mend("boot");
    claimer.finish().ok();
}

#[test]
fn a_failed_boot_leaves_no_claim_and_its_device_goes_last() {
    let failed_migration = "Status=3, isTerminal=YES, Elapsed=00:09.\n\tData Migration Failed\n\n";
    for (step, status, stdout, stderr, quoted) in [
        (
            "boot",
            60,
            "",
            "Unable to boot the Simulator.\nlaunchd failed to respond.",
            "launchd failed to respond",
        ),
        ("migration", 0, failed_migration, "", "Data Migration Failed"),
    ] {
        let mac = Mac::new();
        let best = mac.add_simulator("Best", "iOS-26-0");
        mac.add_simulator("Other", "iOS-18-2");
        mac.reply(step, status, stdout, stderr);
        assert_has(&mac.refused("claim --boot", "device"), &["can't boot Best", "can't boot Other", quoted]);
        assert_eq!(mac.sql("SELECT end_reason FROM claim_history"), ["boot_failed"; 2]);
        assert!(!mac.is_booted(&best));
        mac.mend(step);
        mac.json("enable Other");
        assert_eq!(
            ["--boot", "--boot --name Best"].map(|options| mac.claim(options).device),
            ["Other", "Best"]
        );
        assert_eq!(mac.device(&best)["trouble"], json!(null));
    }
}

#[test]
fn a_claim_that_ends_during_its_boot_is_not_printed_and_the_boot_is_ours() {
    // It is revoked before the device has started, and after.
    for step in ["boot", "migration"] {
        let (mac, udids) = Mac::with_iphones(1);
        mac.config(EAGER);
        mac.hold(step);
        let claimer = mac.spawn("claim --boot --json");
        let tool = mac.await_held(step);
        mac.stop_between_transactions(claimer.pid());
        let revoker = mac.spawn(&format!("revoke {} --reason urgent", udids[0]));
        until("it is revoked", || mac.sql("SELECT count(*) FROM active_claims") == ["0"]);
        mac.mend(step);
        until("the device has booted", || mac.is_booted(&udids[0]) && !is_alive(tool));
        claimer.signal(Signal::SIGCONT);
        assert_has(&claimer.finish().error("claim_gone"), &["revoked", "urgent"]);
        revoker.finish().ok();
        assert_eq!(mac.run("gc").ok(), "Stopped iPhone 1\n", "{step}");
    }
}

#[test]
fn ctrl_c_during_a_boot_gives_the_device_back() {
    let (mac, _) = Mac::with_iphones(1);
    mac.hold("migration");
    let claimer = mac.spawn("claim --boot");
    let tool = mac.await_held("migration");
    claimer.signal(Signal::SIGTERM);
    assert_eq!(claimer.finish().status, 143);
    assert_eq!(mac.sql("SELECT end_reason FROM claim_history"), ["released"]);
    assert!(!is_alive(tool));
}

#[test]
fn gc_stops_only_the_boots_that_are_ours() {
    let (mac, udids) = Mac::with_iphones(6);
    let [launched, in_claim, outside, after_claim, restarted, held] = &udids[..] else { unreachable!() };
    mac.config(r#"{"capacity": 6}"#);
    warm_up(&mac, launched);
    let claim = mac.claim(&format!("--device {in_claim}"));
    simctl(&mac, "boot", in_claim);
    mac.release(&claim);
    simctl(&mac, "boot", outside);
    warm_up(&mac, outside);
    mac.release(&mac.claim(&format!("--device {after_claim}")));
    simctl(&mac, "boot", after_claim);
    warm_up(&mac, restarted);
    simctl(&mac, "shutdown", restarted);
    simctl(&mac, "boot", restarted);
    mac.claim(&format!("--boot --device {held}"));
    assert_eq!(mac.run("gc").ok(), "");

    mac.config(EAGER);
    let would_stop = mac.run("gc --dry-run").ok();
    assert_has(&would_stop, &["Would stop iPhone 1", "Would stop iPhone 2"]);
    assert_eq!((would_stop.lines().count(), mac.logged("stopped")), (2, vec![restarted.clone()]));
    assert_eq!(column(&mac.json("gc")["stopped"], "device").len(), 2);
    assert_eq!(
        udids.iter().map(|udid| mac.is_booted(udid)).collect::<Vec<_>>(),
        [false, false, true, true, true, true]
    );
    assert_has(&mac.run("list").ok(), &["iPhone 3: started outside a claim"]);
}

#[test]
fn a_boot_after_a_vanished_holders_deadline_is_not_ours() {
    let (mac, udids) = Mac::with_iphones(2);
    mac.config(r#"{"grace_seconds": 3600}"#);
    mac.claim(&format!("--device {} --ttl 1ms", udids[0]));
    let holder = mac.holder();
    mac.claim(&format!("--device {} --pid {}", udids[1], holder.pid()));
    udids.iter().for_each(|udid| simctl(&mac, "boot", udid));
    mac.json("list");
    holder.kill();
    mac.config(EAGER);
    until("gc stops the second", || mac.run("gc").status == 0 && !mac.is_booted(&udids[1]));
    assert!(mac.is_booted(&udids[0]));
}

#[test]
fn a_cold_grant_first_stops_the_longest_idle_of_ours() {
    let (mac, udids) = Mac::with_iphones(5);
    mac.config(r#"{"capacity": 2}"#);
    simctl(&mac, "boot", &udids[4]);
    for index in [0, 1, 0] {
        warm_up(&mac, &udids[index]);
    }
    assert_eq!(mac.logged("stopped"), [""; 0]);
    let cold = mac.run(&format!("claim --device {}", udids[2]));
    assert_has(
        &cold.stderr,
        &["stopping iPhone 2", "past the capacity of 2; started outside a claim: iPhone 5"],
    );
    assert_eq!(mac.logged("stopped"), [udids[1].clone()]);
    assert_eq!(mac.claim("").udid, udids[0]);
    assert_eq!(mac.sql("SELECT count(*) FROM claim_history"), ["5"]);
    assert_eq!(
        mac.sql("SELECT udid, detail ->> 'duration_ms' >= 0 FROM event_log WHERE kind = 'stopped'"),
        [format!("{}|1", udids[1])]
    );
}

#[test]
fn a_device_and_its_slot_are_out_of_reach_until_it_is_down() {
    let (mac, udids) = Mac::with_iphones(2);
    mac.config(r#"{"capacity": 1, "idle_shutdown_seconds": 0.001}"#);
    warm_up(&mac, &udids[0]);
    mac.hold("shutting-down");
    let gc = mac.spawn("gc");
    mac.await_held("shutting-down");
    assert_eq!(mac.device(&udids[0])["started_outside"], false);
    let claimer = mac.spawn("claim --json");
    until("the claim waits", || claimer.stderr().contains("waiting for housekeeping"));
    assert_eq!(mac.sql("SELECT count(*) FROM active_claims"), ["0"]);
    mac.mend("shutting-down");
    claimer.finish().ok();
    assert_eq!(gc.finish().ok(), "Stopped iPhone 1\n");
}

#[test]
fn a_tool_left_by_a_dead_process_never_reaches_the_next_holder() {
    for (command, step) in [("gc", "shutdown"), ("claim --erase", "shutdown"), ("claim --erase", "erase")] {
        let (mac, udids) = Mac::with_iphones(1);
        mac.lend_by_name(EAGER);
        warm_up(&mac, &udids[0]);
        mac.hold(step);
        let worker = mac.spawn(command);
        let orphan = mac.await_held(step);
        worker.kill();
        mac.json("list");
        assert!(is_alive(orphan), "list stops nothing");

        let next = mac.spawn("claim --boot");
        until("the orphan is killed", || !is_alive(orphan));
        mac.mend(step);
        next.finish().ok();
        assert!(mac.is_booted(&udids[0]));
        assert_eq!(mac.logged("erased"), [""; 0]);
    }
}

#[test]
fn a_worker_that_was_stopped_past_its_deadline_is_shut_out() {
    let (mac, udids) = Mac::with_iphones(1);
    mac.config(EAGER);
    warm_up(&mac, &udids[0]);
    mac.hold("shutdown");
    let gc = mac.spawn("gc");
    let tool = mac.await_held("shutdown");
    gc.signal(Signal::SIGSTOP);
    mac.sql("UPDATE chores SET due = 0");
    let next = mac.spawn("claim --boot");
    until("its tool is killed", || !is_alive(tool));
    mac.mend("shutdown");
    next.finish().ok();
    gc.signal(Signal::SIGCONT);
    gc.finish().ok();
    assert!(mac.is_booted(&udids[0]));
    assert_eq!(mac.device(&udids[0])["trouble"], json!(null));
}

#[test]
fn a_device_that_will_not_stop_is_reported_and_blocks_nobody() {
    let (mac, udids) = Mac::with_iphones(2);
    mac.config(r#"{"capacity": 1}"#);
    warm_up(&mac, &udids[0]);
    mac.reply("shutdown", 60, "", "launchd failed to respond");
    let ran = mac.run("claim --json --device 'iPhone 2'");
    assert_eq!(ran.json()["device"], "iPhone 2");
    assert_has(&ran.stderr, &["can't stop iPhone 1", "launchd failed to respond"]);
    assert_eq!(column(&mac.json("gc")["failed_to_stop"], "device"), ["iPhone 1"]);
    mac.mend("shutdown");
    assert_eq!(column(&mac.json("gc")["stopped"], "device"), ["iPhone 1"]);
}

#[test]
#[ignore = "takes 30 s"]
fn a_shutdown_that_hangs_gets_a_deadline() {
    let (mac, udids) = Mac::with_iphones(2);
    mac.config(r#"{"capacity": 1}"#);
    warm_up(&mac, &udids[0]);
    mac.hold("shutting-down");
    let ran = mac.run("claim --json --device 'iPhone 2'");
    assert_has(&ran.stderr, &["can't stop iPhone 1", "did not finish within 30s"]);
    mac.release(&(&ran.json()).into());
    assert_has(&mac.refused("claim --device 'iPhone 1'", "busy"), &["stuck in housekeeping"]);
}

#[test]
fn erase_stops_ours_first_and_never_picks_somebodys_own() {
    let (mac, udids) = Mac::with_iphones(2);
    mac.config(r#"{"models": ["iPhone 1", "iPhone 2"]}"#);
    simctl(&mac, "boot", &udids[0]);
    warm_up(&mac, &udids[1]);
    assert_eq!(mac.claim("--erase --boot").udid, udids[1]);
    assert_eq!(
        mac.sql("SELECT kind FROM event_log WHERE seq > 3"),
        ["claimed", "stopped", "erased", "booted"]
    );
    assert_has(&mac.refused("claim --erase", "busy"), &["iPhone 1 was started outside a claim"]);
    assert_eq!((mac.logged("erased"), mac.is_booted(&udids[0])), (vec![udids[1].clone()], true));
}

#[test]
fn a_disabled_device_leaves_the_pool_but_not_its_holder() {
    let (mac, udids) = Mac::with_iphones(1);
    let claim = mac.claim("");
    assert_has(&mac.run("disable 'iphone 1' --reason 'bad keychain'").ok(), &["its holder keeps it"]);
    mac.json(&format!("renew {}", claim.id));
    mac.release(&claim);
    assert_has(&mac.run("list").ok(), &["iPhone 1: disabled (bad keychain)"]);
    assert_has(&mac.refused("claim", "no_match"), &["bad keychain"]);
    assert_eq!(mac.json(&format!("enable {}", udids[0]))["in_pool"], true);
    mac.claim("");

    mac.add_simulator("iPhone 1", "iOS-26-0");
    mac.json("devices");
    assert_has(&mac.refused("disable 'iPhone 1'", "usage"), &["2 devices", &udids[0]]);
    mac.refused("disable Nokia", "no_match");
}

#[test]
fn running_test_clones_are_shown() {
    let (mac, udids) = Mac::with_iphones(2);
    mac.save(&Simulator {
        name: "Clone 1 of iPhone".into(),
        state: BOOTED,
        ..mac.simulator(&udids[1]).unwrap()
    });
    let clones = mac.home.join("Library/Developer/XCTestDevices");
    std::fs::create_dir(&clones).unwrap();
    std::fs::rename(mac.device_set().join(&udids[1]), clones.join(&udids[1])).unwrap();
    for command in ["list", "doctor"] {
        assert_has(&mac.run(command).ok(), &["Clone 1 of iPhone"]);
    }
}

#[test]
fn provision_makes_what_is_missing_once_however_many_run() {
    let (mac, _) = Mac::with_iphones(1);
    mac.add_simulator("App-2", "iOS-17-5");
    mac.config(r#"{"provision": [{"name": "App", "type": "iphone 15", "os": "17..18", "count": 3}]}"#);
    assert_has(&mac.run("doctor").stdout, &["\"App-1\" has not been made", "simbroker provision"]);
    assert_has(
        &mac.run("provision --dry-run").ok(),
        &["Found App-2 (iOS 17.5)", "Would create App-3 (iOS 18.2)"],
    );
    assert_eq!(mac.simulators().len(), 2);

    let runs: Vec<_> = (0..4).map(|_| mac.spawn("provision --json")).collect();
    let created: Vec<_> = runs
        .into_iter()
        .map(Running::finish)
        .flat_map(|ran| column(&ran.json()["created"], "name"))
        .collect();
    assert_eq!((created, mac.simulators().len()), (vec!["App-1".to_owned(), "App-3".to_owned()], 4));
    assert_eq!(mac.claim("").device, "App-1");
    mac.refused("claim --device 'iPhone 1'", "no_match");
    mac.run("doctor").ok();
}

#[test]
fn provision_names_what_is_installed_when_nothing_fits() {
    let mac = Mac::new();
    for (entry, parts) in [
        (
            r#""type": "iPhone 8", "os": "18+""#,
            ["installed: iOS 17.5, iOS 18.2, iOS 26.0", "supported by iOS 17.5"],
        ),
        (r#""type": "iPhone 17 Pr""#, ["no runtime supports", "nearest is \"iPhone 17 Pro\""]),
    ] {
        mac.config(format!(
            r#"{{"provision": [{{"name": "Good", "type": "iPhone 16"}}, {{"name": "Bad", {entry}}}]}}"#
        ));
        assert_has(&mac.refused("provision", "no_match"), &parts);
        assert_eq!(mac.simulators().len(), 0);
    }
}

#[test]
fn a_device_started_by_hand_while_simctl_was_listing_is_not_ours() {
    let (mac, udids) = Mac::with_iphones(1);
    mac.lend_by_name("{}");
    mac.hold("list");
    let eraser = mac.spawn("claim --erase --json");
    mac.await_held("list");
    simctl(&mac, "boot", &udids[0]);
    mac.mend("list");
    assert_has(&eraser.finish().error("busy"), &["started outside a claim"]);
    assert!(mac.is_booted(&udids[0]));
}

#[test]
fn a_device_of_ours_stays_ours_through_a_listing_that_lacks_it() {
    let (mac, udids) = Mac::with_iphones(1);
    warm_up(&mac, &udids[0]);
    let away = mac.home.join("away");
    std::fs::rename(mac.device_set(), &away).unwrap();
    assert_eq!(
        (mac.json("devices"), mac.sql("SELECT * FROM known_devices")),
        (json!({ "devices": [] }), vec![])
    );
    mac.refused("claim", "no_match");
    std::fs::rename(away, mac.device_set()).unwrap();
    mac.config(EAGER);
    assert_eq!(mac.run("gc").ok(), "Stopped iPhone 1\n");
}

#[test]
fn an_interrupted_erase_leaves_its_device_out_of_reach_until_it_is_down() {
    let (mac, udids) = Mac::with_iphones(1);
    mac.lend_by_name("{}");
    warm_up(&mac, &udids[0]);
    mac.hold("shutting-down");
    let eraser = mac.spawn("claim --erase");
    mac.await_held("shutting-down");
    eraser.signal(Signal::SIGTERM);
    assert_eq!(eraser.finish().status, 143);
    let next = mac.spawn("claim");
    until("the next claim waits", || !next.stderr().is_empty());
    assert_eq!(mac.sql("SELECT count(*) FROM active_claims"), ["0"]);
    mac.mend("shutting-down");
    simctl(&mac, "list", "-j");
    next.finish().ok();
    assert_eq!((mac.logged("stopped"), mac.logged("erased")), (udids, vec![]));
}

#[test]
fn a_stopped_booter_whose_claim_is_revoked_holds_nobody_up() {
    let (mac, _) = Mac::with_iphones(1);
    mac.hold("migration");
    let booter = mac.spawn("claim --boot --json");
    mac.await_held("migration");
    mac.stop_between_transactions(booter.pid());
    mac.json("revoke 'iPhone 1'");
    mac.claim("");
    booter.signal(Signal::SIGCONT);
    booter.finish().error("claim_gone");
}

#[test]
fn a_boot_that_the_service_finishes_after_ctrl_c_is_ours() {
    let (mac, udids) = Mac::with_iphones(1);
    mac.config(EAGER);
    mac.hold("boot");
    let claimer = mac.spawn("claim --boot");
    mac.await_held("boot");
    claimer.signal(Signal::SIGTERM);
    assert_eq!(claimer.finish().status, 143);
    mac.mend("boot");
    assert_eq!(mac.run("gc").ok(), "");
    // This stands for the service, which has the request although the tool is gone.
    simctl(&mac, "boot", &udids[0]);
    assert_eq!(mac.run("gc").ok(), "Stopped iPhone 1\n");
}
