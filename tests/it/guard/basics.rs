//! simctl, xcodebuild and adb, and what the guard does when something is wrong with its input or its state.

use std::fs;

use serde_json::json;

use super::helpers::{Agent, BOOT_TAKEN, answer, event, mac_with_a_taken_simulator, tool_event};
use crate::support::world::{BOOTED, Simulator};
use crate::support::{Mac, assert_has, until};

#[test]
fn a_denial_says_who_holds_the_device_and_what_to_do() {
    let (mac, taken) = mac_with_a_taken_simulator();
    let agent = Agent::on(&mac);
    let erase = format!("xcrun simctl erase {}", taken.udid.to_lowercase());
    assert_has(&agent.denial(&erase).unwrap(), &[&taken.udid, "\"ci\"", "claim_simulator", "simbroker run"]);
    let own = agent.claim("");
    assert_has(
        &agent.denial(&erase).unwrap(),
        &[&format!("your own device by its id: Spare ({})", own.udid)],
    );
}

#[test]
fn a_device_is_found_wherever_the_shell_would_run_the_tool() {
    let (mac, _) = mac_with_a_taken_simulator();
    Agent::on(&mac).assert_denied(&[
        "/usr/bin/xcrun --sdk iphonesimulator simctl launch --console-pty Taken com.example.app",
        "xcrun simctl spawn --arch arm64 'Taken' defaults write a b c",
        "simbroker run --no-aim -- xcrun simctl shutdown all",
        "simbroker run --device Spare -- xcrun simctl erase all",
        "timeout 60 simbroker run --no-aim -- sh -c 'xcrun simctl boot Taken'",
        "SIM=Taken; for n in 1 2; do xcrun simctl launch $SIM app; done",
        "for sim in Spare Taken; do xcrun simctl erase $sim; done",
        "xcrun simctl shutdown 2>/dev/null Taken",
        "make && xcrun simctl 2>&1 boot Taken",
        "xcrun simctl shutdown Spare Ta\"ken\"",
        "xcrun simctl \\\n  install Taken App.app >log 2>&1",
        "xcrun simctl bootstatus Taken -b",
        "xcrun simctl ui Taken appearance dark",
        "xcrun simctl shutdown all",
        "xcrun simctl erase all",
        "make && xcrun simctl boot Taken || true; echo done",
        "echo hello | xcrun simctl pbcopy Taken | tee log",
        "(cd app; { xcrun simctl boot Taken; }) &",
        "echo \"pid: $(xcrun simctl launch Taken app)\"",
        "PID=`xcrun simctl launch Taken app`",
        "if true; then for n in 1 2; do xcrun simctl boot Taken; done; fi",
        "bash -lc 'xcrun simctl boot Taken'",
        "bash -euo pipefail -c \"cd $DIR\nsh -c 'xcrun simctl boot \\\"Taken\\\"'\"",
        "eval xcrun simctl boot Taken",
        "A=1 sudo -u me env -i B=2 timeout -k 5 60 nice -n 5 nohup xcrun simctl boot Taken",
        "time xcrun simctl boot Taken",
        "SIM=Taken; xcrun simctl boot $SIM",
        "cd app && export SIM='Taken' && sh -c \"xcrun simctl boot ${SIM}\"",
        "cat >notes <<EOF\nhello\nEOF\nxcrun simctl boot Taken",
        "simbroker run -- true && xcrun simctl boot Taken",
    ]);
}

#[test]
fn looking_mentioning_and_doubt_all_pass() {
    let (mac, _) = mac_with_a_taken_simulator();
    Agent::on(&mac).assert_passed(&[
        "xcrun simctl boot Spare",
        "xcrun simctl list devices Taken",
        "xcrun simctl get_app_container Taken com.example.app",
        "xcrun simctl bootstatus Taken",
        "xcrun simctl ui Taken appearance",
        "xcrun simctl launch Spare Taken",
        "xcrun simctl delete unavailable",
        "xcrun simctl --set /tmp/own shutdown all",
        "xcrun --find simctl boot Taken",
        "echo xcrun simctl boot Taken",
        "git commit -m 'Stop; xcrun simctl erase all' # xcrun simctl erase all",
        "cat >boot.sh <<'EOF'\nxcrun simctl boot Taken\n$(xcrun simctl erase all)\nEOF",
        "ssh mini xcrun simctl boot Taken",
        "simbroker run --device Taken -- xcrun simctl boot Taken",
        "simbroker run --need ios,device=Taken -- sh -c 'xcrun simctl boot Taken'",
        "simbroker run -- xcrun simctl erase {udid}",
        "xcrun simctl spawn Taken log stream",
        "xcrun simctl location Taken list",
        "xcrun simctl erase all --help",
        "SIM=Taken; for SIM in $(pick); do xcrun simctl boot $SIM; done",
        "xcrun simctl boot Spare >Taken",
        "xcrun simctl boot $UDID",
        "xcrun simctl boot \"Taken$SUFFIX\"",
        "SIM=Taken; SIM=$(pick); xcrun simctl boot $SIM",
        "SIM=Taken; eval \"$(pick)\"; xcrun simctl boot $SIM",
        "if a; then SIM=Spare; else SIM=Taken; fi; xcrun simctl boot $SIM",
        "xcrun simctl boot Taken 'unclosed",
    ]);
}

