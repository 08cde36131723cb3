//! The live view, on a real terminal of 80 columns.

use nix::sys::signal::Signal;

use crate::support::{Mac, Screen, assert_has, is_alive, signal, until};

fn watch(mac: &Mac) -> Screen {
    Screen::start(mac.command("watch"))
}

#[test]
fn it_follows_claims_and_the_queue() {
    let mac = Mac::with_phones(1);
    let mut screen = watch(&mac);
    screen.line_with(&["phone", "0 of 1 held, 1 free"]);
    let first = mac.claim("--class phone --label first --ttl 150m");
    assert!(screen.line_with(&["p1", "first"]).ends_with("··▇"));

    let waiter = mac.enqueue("claim --class phone --label second --wait=forever --priority high");
    screen.line_with(&["1 phone", "second", "waiting", "high priority"]);
    mac.release(&first);
    waiter.finish().ok();
    screen.line_with(&["p1", "second"]);
    until("the queue is gone", || !screen.text().contains("waiting"));
}

#[test]
fn the_timeline_places_a_claim_within_the_last_hour() {
    let mac = Mac::with_phones(1);
    mac.release(&mac.claim("--class phone"));
    // From 41 to 31 minutes ago, in cells of two minutes.
    mac.sql("UPDATE claims SET created_at = created_at - 41 * 60000, ended_at = ended_at - 31 * 60000");
    let line = watch(&mac).line_with(&["p1", "▄"]);
    assert!(line.ends_with(&format!(" {}{}{}", "·".repeat(9), "▄".repeat(6), "·".repeat(15))), "{line}");
    assert_eq!(line.chars().count(), 80);
}

#[test]
fn simulators_of_one_name_are_told_apart_by_version() {
    let mac = Mac::new();
    mac.add_simulator("iPhone 16", "iOS-17-5");
    mac.add_simulator("iPhone 16", "iOS-18-2");
    mac.claim("--os 17 --boot --label old");
    let mut screen = watch(&mac);
    screen.line_with(&["● iPhone 16 17.5", "old"]);
    screen.line_with(&["○ iPhone 16 18.2"]);
}

#[test]
fn a_label_is_only_ever_text() {
    let mac = Mac::with_phones(1);
    mac.claim("--class phone --label 'a\x1b[2Jb\nc'");
    watch(&mac).line_with(&["p1", "[2Jb c"]);
}

#[test]
fn a_long_list_scrolls_and_any_size_will_do() {
    let mac = Mac::with_phones(40);
    let mut screen = watch(&mac);
    screen.line_with(&["↓ 19 more"]);
    screen.press("\x1b[B");
    screen.line_with(&["↓ 18 more"]);
    screen.press(&"\x1b[6~".repeat(5));
    screen.line_with(&["p9 "]);
    screen.resize(2, 10);
    screen.line_with(&["q quits"]);
    screen.resize(50, 160);
    screen.line_with(&["p40", &"·".repeat(60)]);
}

#[test]
fn every_way_out_restores_the_terminal() {
    let mac = Mac::with_phones(1);
    type Leave = fn(&mut Screen);
    let ways: [(Leave, i32); 3] = [
        (|screen| screen.press("q"), 0),
        (|screen| screen.press("\x03"), 0),
        (|screen| signal(screen.pid(), Signal::SIGTERM), 143),
    ];
    for (leave, status) in ways {
        let mut screen = watch(&mac);
        screen.line_with(&["p1"]);
        assert!(!screen.is_restored());
        leave(&mut screen);
        assert_eq!((screen.exit_status(), screen.is_restored()), (Some(status), true));
    }
}

#[test]
fn it_ends_when_its_terminal_goes_away() {
    let mac = Mac::with_phones(1);
    let mut screen = watch(&mac);
    screen.line_with(&["p1"]);
    screen.hang_up();
    // It may first meet the signal, or a write that fails.
    assert!(matches!(screen.exit_status(), Some(129 | 1)));
}

#[test]
fn a_broken_config_is_an_error_at_first_and_a_notice_later() {
    let mac = Mac::with_phones(1);
    let mut early = watch(&mac);
    early.line_with(&["p1"]);
    mac.config("{ broken");
    early.line_with(&["config.json"]);
    assert_has(&early.text(), &["p1"]);

    let mut late = watch(&mac);
    assert_eq!((late.exit_status(), late.is_restored()), (Some(6), true));
    assert_has(&late.text(), &["error:", "hint:"]);
}

