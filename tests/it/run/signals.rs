//! Each signal reaches the command once, however it was sent.

use nix::sys::signal::Signal::{self, SIGHUP, SIGINT, SIGTERM, SIGUSR1};

use super::scene::*;
use crate::support::{Mac, Running, Screen, is_alive, signal, until};

/// Sends a signal, and then another to `run` alone. Any second copy of the first would come before that.
fn assert_arrives_once(mac: &Mac, runner: u32, expected: Signal, send: impl FnOnce()) {
    let before = signals_of(mac, "inner").len();
    let since = || signals_of(mac, "inner").split_off(before);
    send();
    until("the signal arrives", || !since().is_empty());
    signal(runner, SIGUSR1);
    until("the second signal arrives", || since().contains(&"SIGUSR1".to_owned()));
    assert_eq!(since(), [expected.as_str(), "SIGUSR1"]);
}

fn start(mac: &Mac, command: &str) -> Running {
    let run = mac.spawn(&format!("run --class phone -- {command}"));
    await_tool(mac, "inner");
    run
}

#[test]
fn a_signal_to_the_group_reaches_the_command_once_and_the_command_goes_on() {
    let mac = mac_with_tool(1);
    let run = start(&mac, "tool inner stubborn p1");
    for with in [SIGTERM, SIGINT, SIGHUP].into_iter().cycle().take(24) {
        assert_arrives_once(&mac, run.pid(), with, || run.signal_group(with));
    }
    for with in [SIGTERM, SIGINT, SIGHUP] {
        assert_arrives_once(&mac, run.pid(), with, || run.signal(with));
    }
    mac.refused("claim --class phone", "busy");
}

#[test]
fn a_signal_reaches_the_command_of_a_nested_run_once() {
    let mac = mac_with_tool(2);
    let run = start(&mac, "simbroker run --class phone -- tool inner stubborn");
    for _ in 0..5 {
        assert_arrives_once(&mac, run.pid(), SIGTERM, || run.signal_group(SIGTERM));
    }
}

#[test]
fn a_signal_to_the_group_is_passed_to_a_command_that_has_left_it() {
    let mac = mac_with_tool(1);
    let run = start(&mac, "tool inner daemon p1");
    run.signal_group(SIGTERM);
    assert_eq!((run.finish().status, signals_of(&mac, "inner")), (0, vec!["SIGTERM".to_owned()]));
}

#[test]
fn sigkill_to_the_group_ends_the_job() {
    let mac = mac_with_tool(1);
    let run = start(&mac, "sh -c 'tool inner stubborn p1; echo done'");
    let next = queue_next(&mac);
    run.signal_group(Signal::SIGKILL);
    assert_next_was_alone(&mac, next, "SIGKILL");
}

#[test]
fn at_a_terminal_ctrl_c_arrives_once_and_so_does_kill() {
    let mac = mac_with_tool(1);
    let mut screen = Screen::start(mac.command("run --class phone -- tool inner stubborn p1"));
    await_tool(&mac, "inner");
    let runner = screen.pid();
    for _ in 0..3 {
        assert_arrives_once(&mac, runner, SIGINT, || screen.press("\x03"));
        assert_arrives_once(&mac, runner, SIGINT, || signal(runner, SIGINT));
    }
}

#[test]
fn signals_are_passed_on_without_the_helper_and_it_never_outlives_run() {
    let helper_of = |run: &Running| {
        let table =
            std::process::Command::new("ps").args(["-Aww", "-o", "pid=,ppid=,args="]).output().unwrap();
        let table = String::from_utf8_lossy(&table.stdout).into_owned();
        let is_child = |line: &&str| line.split_whitespace().nth(1) == Some(&run.pid().to_string());
        let line = table.lines().filter(is_child).find(|line| line.contains("signal-witness")).unwrap();
        line.split_whitespace().next().unwrap().parse::<u32>().unwrap()
    };
    let mac = mac_with_tool(1);
    let run = start(&mac, "tool inner stubborn p1");
    signal(helper_of(&run), Signal::SIGKILL);
    assert_arrives_once(&mac, run.pid(), SIGTERM, || run.signal(SIGTERM));

    let mac = mac_with_tool(1);
    let run = start(&mac, "tool inner stubborn p1");
    let helper = helper_of(&run);
    run.kill();
    until("the helper has gone", || !is_alive(helper));
}
