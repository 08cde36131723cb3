//! `doctor --self-test`: it passes on a sound machine, and each finding can fail. The faults of the system itself
//! are in `as_macos`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::{Mac, Running, assert_has, column};

pub fn command(mac: &Mac, options: &str) -> Command {
    fs::create_dir_all(mac.home.join("tmp")).unwrap();
    let mut command = mac.command(&format!("doctor --self-test {options}"));
    command.env("TMPDIR", mac.home.join("tmp"));
    command
}

/// A line for each finding: its verdict, subject and message.
pub fn findings(command: &mut Command) -> String {
    let ran = Running::start(command.arg("--json")).finish();
    let report: Value = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:#?}"));
    let [verdicts, subjects, messages] =
        ["verdict", "subject", "message"].map(|it| column(&report["findings"], it));
    let is_sound = !verdicts.contains(&"problem".to_owned());
    assert_eq!((ran.status, &report["ok"]), (i32::from(!is_sound), &is_sound.into()), "{ran:#?}");
    (0..verdicts.len()).map(|at| format!("{} {}: {}\n", verdicts[at], subjects[at], messages[at])).collect()
}

pub fn script(mac: &Mac, name: &str, text: &str) {
    let path = mac.home.join("bin").join(name);
    let _ = fs::remove_file(&path);
    // A shell writes it. A file that this process has had open may be held by another test's fork, and not run.
    Running::start(
        mac.program("/bin/sh").args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" >"$0""#]).arg(&path).arg(text),
    )
    .finish()
    .ok();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// Has `xcrun simctl` do something else for some verbs. In `cases`, `real` is the usual fake.
fn misbehaving_simctl(mac: &Mac, cases: &str) {
    mac.install("real/xcrun");
    script(
        mac,
        "xcrun",
        &format!("real() {{ ~/real/xcrun \"$@\"; }}; case $2 in {cases} *) real \"$@\" ;; esac"),
    );
}

/// It has both platforms, a person's running simulator, and an xcodebuild that compiles once.
fn developers_mac() -> (Mac, String) {
    let mac = Mac::unconfigured();
    mac.install_sdk("Library/Android/sdk");
    mac.add_avd("Pixel", 35);
    let persons = mac.add_simulator("Mine", "iOS-18-2");
    mac.sh(&format!("xcrun simctl boot {persons}")).ok();
    script(
        &mac,
        "xcodebuild",
        "[ $1 = build ] || exec echo Xcode 26.0; mkdir ../built && echo SwiftCompile; true",
    );
    (mac, persons)
}

#[track_caller]
fn assert_nothing_is_left(mac: &Mac, persons: &str) {
    assert_eq!((mac.simulators().len(), mac.is_booted(persons), mac.consoles().len()), (1, true, 0));
    assert_eq!(fs::read_dir(mac.avd_home()).unwrap().count(), 2);
    assert_eq!(fs::read_dir(mac.home.join("tmp")).unwrap().count(), 0);
    assert!(!mac.state().join("simbroker.db").exists());
}

#[test]
fn it_passes_here_and_touches_no_device_and_no_state() {
    let (mac, persons) = developers_mac();
    fs::write(mac.home.join("Library/Android/sdk/emulator/source.properties"), "Pkg.Revision=36.1.9\n")
        .unwrap();
    let calls = mac.logged("call").len();
    // As inside a job, whose claim it must leave alone.
    let found = findings(command(&mac, "").env("SIMBROKER_USE_CLAIM", "0123456789abcdef"));
    let subjects = ["clock", "processes", "drivers", "jobs", "waking", "locks", "ports", "shells", "simctl"];
    subjects.iter().for_each(|subject| assert_has(&found, &[&format!("ok {subject}: ")]));
    assert_has(&found, &["it lists 1 simulator", "Xcode 26.0", "emulator 36.1.9"]);
    assert_eq!(mac.logged("call")[calls..], ["xcrun simctl list -j"]);
    assert_nothing_is_left(&mac, &persons);
}

#[test]
fn with_a_device_it_makes_boots_aims_at_stops_and_deletes_one_of_each_class() {
    let (mac, persons) = developers_mac();
    let found = findings(&mut command(&mac, "--with-device"));
    assert_has(
        &found,
        &[
            "ok ios: made iPhone",
            "ok ios: its device.plist showed the boot",
            "ok ios: a job lists only this simulator",
            "ok ios: a second job compiles nothing",
            "ok ios: cloning it is refused",
            "ok ios: its device.plist showed the shutdown",
            "ok android: a job's ANDROID_SERIAL reaches it",
            "ok android: stopped it",
        ],
    );
    assert!(!found.contains("problem"), "{found}");
    assert_eq!([mac.logged("booted").len(), mac.logged("stopped").len()], [3, 2]);
    assert_nothing_is_left(&mac, &persons);
}

#[test]
fn a_device_that_does_not_boot_is_a_problem_and_is_deleted() {
    let (mac, persons) = developers_mac();
    mac.reply("boot", 1, "", "launchd failed to respond");
    mac.reply("emulator", 1, "", "PANIC: Broken AVD system path");
    let found = findings(&mut command(&mac, "--with-device"));
    let causes =
        ["problem ios: it did not boot", "launchd failed", "problem android: it did not boot", "PANIC"];
    assert_has(&found, &causes);
    assert_nothing_is_left(&mac, &persons);
}

#[test]
fn a_signal_during_a_boot_leaves_no_device() {
    let (mac, persons) = developers_mac();
    mac.hold("migration");
    let test = Running::start(&mut command(&mac, "--with-device"));
    mac.await_held("migration");
    test.signal_group(Signal::SIGTERM);
    assert_eq!(test.finish().status, 143);
    assert_nothing_is_left(&mac, &persons);
}

#[test]
fn tools_that_misbehave_on_a_device_are_found_out() {
    let (mac, _) = developers_mac();
    misbehaving_simctl(&mac, r#"getenv) echo other ;; clone) real simctl shutdown "$3"; exit 1 ;;"#);
    script(&mac, "xcodebuild", "echo SwiftCompile");
    mac.reply("delete", 1, "", "the device is busy");
    mac.reply("avd-name", 0, "Pixel\r\nOK\r\n", "");
    assert_has(
        &findings(&mut command(&mac, "--with-device")),
        &[
            "problem ios: in a job, `booted` reached \"other\"",
            "warning ios: a second job compiled an unchanged package again",
            "and shuts it down",
            "problem ios: `gc` did not delete \"simbroker self-test 1\"",
            "the device is busy",
            "problem android: a job's ANDROID_SERIAL does not reach",
        ],
    );
}

#[test]
fn a_simulator_whose_file_is_unreadable_or_that_does_not_stop_is_found_out() {
    let mac = Mac::unconfigured();
    misbehaving_simctl(&mac, "shutdown) echo stuck >&2; exit 1 ;;");
    assert_has(&findings(&mut command(&mac, "--with-device")), &["problem ios: `gc` did not stop"]);

    let mac = Mac::unconfigured();
    // The fake keeps its files in another home folder.
    mac.install("real/xcrun");
    script(&mac, "xcrun", r#"real=~/real; HOME=$real exec "$real/xcrun" "$@""#);
    assert_has(
        &findings(&mut command(&mac, "--with-device")),
        &["problem ios: its device.plist does not show the boot"],
    );
}

#[test]
fn where_no_device_can_be_made_none_of_the_persons_is_booted() {
    let mac = Mac::unconfigured();
    mac.add_simulator("iPhone 17 Pro", "iOS-26-0");
    mac.reply("create", 1, "", "no space");
    assert_has(&findings(&mut command(&mac, "--with-device")), &["problem ios: no device could be made"]);
    assert_eq!((mac.logged("booted"), mac.simulators().len()), (vec![], 1));

    assert_has(
        &findings(&mut command(&Mac::bare(), "--with-device")),
        &["problem devices: no device could be tried"],
    );
}

#[test]
fn misbehaving_login_files_sqlite3_and_simctl_are_found_out() {
    let (mac, persons) = developers_mac();
    fs::write(mac.home.join(".bash_profile"), "unset BASH_ENV; PATH=/usr/bin:/bin").unwrap();
    script(
        &mac,
        "sqlite3",
        "[ $1 = -version ] && exec echo 3.8.0; echo 'malformed database schema' >&2; exit 1",
    );
    script(&mac, "xcodebuild", "echo 'requires Xcode' >&2; exit 1");
    let told = serde_json::json!({ "devices": { "iOS 18.2": [{ "udid": persons, "name": "Mine", "state": "Shutdown" }] } });
    mac.reply("list", 0, told.to_string(), "");
    assert_has(
        &findings(&mut command(&mac, "")),
        &[
            "problem shells: a login bash goes round the stand-ins",
            "warning sqlite3: sqlite3 3.8.0 can't read the views: malformed database schema",
            "warning simctl: the simulators' files can't stand in for simctl",
            "warning xcode: `xcodebuild -version` failed",
        ],
    );
}

#[test]
#[ignore = "needs sqlite3"]
fn the_systems_sqlite3_reads_the_views() {
    let mac = Mac::bare();
    mac.sh("ln -s /usr/bin/sqlite3 bin/").ok();
    assert_has(&findings(&mut command(&mac, "")), &["ok sqlite3: sqlite3 3."]);
}

#[test]
fn its_json_has_the_versions_and_the_tools_words_but_no_name_path_or_secret() {
    let mac = Mac::unconfigured();
    let said =
        format!("cannot open {}/Big Merger Plans/a.log for Ann's login (tok-1234567)", mac.home.display());
    mac.reply("list", 1, "", &said);
    let ran =
        Running::start(command(&mac, "--json").env("USER", "ann").env("CI_TOKEN", "tok-1234567")).finish();
    assert_has(&ran.stdout, &["cannot open <path> for <name> login (<secret>)"]);
    assert!(!ran.stdout.contains('/') && !ran.stderr.contains('/'), "{ran:#?}");
    let versions = &serde_json::from_str::<Value>(&ran.stdout).unwrap()["versions"];
    let own = mac.json("version");
    assert_eq!([&versions["version"], &versions["commit"]], [&own["version"], &own["commit"]]);
    assert!(versions["system"].is_string(), "{versions}");
}

#[test]
#[ignore = "needs git"]
fn the_version_names_the_commit_that_was_built() {
    let source = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let head =
        || Command::new("git").args(["rev-parse", "HEAD"]).current_dir(source).output().unwrap().stdout;
    let head = source.join(".git").exists().then(|| String::from_utf8(head()).unwrap());
    assert_eq!(Mac::bare().json("version")["commit"].as_str(), head.as_deref().map(str::trim));
}
