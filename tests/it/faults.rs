//! When the disk, the database or another process misbehaves.

mod deleted_files;
mod reading;
mod size;
mod suspension;
mod waiters;

use std::fs;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{Claim, Client, Mac, Running, SIMBROKER, assert_has, column, is_stopped, until};

/// Takes the write lock, as a sqlite3 shell might, until the connection is dropped.
fn lock_database(mac: &Mac) -> rusqlite::Connection {
    let lock = mac.database();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    lock
}

fn is_locked(mac: &Mac) -> bool {
    let probe = mac.database();
    probe.busy_timeout(Duration::ZERO).unwrap();
    probe.execute_batch("BEGIN IMMEDIATE").is_err()
}

fn is_folder_locked(mac: &Mac) -> bool {
    fs::File::open(mac.state()).unwrap().try_lock().is_err()
}

/// Starts a `list` that has a thousand new ports to record, and returns when it has the lock or is over.
fn start_long_transaction(mac: &Mac) -> Running {
    mac.config(r#"{"devices": {"phone": ["p1", "p2"]}}"#);
    mac.json("list --class phone");
    mac.config(r#"{"devices": {"phone": ["p1", "p2"], "port": {"from": 1, "to": 1000}}}"#);
    let mut writer = mac.spawn("list --class port");
    until("it takes the lock", || writer.has_exited() || is_locked(mac));
    writer
}

fn stop_inside_a_transaction(mac: &Mac) -> Running {
    let mut caught = None;
    until("a writer is stopped with the lock", || {
        let mut writer = start_long_transaction(mac);
        if !writer.has_exited() {
            writer.signal(Signal::SIGSTOP);
            until("it stops", || writer.has_exited() || is_stopped(writer.pid()));
            caught = is_locked(mac).then_some(writer);
        }
        caught.is_some()
    });
    caught.unwrap()
}

#[test]
fn a_write_that_fails_changes_nothing() {
    let mac = Mac::with_phones(2);
    let held = mac.claim("--class phone");
    for command in ["claim --class phone".to_owned(), format!("release {}", held.id)] {
        // Through a pipe, since the limit would apply to a file of output too.
        let ran =
            mac.sh(&format!("(trap '' XFSZ; ulimit -f 1; simbroker {command}; echo status $?) 2>&1 | cat"));
        assert_has(&ran.stdout, &["simbroker.db", "full", "free some space", "status 1"]);
    }
    assert_eq!(mac.sql("SELECT claim_id FROM active_claims"), [held.id]);
    mac.assert_history_adds_up(2);
}

#[test]
#[ignore = "needs Linux, and the right to mount"]
fn a_full_disk_loses_nothing() {
    let script = r#"
        mount -t tmpfs -o size=1m small .simbroker || exit
        echo "{\"devices\": {\"phone\": [\"p1\", \"p2\"]}}" > .simbroker/config.json
        simbroker claim --class phone --label before > /dev/null
        head -c 2M /dev/zero > .simbroker/filler
        simbroker claim --class phone --label during && exit 1
        simbroker doctor > /dev/null && exit 1
        rm .simbroker/filler
        simbroker claim --class phone --label after > /dev/null
        simbroker doctor > /dev/null && simbroker history --json"#;
    let ran = Mac::with_phones(2).sh(&format!("unshare --mount sh -c '{script}'"));
    assert_eq!(column(&ran.json()["claims"], "label"), ["after", "before"]);
    assert_has(&ran.stderr, &["disk", "full", "free some space"]);
}

#[test]
fn a_state_folder_that_cannot_be_written_is_named_and_no_other_is_used() {
    for prepare in ["", "simbroker gc;"] {
        let mac = Mac::with_phones(1);
        let mut commands = [mac.unprivileged("claim --class phone --json"), mac.unprivileged("doctor")];
        mac.sh(&format!("{prepare} chmod -R a+r,a-w .simbroker")).ok();
        let [claim, doctor] = commands.each_mut().map(|command| Running::start(command).finish());
        assert_has(&claim.error("storage"), &[".simbroker", "allowWrite", "writable_roots"]);
        assert_has(&doctor.stdout, &["can't be written", "allowWrite"]);
        mac.sh("chmod -R u+w .simbroker").ok();
    }
}

#[test]
fn a_damaged_database_is_named_and_left_as_it_is() {
    let damages: [fn(&mut Vec<u8>); 3] =
        [|bytes| bytes.fill(b'x'), |bytes| bytes[1024..].fill(0xff), |bytes| bytes.truncate(3000)];
    for damage in damages {
        let mac = Mac::with_phones(1);
        mac.claim("--class phone");
        mac.sql("PRAGMA wal_checkpoint(TRUNCATE)");
        let path = mac.state().join("simbroker.db");
        let mut bytes = fs::read(&path).unwrap();
        damage(&mut bytes);
        fs::write(&path, &bytes).unwrap();
        for command in ["claim --class phone", "list", "gc", "release x"] {
            assert_has(&mac.refused(command, "storage"), &["simbroker.db", "damaged", "aside"]);
        }
        assert_has(&mac.run("doctor").stdout, &["damaged"]);
        assert!(fs::read(&path).unwrap() == bytes);
    }
}

#[test]
fn a_server_follows_a_state_folder_that_is_deleted_or_replaced_and_a_waiter_says_so() {
    for upheaval in ["rm -r .simbroker", "mv .simbroker old"] {
        let mac = Mac::with_phones(1);
        let mut client = Client::connect(mac.command("mcp"));
        client.call("claim_simulator", json!({ "class": "phone" }));
        let waiter = mac.enqueue("claim --class phone --wait=forever --json");
        mac.stop_between_transactions(waiter.pid());
        mac.sh(upheaval).ok();
        mac.config(r#"{"devices": {"phone": ["p1"]}}"#);
        let newcomer = mac.claim("--class phone");
        waiter.signal(Signal::SIGCONT);

        let refusal = client.call("claim_simulator", json!({ "class": "phone" }));
        assert_eq!(refusal["error"]["code"], "busy");
        assert_has(&refusal["notices"].to_string(), &["deleted or replaced", "stop using p1"]);
        assert_has(&waiter.finish().error("storage"), &["deleted or replaced"]);
        client.close().ok();
        assert_eq!(mac.sql("SELECT claim_id FROM active_claims"), [newcomer.id]);
    }
}

#[test]
fn a_reader_blocks_nobody_and_the_wal_shrinks_when_it_leaves() {
    let mac = Mac::with_phones(1);
    mac.json("list");
    let wal_size = || mac.state().join("simbroker.db-wal").metadata().unwrap().len();
    let reader = mac.database();
    reader.execute_batch("BEGIN").unwrap();
    let count =
        || reader.query_row("SELECT count(*) FROM claim_history", [], |row| row.get::<_, i64>(0)).unwrap();
    assert_eq!(count(), 0);
    while wal_size() < 300_000 {
        mac.release(&mac.claim("--class phone"));
    }
    assert_eq!(count(), 0);
    reader.execute_batch("COMMIT").unwrap();
    mac.claim("--class phone");
    assert!(wal_size() < 100_000);
}

#[test]
fn a_writer_stopped_in_its_transaction_makes_others_give_up_and_say_so() {
    let mac = Mac::with_phones(2);
    let held = mac.claim("--class phone");
    let writer = mac.database();
    writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    let others = [mac.spawn("claim --class phone --json"), mac.spawn(&format!("release {} --json", held.id))];
    assert_eq!(column(&mac.json("history")["claims"], "udid"), ["p1"]);
    for other in others {
        assert_has(
            &other.finish().error("storage"),
            &["has kept the database locked for", "stopped simbroker"],
        );
    }
    drop(writer);
    assert_eq!(mac.claim("--class phone").udid, "p2");
}

#[test]
#[ignore = "needs Linux, and takes 13 s"]
fn a_waiters_heartbeat_seldom_tries_a_lock_that_is_taken() {
    let mac = Mac::with_phones(1);
    mac.claim("--class phone");
    let [_first, follower] = [(); 2].map(|()| mac.enqueue("claim --class phone --wait=forever --json"));
    let writer = mac.database();
    writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    let sleeps = || -> u32 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", follower.pid())).unwrap();
        let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
        count.unwrap().trim().parse().unwrap()
    };
    let before = sleeps();
    until("it finds the lock taken", || follower.stderr().contains("waiting for the database"));
    mac.refused("claim --class phone", "storage");
    // A prompt caller tries a thousand times.
    let tries = sleeps() - before;
    assert!(tries < 200, "{tries} tries");
}

#[test]
fn the_first_open_waits_for_a_lock_that_sqlite_would_not_wait_for() {
    let mac = Mac::with_phones(1);
    let reader = mac.database();
    reader.execute_batch("CREATE TABLE notes (text); BEGIN; SELECT * FROM notes;").unwrap();
    let claimer = mac.spawn("claim --class phone");
    until("it is setting the database up", || mac.state().join("writer.lock").exists());
    drop(reader);
    claimer.finish().ok();
    assert_eq!(mac.sql("PRAGMA journal_mode"), ["wal"]);
}

#[test]
fn a_kill_at_any_point_of_the_first_migration_is_recovered_from() {
    // The kernel kills it at the write that crosses the limit, which moves on a little each time.
    let mut kills = 0;
    for blocks in (1..).map(|step| step * 3) {
        let mac = Mac::with_phones(1);
        // bash counts in blocks of 1,024 bytes everywhere, whereas sh's differ between systems.
        let first = mac.sh(&format!("bash -c 'ulimit -c 0; ulimit -f {blocks}; simbroker gc; exit $?'"));
        mac.claim("--class phone");
        mac.assert_history_adds_up(1);
        if first.status == 0 {
            break;
        }
        kills += 1;
    }
    assert!(kills > 5, "{kills}");

    // Between the migration's commit and the note that it is done.
    let mac = Mac::with_phones(1);
    let held = mac.claim("--class phone");
    mac.sql("PRAGMA user_version = 0");
    mac.json(&format!("check {}", held.id));
}

#[test]
fn a_database_of_a_newer_format_is_refused_and_left_as_it_is() {
    let mac = Mac::with_phones(1);
    let mut client = Client::connect(mac.command("mcp"));
    let held = Claim::from(&client.call("claim_simulator", json!({ "class": "phone" })));
    let waiter = mac.enqueue("claim --class phone --wait=forever --json");
    mac.sql("PRAGMA user_version = 99");
    let events = mac.sql("SELECT count(*) FROM events");

    let advice = ["format 99", "upgrade", "restart"];
    for command in ["claim --class phone --wait=forever", "list", "history", &format!("release {}", held.id)]
    {
        assert_has(&mac.refused(command, "storage"), &advice);
    }
    assert_has(&mac.run("doctor").stdout, &advice);
    for (tool, arguments) in
        [("list_simulators", json!({})), ("release_simulator", json!({ "claim_id": held.id }))]
    {
        assert_has(&client.call(tool, arguments)["error"].to_string(), &advice);
    }
    assert_has(&waiter.finish().error("storage"), &advice);
    client.close();
    assert_eq!(mac.sql("SELECT count(*) FROM events"), events);

    let mut reader = mac.unprivileged("list --json");
    mac.sh("chmod -R a+r,a-w .simbroker").ok();
    assert_has(&Running::start(&mut reader).finish().error("storage"), &advice);
    mac.sh("chmod -R u+w .simbroker").ok();
}

#[test]
fn the_hook_judges_nothing_by_a_database_of_a_newer_format() {
    let (mac, _) = Mac::with_iphones(1);
    let held = mac.claim("");
    let event = json!({
        "hook_event_name": "PreToolUse",
        "session_id": "s",
        "tool_name": "Bash",
        "tool_input": { "command": format!("xcrun simctl erase {}", held.udid) },
    });
    let guard = || mac.sh(&format!("echo '{event}' | simbroker guard")).stdout;
    assert_has(&guard(), &["deny"]);
    mac.sql("PRAGMA user_version = 99");
    assert_eq!(guard(), "");
}

#[test]
fn a_server_whose_binary_is_replaced_still_has_its_emulator_stopped() {
    let mut mac = Mac::with_avds(&["Pixel"]);
    let install = format!("cp '{SIMBROKER}' new && mv new installed");
    mac.sh(&install).ok();
    mac.use_binary(mac.home.join("installed"));
    let mut client = Client::connect(mac.command("mcp"));
    client.call("claim_simulator", json!({ "class": "android", "boot": true }));
    assert_eq!(mac.consoles().len(), 1);
    mac.sh(&install).ok();
    client.close().ok();
    until("the emulator is stopped", || mac.consoles().is_empty());
}

#[test]
fn sixty_four_at_once_never_find_the_database_locked() {
    let mac = Mac::with_phones(64);
    let script = r#"for n in 1 2 3; do eval "$(simbroker claim --class phone --env)" && simbroker release $SIMBROKER_CLAIM_ID || exit 1; done"#;
    let loops: Vec<_> =
        (0..64).map(|_| Running::start(mac.program("/bin/sh").args(["-c", script]))).collect();
    loops.into_iter().for_each(|running| drop(running.finish().ok()));
    assert_eq!(mac.sql("SELECT count(*) FROM claim_history WHERE end_reason = 'released'"), ["192"]);
}

#[test]
fn a_database_that_lost_its_file_or_a_table_is_damaged_and_not_started_afresh() {
    for loss in [": > .simbroker/simbroker.db", "rm .simbroker/simbroker.db"] {
        let mac = Mac::with_phones(1);
        mac.claim("--class phone");
        let wal = || fs::read(mac.state().join("simbroker.db-wal")).ok();
        let before = wal();
        mac.sh(loss).ok();
        assert_has(&mac.refused("claim --class phone", "storage"), &["damaged", "aside"]);
        assert_has(&mac.run("doctor").stdout, &["damaged"]);
        assert!(wal() == before);
    }
    let mac = Mac::with_phones(1);
    mac.json("list");
    mac.sql("DROP TABLE waiters");
    assert_has(&mac.refused("claim --class phone", "storage"), &["damaged"]);
    assert_has(&mac.run("doctor").stdout, &["damaged"]);
}

#[test]
fn no_device_is_blamed_when_its_tool_cannot_be_started_for_lack_of_descriptors() {
    for (mac, class) in [(Mac::with_iphones(1).0, "ios"), (Mac::with_avds(&["pixel"]), "android")] {
        mac.release(&mac.claim(&format!("--class {class}")));
        let mut refusals = String::new();
        // Each limit lets the claim come a little further.
        let is_enough = |limit: &u32| {
            let ran = mac
                .sh(&format!("ulimit -n {limit} && exec '{SIMBROKER}' --json claim --class {class} --boot"));
            assert_eq!(
                mac.sql("SELECT trouble FROM devices WHERE trouble IS NOT NULL"),
                [""; 0],
                "{}",
                ran.stderr
            );
            refusals += &ran.stderr;
            ran.stdout.contains("claim_id")
        };
        (10..64).find(is_enough).expect("some limit is enough");
        assert_has(&refusals, &["can't boot", "Too many open files", "the device is not at fault"]);
    }
}