#[test]
fn a_hung_tool_neither_freezes_the_keys_nor_outlives_the_view() {
    let (mac, _) = Mac::with_iphones(1);
    mac.hold("list");
    let mut screen = watch(&mac);
    let tool = mac.await_held("list");
    screen.line_with(&["Looking for devices"]);
    screen.press("q");
    assert_eq!((screen.exit_status(), screen.is_restored()), (Some(0), true));
    until("the tool is gone", || !is_alive(tool));
}

#[test]
fn off_a_terminal_it_points_to_list() {
    let mac = Mac::bare();
    let ran = mac.run("watch");
    assert_has(&ran.stderr, &["terminal", "simbroker list", "watch --json"]);
    assert_eq!((ran.status, ran.stdout.as_str()), (2, ""));
}

#[test]
fn a_long_name_keeps_its_version_and_a_wide_label_its_end() {
    let mac = Mac::new();
    for runtime in ["iOS-18-2", "iOS-26-0"] {
        mac.add_simulator("iPad Pro 11-inch (M4)", runtime);
    }
    mac.claim("--os 18 --label 日本語のとても長いプロジェクト名の終わり");
    watch(&mac).line_with(&["(M4) 18.2", "終わり"]);
}

#[test]
fn held_devices_and_waiters_come_before_any_that_are_free() {
    let (mac, _) = Mac::with_iphones(25);
    mac.config(r#"{"devices": {"port": ["8082", "8083"]}}"#);
    for label in ["web", "api"] {
        mac.claim(&format!("--class port --label {label}"));
    }
    mac.sql("UPDATE claims SET granted = granted - 3600e6");
    let _waiter = mac.enqueue("claim --class port --label docs --wait=forever");
    let mut screen = watch(&mac);
    screen.line_with(&["8082", "web", "1h"]);
    screen.line_with(&["q quits"]);
    let text = screen.text();
    let places = ["8082", "8083", "docs", "iPhone"].map(|word| text.find(word).expect(word));
    assert!(places.is_sorted(), "{text}");
}

#[test]
fn shut_down_simulators_that_are_lent_and_unused_share_a_line() {
    let (mac, udids) = Mac::with_iphones(25);
    mac.release(&mac.claim(&format!("--device {}", udids[0])));
    let mut screen = watch(&mac);
    screen.line_with(&["○ 24 shut down: iPhone"]);
    screen.line_with(&["○ iPhone", "▄"]);
    assert_eq!(screen.text().matches('○').count(), 2);
}

#[test]
fn a_persons_shut_down_simulators_get_one_line_at_most() {
    let mac = Mac::unconfigured();
    let udids = ["Mine 1", "Mine 2", "Mine 3"].map(|name| mac.add_simulator(name, "iOS-26-0"));
    let mut screen = watch(&mac);
    screen.line_with(&["ios", "0 of 3 held"]);
    assert!(!(screen.text() + &mac.run("list").ok()).contains("Mine"));

    for udid in &udids[..2] {
        mac.run(&format!("disable {udid} --reason broken")).ok();
    }
    screen.line_with(&["2 shut down", "Mine 1", "Mine 2"]);
    for shown in [screen.text(), mac.run("list").ok()] {
        assert_eq!(shown.lines().filter(|line| line.contains("Mine")).count(), 1, "{shown}");
    }
}

#[test]
fn the_queue_stays_in_sight_however_many_devices_are_held() {
    let mac = Mac::with_phones(30);
    mac.run(&format!("claim{}", " --need phone".repeat(30))).ok();
    let _waiter = mac.enqueue("claim --class phone --label last --wait=forever");
    watch(&mac).line_with(&["1 phone", "last", "waiting"]);
}

#[test]
fn json_gives_a_line_at_the_start_and_after_each_change() {
    let mac = Mac::with_phones(1);
    let stream = mac.spawn("watch --json");
    let expect_line = |count: usize| {
        until("the line comes", || stream.stdout().matches('\n').count() >= count);
        assert_eq!(
            stream.stdout().lines().skip(count - 1).collect::<Vec<_>>(),
            [mac.run("list --json").ok().trim()]
        );
    };
    expect_line(1);
    let holder = mac.holder();
    mac.claim(&format!("--class phone --pid {}", holder.pid()));
    expect_line(2);
    // Nobody else is there to notice that the holder has died.
    holder.kill();
    expect_line(3);
    mac.run("pause").ok();
    expect_line(4);

    mac.config("{ broken");
    assert_eq!(stream.finish().status, 6);
}

#[test]
fn json_ends_with_its_reader() {
    let ran = Mac::with_phones(1).sh("simbroker watch --json | { read -r line; echo \"$line\"; }");
    assert_eq!(ran.json()["classes"][2]["free"], 1);
}
