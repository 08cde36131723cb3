//! What the guard costs: on huge commands, and on ordinary ones.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::helpers::{Agent, BOOT_TAKEN, mac_with_a_taken_simulator};
use crate::support::until;

/// With work that grew faster than the text, it would outlast the test's deadline.
#[test]
fn a_huge_command_is_read_to_its_end() {
    let (mac, _) = mac_with_a_taken_simulator();
    let agent = Agent::on(&mac);
    let times = |text: &str| text.repeat(400_000 / text.len());
    let nested = |open: &str, close: &str| {
        let depth = 400_000 / (open.len() + close.len());
        format!("{}{BOOT_TAKEN}{}", open.repeat(depth), close.repeat(depth))
    };
    let commands = [
        format!("{}{BOOT_TAKEN}", times("true && ")),
        format!("{}{BOOT_TAKEN}", times("adb devices | ")),
        format!("{}{BOOT_TAKEN}", times("xcrun simctl boot Spare >log; ")),
        format!("{}{BOOT_TAKEN}", times("A=1; export A; eval x; ")),
        format!("tool {}Taken", times("-d Other ")),
        format!("cat <<EOF\n{}\nEOF\n{BOOT_TAKEN}", times("word $x ")),
        format!("bash <<'EOF'\n{}{BOOT_TAKEN}\nEOF", times("echo line\n")),
        format!("{}{BOOT_TAKEN}", times("cat <<EOF\nx\nEOF\n")),
        format!("for a in {}; do {} done; {BOOT_TAKEN}", "v ".repeat(32), times("t $a $a;")),
        nested("( ", " )"),
        nested("echo \"$(", ")\""),
        nested("if a; then ", "; fi"),
        nested("for a in 1 2 3; do ", "; done"),
    ];
    for command in commands {
        assert!(agent.denial(&command).is_some(), "not denied: {}", &command[..60]);
    }
    for command in [
        times("cat <<E "),
        times("${a:-"),
        times("sudo "),
        (0..1000).map(|n| format!("export A{n}=1;")).collect::<String>() + &times("foo;"),
        times("`a \""),
        times("x=$x$x; $x "),
    ] {
        assert_eq!(agent.denial(&command), None);
    }
}

#[test]
fn a_word_that_is_no_held_devices_name_is_cleared_without_the_database() {
    let (mac, _) = mac_with_a_taken_simulator();
    let agent = Agent::on(&mac);
    let names = mac.state().join("guard/held-names");
    until("the names are noted", || agent.denial("./test.sh Spare").is_none() && names.exists());

    // Whoever opens the database while nobody else has it open makes this file anew.
    let index = mac.state().join("simbroker.db-shm");
    let _ = fs::remove_file(&index);
    let noted = names.metadata().unwrap().ino();
    agent.assert_passed(&["./test.sh Spare", "swift build -c release --product App2"]);
    assert!(!index.exists());
    assert_eq!(names.metadata().unwrap().ino(), noted);
    agent.assert_denied(&["./test.sh Taken"]);
    assert!(index.exists());

    // The note is never trusted after a change.
    mac.claim("--device Spare");
    agent.assert_denied(&["./test.sh Spare"]);
    fs::write(&names, "damaged").unwrap();
    agent.assert_denied(&["./test.sh Spare"]);
}
