//! Databases that earlier releases wrote, and rows that can't be read.

use serde_json::json;

use crate::support::world::Simulator;
use crate::support::{Mac, assert_has, column};

/// Each was written by the release of its format, and dumped as SQL.
const FORMAT_1: &str = include_str!("../fixtures/format-1.sql");
const FORMAT_2: &str = include_str!("../fixtures/format-2.sql");

/// Opens a dump, and checks that the migration keeps every value of these tables.
fn migrate(mac: &Mac, dump: &str, tables: &[&str]) {
    mac.database().execute_batch(dump).unwrap();
    // It changes one thing: it has the tools asked again.
    let columns = |table: &str| {
        format!("SELECT group_concat(name) FROM pragma_table_info('{table}') WHERE name <> 'asked_at'")
    };
    let common = ["claims", "devices", "disabled", "listings", "chores", "waiters", "events"];
    let query = |table: &&str| format!("SELECT {} FROM {table}", mac.sql(&columns(table))[0]);
    let queries: Vec<_> = common.iter().chain(tables).map(query).collect();
    let values = || queries.iter().map(|query| mac.sql(query)).collect::<Vec<_>>();
    let before = values();
    assert_eq!(mac.json("release nothing")["claims"][0]["released"], false);
    assert_eq!(mac.sql("PRAGMA user_version"), ["3"]);
    assert_eq!(values(), before);
}

#[test]
fn a_format_1_database_opens_whole() {
    let mac = Mac::with_phones(3);
    migrate(&mac, FORMAT_1, &[]);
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
fn a_format_2_database_opens_whole() {
    let mac = Mac::unconfigured();
    mac.config(
        r#"{"models": ["Pers*"], "provision": [{"name": "CI", "type": "iPhone 16", "os": "18", "count": 2}],
            "devices": {"phone": ["p1", "p2", "p3"]}}"#,
    );
    migrate(&mac, FORMAT_2, &["last_devices", "pauses", "conversations"]);
    for row in mac.sql("SELECT udid, name FROM known_devices WHERE class = 'ios'") {
        let (udid, name) = row.split_once('|').unwrap();
        let other = mac.simulator(&mac.add_simulator("iPhone 16", "iOS-18-2")).unwrap();
        std::fs::remove_dir_all(mac.device_set().join(&other.udid)).unwrap();
        mac.save(&Simulator { udid: udid.to_owned(), name: name.to_owned(), ..other });
    }

    let history = mac.json("history");
    assert_eq!(column(&history["claims"], "label"), ["still held", "a job", "released"]);
    assert_eq!(column(&history["claims"], "workspace"), ["api", "web", "web"]);
    assert_eq!(column(&history["gave_up"], "label"), ["impatient"]);
    assert_eq!(mac.device("p3")["disabled"], "cracked screen");
    assert_eq!(mac.json("list")["classes"][1]["pause_reason"], "new SDK");
    // What was learnt of each device holds: its workspace, its maker, and that a person has used it.
    let back = mac.claim("--workspace web");
    assert_eq!([&back.json["device"], &back.json["same_device"]], [&json!("CI-2"), &json!(false)]);
    mac.release(&back);
    mac.refused("claim --erase --device Personal", "no_match");
    mac.config(r#"{"models": ["*"]}"#);
    assert_eq!(column(&mac.json("provision --prune --yes")["deleted"], "name"), ["CI-1", "CI-2"]);
    mac.assert_history_adds_up(3);
}

/// It would lend a person's device. To tell it that the database is damaged would have people start a new one.
#[test]
fn a_server_of_format_2_can_grant_nothing_and_is_told_to_restart() {
    let mac = Mac::with_phones(3);
    mac.database().execute_batch(FORMAT_2).unwrap();
    let columns =
        mac.sql("SELECT group_concat(name) FROM pragma_table_info('claims') WHERE name NOT IN ('seq', 'id')");
    mac.json("list");
    let grant = format!("INSERT INTO claims (id, {0}) SELECT 'new', {0} FROM claims LIMIT 1", columns[0]);
    let wait = "INSERT INTO waiters (rank, id, label, needs, priority, arrived, arrived_at, process, kin, heard, announced, \
                in_the_way) VALUES (1, 'old', 'old', '[]', 'normal', 1, 1, '{}', '[]', 1, 1, '[]')";
    for statement in [grant.as_str(), wait] {
        assert_has(&mac.database().execute(statement, []).unwrap_err().to_string(), &["upgraded", "restart"]);
    }
}

#[test]
fn a_row_that_cannot_be_read_is_damage_and_doctor_reports_it() {
    for damage in [
        "INSERT INTO chores (token, udid, class, task, due) VALUES ('new', 'p1', 'phone', 'defragment', 0)",
        "UPDATE waiters SET needs = '[{\"kind\": 7}]'",
        "UPDATE waiters SET process = 'me'",
        "UPDATE claims SET agent = '{'",
        "UPDATE devices SET state = 'asleep'",
        "UPDATE device_records SET creator = '7'",
        "INSERT INTO pauses VALUES ('ios', 'why', 'none')",
    ] {
        let mac = Mac::with_phones(1);
        mac.claim("--class phone");
        let waiter = mac.enqueue("claim --class phone --wait=forever");
        mac.stop_between_transactions(waiter.pid());
        mac.database().execute_batch(damage).unwrap();
        let report = mac.run("doctor");
        assert_eq!(report.status, 1, "{damage}");
        assert_has(&report.stdout, &["the database is damaged"]);
        assert!(!report.stdout.contains("is sound"), "{damage}: {}", report.stdout);
        if damage.starts_with("UPDATE waiters") {
            assert_has(&report.stdout, &["simbroker gc"]);
            mac.run("gc").ok();
            assert_has(&mac.run("doctor").stdout, &["is sound"]);
        }
    }
}
