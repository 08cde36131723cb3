//! `list`, `devices`, `check` and `history` show what they can read.

use super::lock_database;
use crate::support::{Claim, Mac, Running, assert_has, column, until};

/// Gives a live claim, and one whose holder has died unnoticed.
fn two_claims(mac: &Mac) -> [Claim; 2] {
    let holder = mac.holder();
    let claims = [mac.claim("--class phone"), mac.claim(&format!("--class phone --pid {}", holder.pid()))];
    holder.kill();
    claims
}

fn commands([live, dead]: &[Claim; 2]) -> [String; 5] {
    ["list", "devices", &format!("check {}", live.id), &format!("check {}", dead.id), "history"]
        .map(|command| format!("{command} --json"))
}

fn assert_answers(running: [Running; 5], live: &Claim, cause: &str) {
    let [list, devices, check_live, check_dead, history] = running.map(Running::finish);
    assert_eq!(column(&list.json()["claims"], "claim_id"), [live.id.as_str()]);
    assert_eq!(column(&devices.json()["devices"], "claim_id"), [live.id.as_str(), "null"]);
    assert_eq!(check_live.json()["udid"], "p1");
    check_dead.error("claim_gone");
    assert_eq!(column(&history.json()["claims"], "udid"), ["p2", "p1"]);
    for ran in [list, devices, check_live] {
        assert_has(&ran.stderr, &["warning", cause, "what can be read"]);
    }
}

#[test]
fn while_the_database_is_locked() {
    let mac = Mac::with_phones(2);
    let claims = two_claims(&mac);
    let _lock = lock_database(&mac);
    let holder = format!("process {} ", std::process::id());
    assert_answers(commands(&claims).map(|command| mac.spawn(&command)), &claims[0], &holder);
}

#[test]
fn while_another_program_keeps_even_readers_out() {
    let mac = Mac::with_phones(2);
    let claims = two_claims(&mac);
    let other = mac.database();
    other.execute_batch("PRAGMA locking_mode = EXCLUSIVE; BEGIN IMMEDIATE").unwrap();
    let holder = format!("process {} ", std::process::id());
    assert_answers(commands(&claims).map(|command| mac.spawn(&command)), &claims[0], &holder);

    let mut claim = mac.spawn("claim --class phone --wait=1s --json");
    until("a wait ends, although the holder goes on writing", || {
        other.execute_batch("UPDATE claims SET waited_ms = waited_ms + 1; COMMIT; BEGIN IMMEDIATE").unwrap();
        claim.has_exited()
    });
    assert_has(&claim.finish().error("storage"), &[&holder, "locked"]);
}

#[test]
fn in_a_folder_that_is_read_only() {
    // A sqlite3 shell that closes last takes the -wal and the -shm away.
    for has_wal in [true, false] {
        let mac = Mac::with_phones(2);
        let claims = two_claims(&mac);
        if !has_wal {
            mac.sql("SELECT 1 FROM claim_history");
        }
        assert_eq!(mac.state().join("simbroker.db-wal").exists(), has_wal);
        let commands = commands(&claims).map(|command| mac.unprivileged(&command));
        mac.sh("chmod -R a+r,a-w .simbroker").ok();
        assert_answers(commands.map(|mut it| Running::start(&mut it)), &claims[0], ".simbroker");
        mac.sh("chmod -R u+w .simbroker").ok();
    }
}

#[test]
fn when_no_file_can_grow() {
    let mac = Mac::with_phones(2);
    let claims = two_claims(&mac);
    // Its output goes to files too, so the limit leaves room for that, and none for the -shm.
    let limited = |command| {
        let script = format!("trap '' XFSZ; ulimit -f 8; exec simbroker {command}");
        Running::start(mac.program("/bin/sh").args(["-c", &script]))
    };
    assert_answers(commands(&claims).map(limited), &claims[0], "full");
}
