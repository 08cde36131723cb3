//! `simbroker run`.

mod ending;
mod guide;
mod hang_up;
mod namespace;
mod no_id;
mod own_claim;
pub mod scene;
mod signals;
mod sparing;
mod words;

use std::process::Stdio;

use nix::sys::signal::Signal;

use crate::support::{Mac, Running, Screen, assert_has, column, is_alive, is_stopped, signal, until};

fn queue(mac: &Mac, script: &str) -> Running {
    Running::start(mac.command("run --class phone -- sh -c").arg(script).stdin(Stdio::piped()))
}

/// Gives the command's pid too.
fn start(mac: &Mac, script: &str) -> (Running, u32) {
    let run = queue(mac, script);
    until("the command is ready", || run.stdout().contains('\n'));
    let pid = run.stdout().trim().parse().unwrap();
    (run, pid)
}

#[test]
fn the_command_gets_its_booted_devices_its_stdio_and_its_status() {
    let mac = Mac::with_avds(&["Pixel"]);
    mac.install("bin/xcrun");
    let udid = mac.add_simulator("iPhone", "iOS-18-2");
    let inner = r#"read line; echo "$line $* $SIMBROKER_DEVICE $SIMBROKER_DEVICE_2"; [ $4 = $ANDROID_SERIAL_2 ] && exit 42"#;
    let ran = mac.sh(&format!("echo hi | simbroker run --need ios --need android -- sh -c '{inner}' - id={{udid}} {{udid_2}} {{x}} {{serial_2}}"));
    assert_eq!(ran.status, 42, "{ran:#?}");
    assert_has(&ran.stdout, &[&format!("hi id={udid} Pixel {{x}} emulator-"), " iPhone Pixel\n"]);
    assert_eq!((mac.is_booted(&udid), mac.consoles().len()), (true, 0));
    assert_eq!(mac.sql("SELECT end_reason FROM claim_history"), ["released", "released"]);
}

#[test]
fn its_own_failures_have_statuses_of_their_own() {
    let (mac, udids) = Mac::with_iphones(2);
    mac.claim("--device 'iPhone 2'");
    std::fs::write(mac.home.join("bin/plain-file"), "").unwrap();
    for (arguments, status, cause) in [
        ("-- no-such-program", 127, "command not found"),
        ("--no-boot -- ./no-such-program", 127, "command not found"),
        ("--no-boot -- ./.fake/journal", 126, "Permission denied"),
        ("--no-boot -- plain-file", 126, "Permission denied"),
        ("--no-boot -- echo {serial}", 125, "not a booted emulator"),
        ("-- echo {udid_2}", 125, "names no device"),
        ("--device 'iPhone 2' --no-wait -- echo", 125, "no free device"),
        ("--device 'iPhone 2' --wait=50ms -- echo", 125, "gave up"),
        ("--class toaster -- echo", 125, "no class"),
        ("--ttl never -- echo", 125, "duration"),
        ("--timeout 0 -- echo", 125, "above zero"),
        ("--timeout -1s -- echo", 125, "duration"),
        ("", 125, "required"),
        ("--no-boot -- sh -c 'kill -9 $$'", 137, ""),
    ] {
        let ran = mac.run(&format!("run {arguments}"));
        assert_eq!((ran.status, ran.stdout.as_str()), (status, ""), "{arguments}: {ran:#?}");
        assert_has(&ran.stderr, &[cause]);
        assert_eq!(mac.sql("SELECT count(*) FROM active_claims"), ["1"]);
    }
    assert!(!mac.is_booted(&udids[0]));
}

#[test]
fn the_command_is_the_holder_from_its_first_instruction_and_after_run_is_killed() {
    let mac = Mac::with_phones(1);
    let listed = mac.run("run -q --class phone -- sh -c 'echo $$ >&2; exec simbroker list --json'");
    assert_eq!(column(&listed.json()["claims"], "pid"), [listed.stderr.trim()]);

    let (run, command) = start(&mac, "echo $$; exec sleep 600");
    run.kill();
    mac.refused("claim --class phone", "busy");
    signal(command, Signal::SIGKILL);
    mac.claim("--class phone --wait");
    assert_eq!(
        mac.sql("SELECT end_reason FROM claim_history ORDER BY created_at"),
        ["released", "holder_died", ""]
    );
}

#[test]
fn while_run_lives_the_commands_exit_is_a_release_whoever_sees_it_first() {
    let mac = Mac::with_phones(1);
    let (run, command) = start(&mac, "echo $$; exec cat");
    run.signal(Signal::SIGSTOP);
    signal(command, Signal::SIGKILL);
    mac.claim("--class phone --wait");
    assert_eq!(mac.sql("SELECT end_reason FROM claim_history ORDER BY created_at"), ["released", ""]);
}

/// The command may be gone while `run` is still dying. Only Linux shows a kill that is under way.
#[test]
#[ignore = "needs Linux"]
fn a_job_that_is_killed_as_a_group_has_died_and_not_released() {
    let mac = Mac::with_phones(1);
    let (mut job, _) = start(&mac, "echo $$; exec cat");
    for _ in 0..40 {
        let next = queue(&mac, "echo $$; exec cat");
        until("the next job waits", || next.stderr().contains("waiting"));
        job.signal_group(Signal::SIGKILL);
        until("the next job runs", || next.stdout().contains('\n'));
        job = next;
    }
    assert_eq!(
        mac.sql("SELECT end_reason || ' ' || count(*) FROM claim_history WHERE ended_at NOT NULL GROUP BY end_reason"),
        ["holder_died 40"]
    );
}

