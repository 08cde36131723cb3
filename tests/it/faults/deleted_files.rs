//! Somebody deletes `-shm` or `-wal`, as folk advice for "database is locked" has it.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::sys::signal::Signal;
use serde_json::json;

use super::{is_folder_locked, stop_inside_a_transaction};
use crate::support::{Claim, Client, Mac, Running, assert_has, column, until};

fn delete(mac: &Mac, suffixes: &[&str]) {
    for suffix in suffixes {
        fs::remove_file(mac.state().join(format!("simbroker.db-{suffix}"))).unwrap();
    }
}

fn stop_past_its_check(mac: &Mac) -> Running {
    let mut caught = None;
    until("a writer is stopped past its check", || {
        let writer = stop_inside_a_transaction(mac);
        caught = (is_folder_locked(mac) && is_named_as_writer(mac)).then_some(writer);
        caught.is_some()
    });
    caught.unwrap()
}

/// A writer locks `writer.lock` a moment after it has locked the folder.
fn is_named_as_writer(mac: &Mac) -> bool {
    let (l_type, l_whence) = (libc::F_WRLCK as libc::c_short, libc::SEEK_SET as libc::c_short);
    let mut lock = libc::flock { l_type, l_whence, l_start: 0, l_len: 1, l_pid: 0 };
    fcntl(fs::File::open(mac.state().join("writer.lock")).unwrap(), FcntlArg::F_GETLK(&mut lock)).unwrap();
    lock.l_pid != 0
}

fn claim_phone(client: &mut Client) -> serde_json::Value {
    client.call("claim_simulator", json!({ "class": "phone", "wait_seconds": 0 }))
}

#[test]
fn a_server_and_the_cli_keep_one_view_when_the_shm_is_deleted() {
    let mac = Mac::with_phones(7);
    let mut client = Client::connect(mac.command("mcp"));
    let mut udids = vec![Claim::from(&claim_phone(&mut client)).udid];
    for _ in 0..3 {
        delete(&mac, &["shm"]);
        udids.push(mac.claim("--class phone").udid);
        let answer = claim_phone(&mut client);
        assert!(!answer.to_string().contains("deleted"), "nothing is lost: {answer}");
        udids.push(Claim::from(&answer).udid);
    }
    assert_eq!(udids, ["p1", "p2", "p3", "p4", "p5", "p6", "p7"]);
    mac.assert_history_adds_up(7);
}

#[test]
fn a_run_and_a_waiter_keep_one_view_when_the_shm_is_deleted() {
    let mac = Mac::with_phones(2);
    mac.hold("job");
    let run = mac.spawn("run --class phone -- job first 0");
    mac.await_held("job");
    let waiter = mac.enqueue("claim --device p1 --wait=forever --json");
    delete(&mac, &["shm"]);
    let later = mac.claim("--class phone");
    mac.mend("job");
    run.finish().ok();
    let served = Claim::from(&waiter.finish().json());
    assert_eq!(mac.sql("SELECT claim_id FROM active_claims ORDER BY udid"), [served.id, later.id]);
    mac.assert_history_adds_up(2);
}

#[test]
fn deleting_the_shm_does_not_break_the_lock_of_a_stopped_writer() {
    let mac = Mac::with_phones(2);
    let writer = stop_inside_a_transaction(&mac);
    delete(&mac, &["shm"]);
    // Only once it has checked its files does it have a lock that the deletion can't break.
    let is_past_its_check = is_folder_locked(&mac);
    let newcomer = mac.run("claim --class phone --label newcomer --json");
    writer.signal(Signal::SIGCONT);
    if is_past_its_check {
        assert_has(&newcomer.error("storage"), &["locked", "Don't delete"]);
    } else {
        newcomer.ok();
    }
    writer.finish().ok();
    mac.assert_history_adds_up(2);
}

