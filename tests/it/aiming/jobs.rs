//! Inside `run`, a job sees only its own simulators.

use serde_json::Value;

use super::{OPEN, crowded_mac, driven, job, made_for};
use crate::support::{Mac, assert_has};

const TEST: &str = "xcodebuild test -scheme App -destination";

#[track_caller]
fn assert_refused(mac: &Mac, options: &str, script: &str, status: i32, parts: &[&str]) {
    let ran = job(mac, options, script);
    assert_eq!(ran.status, status, "{script}: {ran:#?}");
    assert_has(&ran.stderr, &[parts, &["Invalid device", "SIMBROKER_AIM=0"]].concat());
}

#[test]
fn every_way_to_name_a_simulator_means_the_jobs_own() {
    let (mac, ..) = crowded_mac();
    let commands = [
        format!("{OPEN} booted x"),
        format!("{OPEN} 'iPhone 16' x"),
        format!("{OPEN} 'iPhone 12 mini' x"),
        format!("{OPEN} \"$SIMBROKER_DEVICE\" x"),
        format!("xcrun simctl boot $SIMBROKER_UDID; {OPEN} $SIMBROKER_UDID x"),
        format!("{OPEN} $(xcrun simctl list | grep iPhone | cut -d'(' -f2 | cut -c-36) x"),
        format!("{TEST} 'platform=iOS Simulator,name=iPhone 15,OS=latest'"),
        format!("{TEST} 'platform=iphonesimulator,name=iPhone 16'"),
        format!("{TEST} 'platform=iOS simulator,name=iPhone 16,OS=Latest'"),
        format!("xcrun {TEST} 'platform=iOS Simulator,OS=26.0'"),
        format!("cd ../other; bash -lc 'PATH=$HOME/bin:$PATH bash -c \"{OPEN} booted x\"'"),
    ];
    for command in commands {
        job(&mac, "", &command).ok();
        assert_eq!(driven(&mac), made_for(&mac, "app"), "{command}");
    }
    let own = &made_for(&mac, "app")[0];
    let ran = job(&mac, "", &format!("{TEST} 'arch=arm64,name=iPhone 15,platform=iOS Simulator'"));
    assert_has(&ran.stderr, &["iPhone 16 in place of iPhone 15"]);
    assert_has(
        mac.logged("call xcodebuild").last().unwrap(),
        &[&format!("platform=iOS Simulator,id={own},arch=arm64")],
    );

    job(&mac, "", "xcrun simctl shutdown all; xcrun simctl shutdown all; xcrun simctl erase all").ok();
    assert_eq!([mac.logged("stopped"), mac.logged("erased")], [[own.clone()], [own.clone()]]);
}