#[test]
fn signals_reach_the_command() {
    let mac = Mac::with_phones(1);
    for with in [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGINT, Signal::SIGUSR1, Signal::SIGQUIT] {
        let name = with.as_str().trim_start_matches("SIG");
        let (run, _) = start(&mac, &format!("trap 'exit 9' {name}; echo $$; while :; do sleep 0.02; done"));
        run.signal(with);
        assert_eq!(run.finish().status, 9, "{name}");
    }
}

#[test]
fn a_signal_that_the_caller_ignores_stays_ignored() {
    let mac = Mac::with_phones(1);
    let hang_up = "simbroker run --class phone -- sh -c 'kill -HUP $$; echo alive'; echo $?";
    assert_eq!(mac.sh(hang_up).stdout, "129\n");
    assert_eq!(mac.sh(&format!("trap '' HUP; {hang_up}")).stdout, "alive\n0\n");
}

#[test]
fn at_a_terminal_it_feels_like_the_command_itself() {
    let mac = Mac::with_phones(1);
    let holding = mac.claim("--class phone --label hog");
    let mut shell = mac.program("/bin/bash");
    shell.args(["--norc", "-i"]).env("TERM", "xterm").env("PS1", "ready> ");
    let mut screen = Screen::start(shell);
    let mut type_and_see = |keys: &str, expected: &str| {
        screen.press(keys);
        screen.line_with(&[expected]);
    };
    let ask = "[ -t 0 ] && [ -t 1 ] && echo on-a-tty; read a; echo got-$a; exec cat";
    std::fs::write(mac.home.join("ask"), ask).unwrap();
    let looping = "bash -c 'for n in 1 2; do simbroker run --class phone -- sh ask; done'\n";

    // Ctrl-C ends a script, whether it comes in the queue or in the command.
    type_and_see(looping, "\"hog\" holds p1");
    type_and_see("\x03", "");
    until("it has left", || mac.sql("SELECT 1 FROM event_log WHERE kind = 'gave_up'").len() == 1);
    type_and_see("echo first-$?\n", "first-130");
    mac.release(&holding);
    type_and_see(looping, "on-a-tty");
    type_and_see("\x1a", "Stopped");
    // Until the command has stopped too, it could read what is typed for the shell.
    let command = mac.sql("SELECT pid FROM active_claims").concat().parse().unwrap();
    until("the command has stopped", || is_stopped(command));
    mac.refused("claim --class phone", "busy");
    type_and_see("fg\nthis\n", "got-this");
    type_and_see("\x03", "");
    until("it has released", || mac.sql("SELECT 1 FROM active_claims").is_empty());
    type_and_see("echo second-$?\n", "second-130");
    assert_eq!(mac.sql("SELECT end_reason FROM claim_history"), ["released", "released"]);
}

#[test]
fn a_request_that_only_its_enclosing_run_could_free_is_refused_at_once() {
    let mac = Mac::with_phones(1);
    let ran =
        mac.run("run --class phone -- sh -c 'simbroker claim --class phone --wait=forever --json; exit $?'");
    assert_has(&ran.error("no_match"), &["enclosing", "p1"]);
    assert_eq!(mac.run("run --class phone -- simbroker run --class phone -- echo").status, 125);
}

#[test]
fn a_nested_run_passes_a_waiter_that_the_outer_one_blocks() {
    let mac = Mac::with_phones(2);
    let (mut outer, _) = start(&mac, "echo $$; read go; simbroker run --class phone -- echo the-inner");
    let both = mac.enqueue("claim --need phone --need phone --wait=forever");
    drop(outer.child.stdin.take());
    assert_has(&outer.finish().ok(), &["the-inner"]);
    both.finish().ok();
}

#[test]
fn revoke_ends_the_command_before_the_device_is_granted_again() {
    let mac = Mac::with_phones(1);
    for (script, status) in [("echo $$; exec cat", 143), ("trap '' TERM; echo $$; exec cat", 137)] {
        let (run, command) = start(&mac, script);
        let next = mac.enqueue("claim --class phone --wait=forever --json");
        let revoke = mac.spawn("revoke p1 --reason 'needed now'");
        let claim = next.finish().json();
        assert!(!is_alive(command));
        revoke.finish().ok();
        let ran = run.finish();
        assert_eq!(ran.status, status);
        assert_has(&ran.stderr, &["was revoked: needed now"]);
        mac.release(&(&claim).into());
    }
}

#[test]
fn revoke_ends_the_commands_children_too() {
    let mac = Mac::with_phones(1);
    let (_run, child) = start(&mac, "job child 600000 & echo $!; wait");
    // Until then it is a shell, whose environment macOS hides.
    until("the child runs", || !mac.logged("call job child").is_empty());
    mac.json("revoke p1");
    assert!(!is_alive(child));
}