#[test]
fn a_stopped_writer_whose_shm_is_deleted_is_named_and_the_claims_can_be_read() {
    let mac = Mac::with_phones(2);
    let held = mac.claim("--class phone");
    let writer = stop_past_its_check(&mac);
    delete(&mac, &["shm"]);
    let name = format!("process {} (simbroker, stopped)", writer.pid());
    let waiter = mac.spawn("claim --class phone --wait=forever");

    let list = mac.run("list --json");
    assert_eq!(column(&list.json()["claims"], "claim_id"), [held.id]);
    assert_has(&list.stderr, &[&name, "what can be read"]);
    until("the waiter says what it waits for", || waiter.stderr().contains(&name));
    writer.signal(Signal::SIGCONT);
    waiter.finish().ok();
}

/// SQLite makes one unasked when the -shm is deleted just as a process connects.
#[test]
fn a_shm_that_is_made_during_a_transaction_does_not_hide_its_commit() {
    let mac = Mac::with_phones(2);
    let writer = stop_past_its_check(&mac);
    delete(&mac, &["shm"]);
    let reader = mac.database();
    reader.execute_batch("SELECT count(*) FROM claims").unwrap();
    let shm = || fs::metadata(mac.state().join("simbroker.db-shm")).map(|file| file.ino()).ok();
    let made_meanwhile = shm();

    writer.signal(Signal::SIGCONT);
    writer.finish().ok();
    mac.claim("--class phone");
    assert_ne!(shm(), made_meanwhile, "a writer went on with a -shm that lacks the last commit");
    assert_has(&mac.run("doctor").stdout, &["is sound"]);
}

#[test]
fn a_deleted_wal_is_named_and_everybody_goes_on_from_the_last_checkpoint() {
    for (suffixes, is_cli_first) in [(&["wal"][..], true), (&["wal"], false), (&["wal", "shm"], true)] {
        let mac = Mac::with_phones(3);
        let kept = mac.claim("--class phone");
        mac.sql("PRAGMA wal_checkpoint(TRUNCATE)");
        let mut client = Client::connect(mac.command("mcp"));
        let lost = Claim::from(&claim_phone(&mut client));
        delete(&mac, suffixes);
        if is_cli_first {
            let ran = mac.run("claim --class phone");
            ran.ok();
            assert_eq!(ran.stderr.contains("simbroker.db-wal was deleted"), suffixes.len() == 1, "{ran:#?}");
        }
        let mut heard = String::new();
        until("the agent is told", || {
            heard += &client.call("list_simulators", json!({})).to_string();
            heard.contains(&format!("stop using {}", lost.device))
        });
        assert_has(&heard, &["simbroker.db-wal was deleted"]);
        assert_eq!(claim_phone(&mut client)["udid"], if is_cli_first { "p3" } else { "p2" });
        mac.json(&format!("check {}", kept.id));
        mac.assert_history_adds_up(3);
    }
}

#[test]
fn a_deleted_wal_that_a_hook_notices_first_is_named_by_the_next_command() {
    let mac = Mac::with_phones(2);
    mac.claim("--class phone");
    delete(&mac, &["wal"]);
    let event = json!({
        "hook_event_name": "PreToolUse",
        "session_id": "s",
        "tool_name": "Bash",
        "tool_input": { "command": "simbroker claim; xcrun simctl erase all" },
    });
    mac.sh(&format!("echo '{event}' | simbroker guard")).ok();
    assert!(mac.state().join("simbroker.db-wal").exists(), "the hook did not open the database");

    assert_has(&mac.run("claim --class phone").stderr, &["simbroker.db-wal was deleted"]);
    assert_eq!(mac.run("list --class phone").stderr, "");
}

#[test]
fn doctor_reports_a_deleted_wal() {
    let mac = Mac::with_phones(1);
    mac.claim("--class phone");
    delete(&mac, &["wal"]);
    assert_has(&mac.run("doctor").stdout, &["simbroker.db-wal was deleted"]);
}