#[test]
fn listings_show_only_its_own_under_the_models_name() {
    let (mac, persons, others) = crowded_mac();
    for listing in [
        "xcrun simctl list",
        "xcrun simctl list devices -j",
        "xcrun xcdevice list",
        "xcrun xctrace list devices",
        "xcodebuild -showdestinations",
    ] {
        let ran = job(&mac, "-q", listing);
        assert_has(&ran.ok(), &[&made_for(&mac, "app")[0], "iPhone 16"]);
        assert!(![&persons, &others.udid, "simbroker"].iter().any(|it| ran.stdout.contains(it)), "{ran:#?}");
        assert_eq!(
            (ran.stdout.contains("My Mac"), ran.stderr.as_str()),
            (!listing.contains("simctl"), ""),
            "{listing}"
        );
    }
    let printed = job(&mac, "--need ios --need ios", "xcrun simctl list devices -j 'iPhone 15'").ok();
    assert_has(&printed, &[r#""name" : "iPhone 16""#, r#""name" : "simbroker app "#]);
    assert_eq!(serde_json::from_str::<Value>(&printed).unwrap()["runtimes"].as_array().unwrap().len(), 4);
    assert_eq!(mac.logged("call xcrun simctl list devices").last().unwrap(), "-j");

    mac.reply("list", 3, "", "it broke");
    assert_eq!(job(&mac, "", "xcrun simctl list -j").status, 3);
}

#[test]
fn somebody_elses_device_is_refused_and_a_persons_passes_by_its_id() {
    let (mac, persons, others) = crowded_mac();
    assert_refused(&mac, "", &format!("{OPEN} {} x", others.udid.to_lowercase()), 148, &["held by"]);
    assert_refused(&mac, "", &format!("{OPEN} '{}' x", others.device), 148, &[]);
    mac.release(&others);
    assert_refused(&mac, "", &format!("{TEST} id={}", others.udid), 70, &["another workspace"]);
    for verb in ["create x y z", "delete all", &format!("clone {persons} x")] {
        assert_refused(&mac, "", &format!("xcrun simctl {verb}"), 148, &["--need"]);
    }
    job(&mac, "", &format!("{OPEN} {persons} x")).ok();
    job(&mac, "--no-aim", &format!("{OPEN} {} x", others.udid)).ok();
    job(&mac, "", &format!("SIMBROKER_AIM=0 {OPEN} 'iPhone 16' x")).ok();
    assert_eq!(driven(&mac), [persons.clone(), others.udid, persons]);
}

#[test]
fn a_matrix_cannot_pass_on_one_simulator() {
    let (mac, ..) = crowded_mac();
    let on = |what: &str| format!("{TEST} 'platform=iOS Simulator,{what}'");
    let (one, two) = (on("name=iPhone 15"), on("name=iPhone 16"));
    assert_refused(&mac, "", &format!("{one}; {one}; {two}"), 70, &["asked for iPhone 15 and now for"]);
    assert_eq!(driven(&mac).len(), 2);
    for other in
        [on("name=iPad (A16)"), on("name=iPhone 16,OS=18.2"), format!("{one} -destination 'name=iPhone 15'")]
    {
        assert_refused(&mac, "", &other, 70, &["--need"]);
        job(&mac, "", &other.replace(" test ", " build ")).ok();
    }
    job(&mac, "--need ios --need 'ios,name=iPhone 15'", &format!("{one}; {two}; {one}")).ok();
    let [sixteen, fifteen] = made_for(&mac, "app").try_into().unwrap();
    assert_eq!(driven(&mac), [fifteen.clone(), sixteen, fifteen]);
}

#[test]
fn a_job_has_what_it_claims_itself_and_its_enclosing_jobs_only_by_id() {
    let (mac, persons, others) = crowded_mac();
    mac.config(r#"{"devices": {"port": ["8081"]}}"#);
    mac.release(&others);
    let inner = format!("OUTER=$SIMBROKER_UDID simbroker run -- sh -ec '{OPEN} booted x; {OPEN} $OUTER x'");
    job(&mac, "", &format!("{inner}; simbroker run --class port -- {OPEN} booted x")).ok();
    let made = made_for(&mac, "app");
    assert_eq!(driven(&mac), [&*made[1], &made[0], &made[0]]);

    job(
        &mac,
        "--class port",
        &format!("{OPEN} 'iPhone 16' x; simbroker claim --boot --pid $$; {OPEN} 'iPhone 16' x"),
    )
    .ok();
    let drives = driven(&mac);
    assert!(drives[0] == persons && made.contains(&drives[1]), "{drives:?}");
}

#[test]
fn a_program_that_outlives_the_claim_is_refused() {
    let (mac, ..) = crowded_mac();
    assert_refused(&mac, "", &format!("simbroker release; {OPEN} booted x"), 148, &["has ended"]);
}

#[test]
fn tools_that_go_round_the_stand_ins_are_told_by_variables() {
    let (mac, ..) = crowded_mac();
    mac.install_sdk("Library/Android/sdk");
    mac.add_avd("Pixel", 35);
    mac.config(r#"{"models": {"android": ["*"]}, "memory": {"budget_gb": 100}}"#);
    let script = "echo $IDB_UDID $XCODEBUILDMCP_SIMULATOR_ID $TUIST_TEST_DEVICE $ANDROID_SERIAL";
    let printed = job(&mac, "--need ios --need android", script).ok();
    assert_has(&printed, &[&format!("{0} {0} simbroker app 1 emulator-", made_for(&mac, "app")[0])]);
}