#[test]
fn booted_is_denied_only_while_another_holders_simulator_runs() {
    let (mac, taken) = mac_with_a_taken_simulator();
    let agent = Agent::on(&mac);
    agent.claim("--boot");
    let screenshot = "xcrun simctl io booted screenshot shot.png";
    agent.assert_passed(&[screenshot]);
    // Its holder boots it without simbroker, so only the device's own file shows it.
    mac.save(&Simulator { state: BOOTED, ..mac.simulator(&taken.udid).unwrap() });
    assert_has(&agent.denial(screenshot).unwrap(), &["`booted` could be", "Taken", "Spare"]);
}

#[test]
fn xcodebuild_is_denied_the_destination_that_it_would_test_on() {
    let mac = Mac::new();
    let [old, new] = ["iOS-17-5", "iOS-18-2"].map(|runtime| mac.add_simulator("iPhone 16", runtime));
    mac.claim(&format!("--device {old}"));
    let agent = Agent::on(&mac);
    let test =
        |destination: &str| format!("xcodebuild -scheme App -destination '{destination}' test | xcbeautify");
    let by_name = test("platform=iOS Simulator,name=iPhone 16");
    agent.assert_denied(&[
        &test(&format!("id={old}")),
        &test("platform=iOS Simulator,name=iPhone 16,OS=17.5"),
    ]);
    agent.assert_passed(&[&by_name, &format!("xcodebuild build -destination id={old}")]);
    mac.claim(&format!("--device {new}"));
    agent.assert_denied(&[&by_name, &test("name=iPhone 16,OS=latest")]);
    agent.assert_passed(&[&test("platform=iOS,name=iPhone 16"), &test("generic/platform=iOS Simulator")]);
}

