//! Linux made to show processes as macOS does, by `tests/fakes/as_macos.c`. `.ci/as-macos` runs other modules
//! that way too. These tests add a fault: an agent's sandbox that sees no other process, or a system that fails the
//! self-test.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::conversations::helpers::{Chat, listed, mac_with_phones, pass_minutes};
use crate::run::scene::{assert_next_was_alone, await_tool, mac_with_tool, queue_next, run_script};
use crate::self_test::{self, findings, script};
use crate::support::{Mac, Ran, Running, assert_has, is_alive, is_like_macos, until};

/// The compiler is the one that built SQLite.
static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let library = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("as_macos.so");
    let draft = library.with_extension(std::process::id().to_string());
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fakes/as_macos.c");
    let built = Command::new("cc").args(["-shared", "-fPIC", source, "-ldl", "-o"]).arg(&draft).status();
    assert!(built.unwrap().success());
    std::fs::rename(draft, &library).map(|()| library).unwrap()
});

fn with_fault(mut command: Command, fault: &str) -> Command {
    command.env("LD_PRELOAD", &*LIBRARY).env("FAKE_FAULT", fault);
    command
}

fn blind(mac: &Mac, arguments: &str) -> Ran {
    Running::start(&mut with_fault(mac.command(&format!("--json {arguments}")), "blind")).finish()
}

fn skip_the_pause_before_another_try(mac: &Mac) {
    mac.sql("UPDATE chores SET due = 0 WHERE worker IS NULL");
}

fn findings_with(fault: &str) -> String {
    let mac = Mac::bare();
    findings(&mut with_fault(self_test::command(&mac, ""), fault))
}

#[test]
fn the_suite_is_shown_what_it_asks_for() {
    let mac = Mac::bare();
    let is_hidden = findings(&mut self_test::command(&mac, "")).contains("shell's environment is hidden");
    assert_eq!(is_hidden, is_like_macos());
}

#[test]
fn the_self_test_passes_and_says_what_is_hidden() {
    let mac = Mac::unconfigured();
    script(&mac, "xcodebuild", "sleep 2; echo Xcode 26.0");
    let found = findings(&mut with_fault(self_test::command(&mac, ""), ""));
    assert_has(
        &found,
        &["shell's environment is hidden", "warning xcode: Xcode 26.0; xcodebuild's environment is hidden"],
    );
    assert!(!found.contains("problem"), "{found}");
}

#[test]
fn the_self_test_finds_that_it_is_blind() {
    let problems =
        ["clock: a process has no", "processes: other processes", "drivers: a claim ended", "jobs: "];
    let found = findings_with("blind");
    problems.iter().for_each(|problem| assert_has(&found, &[&format!("problem {problem}")]));
}

#[test]
fn the_self_test_finds_each_fault_of_the_system() {
    for (fault, problem) in [
        ("no-boot-id", "clock: this boot has no id"),
        ("no-environments", "processes: a child's environment can't be read"),
        ("no-exit-notice", "waking: a waiter is not woken by a holder's exit"),
        ("no-access-time", "waking: a pipe keeps no access time"),
        ("no-bind", "ports: a port that is in use on 127.0.0.1 looks free"),
        ("no-flock", "locks: a folder can be locked twice"),
    ] {
        assert_has(&findings_with(fault), &[&format!("problem {problem}")]);
    }
}

#[test]
fn a_blind_request_ends_no_claim_as_idle_and_says_why() {
    let mac = mac_with_phones(1, 600);
    let claim = Chat::begin(&mac, "a").claim("--class phone");
    pass_minutes(&mac, 20);
    assert_has(&blind(&mac, "claim --class phone").error("busy"), &["sandbox", "idle for 20m"]);
    mac.claim("--class phone");
    assert_eq!(mac.end_reason(&claim), "idle");
}

#[test]
fn a_blind_caller_tells_a_live_holder_from_a_dead_one() {
    let (mac, holder) = (mac_with_phones(1, 600), Mac::bare().holder());
    let claim = mac.claim(&format!("--class phone --pid {}", holder.pid()));
    blind(&mac, "claim --class phone").error("busy");
    holder.kill();
    blind(&mac, "claim --class phone").ok();
    assert_eq!(mac.end_reason(&claim), "holder_died");
}

#[test]
fn a_blind_caller_respects_a_driver_that_another_has_seen() {
    let (mac, holder) = (mac_with_phones(1, 600), Mac::bare().holder());
    mac.install("bin/tool");
    let claim = mac.claim(&format!("--class phone --pid {}", holder.pid()));
    let driver = Running::start(mac.program("tool").args(["driver", "0", &claim.udid]));
    await_tool(&mac, "driver");
    holder.kill();
    assert_eq!(listed(&mac, &claim)["kept_by"]["pid"], driver.pid());
    blind(&mac, "claim --class phone").error("busy");
    driver.kill();
    blind(&mac, "claim --class phone").ok();
}

#[test]
fn a_blind_revoker_frees_no_device_while_its_job_runs() {
    let mac = mac_with_tool(1);
    let run = run_script(&mac, "", "tool inner 100 p1; echo done");
    let tool = await_tool(&mac, "inner");
    let next = queue_next(&mac);
    // The waiter or `run` itself may be first to end the job, so the answer varies.
    blind(&mac, "revoke p1");
    skip_the_pause_before_another_try(&mac);
    assert_next_was_alone(&mac, next, "a blind revoker");
    assert_eq!((run.finish().status, is_alive(tool)), (143, false));
}

#[test]
fn a_blind_caller_does_not_take_the_device_of_a_killed_runs_tool() {
    let mac = mac_with_tool(1);
    let run = run_script(&mac, "", "bash -mc 'tool inner 100 p1 & wait'; echo done");
    let tool = await_tool(&mac, "inner");
    run.signal_group(nix::sys::signal::Signal::SIGKILL);
    run.finish();
    until("the claim is due", || blind(&mac, "list").json()["claims"] == serde_json::json!([]));
    blind(&mac, "claim --class phone").error("busy");
    skip_the_pause_before_another_try(&mac);
    mac.claim("--class phone --wait=forever");
    assert!(!is_alive(tool));
}
