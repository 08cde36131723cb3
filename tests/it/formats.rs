//! Sharing a database with other versions of simbroker: the last release, and ones yet to come.

use std::process::Command;

use serde_json::json;

use crate::support::{Claim, Client, Mac, Running, assert_has, column, until};

/// Written by the release of format 1, and dumped with sqlite3.
const FORMAT_1: &str = include_str!("../fixtures/format-1.sql");
const TABLES: [&str; 7] = ["claims", "devices", "disabled", "listings", "chores", "waiters", "events"];

#[test]
fn a_format_1_database_opens_whole() {
    let mac = Mac::with_phones(3);
    mac.database().execute_batch(FORMAT_1).unwrap();
    // The migration changes one thing: it has the tools asked again.
    let columns = |table| {
        format!("SELECT group_concat(name) FROM pragma_table_info('{table}') WHERE name <> 'asked_at'")
    };
    let queries = TABLES.map(|table| format!("SELECT {} FROM {table}", mac.sql(&columns(table))[0]));
    let before = queries.each_ref().map(|query| mac.sql(query));

    assert_eq!(mac.json("release nothing")["claims"][0]["released"], false);
    assert_eq!(mac.sql("PRAGMA user_version"), ["2"]);
    assert_eq!(queries.each_ref().map(|query| mac.sql(query)), before);

    let history = mac.json("history");
    assert_eq!(column(&history["claims"], "label"), ["still held", "a job", "revoked", "released"]);
    assert_eq!(column(&history["claims"], "end_reason"), ["null", "released", "revoked", "released"]);
    assert_eq!(column(&history["gave_up"], "label"), ["impatient"]);
    assert_eq!(mac.device("p3")["disabled"], "cracked screen");
    // The live claim is from another run of the machine.
    assert_eq!(mac.claim("--device p1").json["same_device"], false);
    assert_eq!(mac.sql("SELECT end_reason FROM claim_history WHERE label = 'still held'"), ["rebooted"]);
    mac.assert_history_adds_up(3);
}

#[test]
fn rows_that_only_a_newer_simbroker_understands_are_skipped() {
    let mac = Mac::with_phones(1);
    mac.claim("--class phone");
    let waiter = mac.enqueue("claim --class phone --wait=forever --label known");
    mac.database()
        .execute_batch(
            "INSERT INTO chores (token, udid, class, task, due) VALUES ('new', 'p1', 'phone', 'defragment', 0);
             CREATE TEMP TABLE copy AS SELECT * FROM waiters;
             UPDATE copy SET id = 'newer', rank = rank - 1, label = 'newer', needs = '[{\"kind\": 7}]', priority = 'urgent';
             INSERT INTO waiters SELECT * FROM copy",
        )
        .unwrap();
    assert_eq!(column(&mac.json("list")["waiters"], "label"), ["known"]);
    mac.json("revoke p1");
    waiter.finish().ok();
    mac.json("gc");
    mac.json("doctor");
    assert_eq!(mac.sql("SELECT task FROM chores"), ["defragment"]);
}

fn released(mac: &Mac, arguments: &str) -> Command {
    let binary =
        std::env::var_os("SIMBROKER_TEST_RELEASED").expect("SIMBROKER_TEST_RELEASED names the binary");
    let mut command = mac.program(binary);
    command.args(shlex::split(arguments).unwrap());
    command
}

fn queued(mut command: Command) -> Running {
    let waiter = Running::start(&mut command);
    until("it queues", || waiter.stderr().contains("waiting at position"));
    waiter
}

#[test]
#[ignore = "needs a build of the last release, in SIMBROKER_TEST_RELEASED"]
fn the_last_release_keeps_working_beside_this_one() {
    let (mac, udids) = Mac::with_iphones(2);
    let old = |arguments: &str| Running::start(&mut released(&mac, arguments)).finish();
    let mut server = Client::connect(released(&mac, "mcp"));
    let by_server = Claim::from(&server.call("claim_simulator", json!({ "boot": true })));
    assert_eq!(mac.sql("PRAGMA user_version"), ["1"]);

    let by_new = mac.claim("--workspace web --boot");
    assert_eq!(mac.sql("PRAGMA user_version"), ["2"]);
    assert_eq!(server.call("claim_simulator", json!({}))["error"]["code"], "busy");

    // Each serves and wakes the other's waiters, in one order, and a take goes ahead of both.
    let first = queued(released(&mac, "run --label old -- job old 0 {udid}"));
    let second = queued(mac.command("run --label new -- job new 0 {udid}"));
    let third = queued(released(&mac, "run --label last -- job last 0 {udid}"));
    assert_eq!(column(&old("list --json").json()["waiters"], "label"), ["old", "new", "last"]);
    let taken = Claim::from(&mac.json(&format!("take {}", by_server.udid)));
    assert_has(
        &server.call("renew_simulator", json!({ "claim_id": by_server.id })).to_string(),
        &["revoked"],
    );
    old(&format!("release {}", by_new.id)).ok();
    [first, second, third].into_iter().for_each(|run| drop(run.finish().ok()));
    assert_eq!(mac.logged("done "), ["old", "new", "last"]);

    // A job of either is ended by the other's revoke.
    mac.hold("job");
    for (mut run, mut revoke) in [
        (released(&mac, "run -- job x 0 {udid}"), mac.command(&format!("revoke {}", by_new.udid))),
        (mac.command("run -- job x 0 {udid}"), released(&mac, &format!("revoke {}", by_new.udid))),
    ] {
        let started = mac.logged("held job ").len();
        let run = Running::start(&mut run);
        until("its job runs", || mac.logged("held job ").len() > started);
        Running::start(&mut revoke).finish().ok();
        assert_eq!(run.finish().status, 143);
    }

    // The older binary knows no workspaces, so after its claim the app can't be counted on.
    mac.release(&mac.claim("--workspace web"));
    old(&format!("release {}", Claim::from(&old("claim --json").json()).id)).ok();
    assert_eq!(mac.claim("--workspace web").json["same_device"], false);
    mac.release(&taken);

    for command in ["history", "stats", "devices", "gc", "doctor"] {
        old(command).ok();
    }
    assert!(udids.contains(&Claim::from(&server.call("claim_simulator", json!({}))).udid));
    server.close().ok();
    assert_eq!(mac.logged("VIOLATION"), [""; 0]);
    mac.assert_history_adds_up(2);
}