#[test]
fn emulators_and_declared_phones_are_guarded_by_name_and_serial() {
    let mac = Mac::with_avds(&["Pixel", "Tablet"]);
    mac.config(r#"{"devices": {"phone": ["R5CT10"]}}"#);
    mac.claim("--class phone");
    let pixel = mac.claim("--device Pixel --boot");
    let serial = pixel.json["serial"].as_str().unwrap();
    let agent = Agent::on(&mac);
    agent.assert_denied(&[
        &format!("adb -s {serial} install app.apk"),
        &format!("$ANDROID_HOME/platform-tools/adb -s {serial} wait-for-device shell input tap 1 1"),
        &format!("ANDROID_SERIAL={serial} adb logcat -c"),
        &format!("export ANDROID_SERIAL={serial}\nadb emu kill"),
        "ANDROID_SERIAL=emulator-5680 true; adb reboot",
        "adb -s R5CT10 reboot",
        "emulator @Pixel -wipe-data &",
        "\"$SDK/emulator/emulator\" -no-window -avd Pixel",
    ]);
    agent.assert_passed(&[
        &format!("adb -s {serial} logcat -d"),
        &format!("adb -s {serial} shell getprop sys.boot_completed"),
        &format!("adb -H lab -s {serial} reboot"),
        &format!("ANDROID_SERIAL={serial} adb -s emulator-5680 reboot"),
        "adb devices",
        "emulator @Tablet",
        "xcrun simctl shutdown all",
    ]);
}

#[test]
fn a_claim_is_the_agents_own_by_maker_holder_or_inheritance() {
    let (mac, taken) = mac_with_a_taken_simulator();
    let (agent, other) = (Agent::on(&mac), Agent::on(&mac));
    let boot = event(BOOT_TAKEN);
    assert_eq!(answer(agent.command("guard").env("SIMBROKER_CLAIM_ID_2", &taken.id), &boot), None);
    mac.release(&taken);

    let made = agent.claim("--device Taken");
    agent.assert_passed(&[BOOT_TAKEN, "xcrun simctl shutdown all"]);
    other.assert_denied(&[BOOT_TAKEN]);
    mac.release(&made);

    mac.claim(&format!("--device Taken --pid {}", agent.process.pid()));
    agent.assert_passed(&[BOOT_TAKEN]);
    other.assert_denied(&[BOOT_TAKEN]);
    // The holder is a child of this test, as an MCP server is of its client.
    assert_eq!(answer(mac.command("guard").env("CLAUDE_PID", std::process::id().to_string()), &boot), None);
    assert_eq!(
        answer(&mut mac.command("guard"), &boot),
        None,
        "with no CLAUDE_PID, the hook's parent is the client"
    );
}

#[test]
fn claims_that_are_due_to_end_count_for_nothing_and_are_left_alone() {
    let (mac, _) = Mac::with_iphones(2);
    mac.config(r#"{"grace_seconds": 0}"#);
    let (agent, holder) = (Agent::on(&mac), mac.holder());
    mac.claim(&format!("--device 'iPhone 1' --pid {}", holder.pid()));
    mac.claim("--device 'iPhone 2' --ttl 200ms");
    agent.assert_denied(&["xcrun simctl boot 'iPhone 1'"]);
    holder.kill();
    until("both claims are due", || agent.denial("xcrun simctl erase all").is_none());
    assert_eq!(mac.sql("SELECT count(*) FROM active_claims"), ["2"]);
}

#[test]
fn it_needs_no_lock_no_tool_and_no_sound_config() {
    let (mac, _) = mac_with_a_taken_simulator();
    mac.config("{ broken");
    let (journal, database) = (mac.journal(), mac.database());
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    Agent::on(&mac).assert_denied(&[BOOT_TAKEN]);
    assert_eq!(mac.journal(), journal);
}

#[test]
fn it_creates_nothing_and_is_silent_on_a_damaged_database() {
    let mac = Mac::as_sold();
    let agent = Agent::on(&mac);
    agent.assert_passed(&[BOOT_TAKEN]);
    assert!(!mac.state().exists());
    fs::create_dir(mac.state()).unwrap();
    agent.assert_passed(&[BOOT_TAKEN]);
    assert_eq!(fs::read_dir(mac.state()).unwrap().count(), 0);
    fs::write(mac.state().join("simbroker.db"), "not a database").unwrap();
    agent.assert_passed(&[BOOT_TAKEN]);
}

#[test]
fn a_command_that_drives_nothing_opens_no_state() {
    let mac = Mac::as_sold();
    fs::create_dir(mac.state()).unwrap();
    // Opening a pipe that has no writer would never return.
    for file in ["simbroker.db", "config.json"] {
        nix::unistd::mkfifo(&mac.state().join(file), nix::sys::stat::Mode::S_IRWXU).unwrap();
    }
    Agent::on(&mac).assert_passed(&["cargo test", "adb devices"]);
}

#[test]
fn bad_input_and_bad_arguments_never_block_a_command() {
    let (mac, _) = mac_with_a_taken_simulator();
    let agent = Agent::on(&mac);
    let other_tool = tool_event(json!({}), "Remote", json!({ "command": BOOT_TAKEN }));
    for input in [&b""[..], b"{", b"[]", b"\xff\xfe", br#"{"tool_input":{"command":7}}"#, &other_tool] {
        assert_eq!(answer(&mut agent.command("guard"), input), None);
    }
    for arguments in ["guard --strict", "--json guard extra", "guard --bad --help"] {
        assert!(answer(&mut agent.command(arguments), &event(BOOT_TAKEN)).is_some());
    }
    agent.assert_passed(&[
        &format!("{}adb{}", "$(".repeat(5_000), ")".repeat(5_000)),
        &format!("{}adb", "eval ".repeat(5_000)),
        &format!("a=adb; {} $a", "a=$a$a; ".repeat(100)),
        &format!("{BOOT_TAKEN} # {}", "x".repeat(2 << 20)),
    ]);
    assert_has(&mac.run("guard --help").ok(), &["PreToolUse"]);
}

#[test]
fn an_exported_serial_reaches_inner_shells_and_adb_queries_pass() {
    let mac = Mac::with_phones(1);
    mac.claim("--class phone");
    let agent = Agent::on(&mac);
    agent.assert_denied(&[
        "export ANDROID_SERIAL=p1; bash -c 'adb install x'",
        "adb -s p1 shell 'ls; reboot'",
        "adb -s p1 shell dumpsys battery unplug",
    ]);
    agent.assert_passed(&[
        "adb -s p1 shell pm list packages",
        "adb -s p1 shell dumpsys battery",
        "export ANDROID_SERIAL=p1; simbroker run --class android -- adb install x",
    ]);
}
