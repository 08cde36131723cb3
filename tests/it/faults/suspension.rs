//! A process that is suspended, or whose terminal is, holds nobody up.

use std::io::Write;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::Signal;
use rusqlite::config::DbConfig;

use super::{is_folder_locked, is_locked, stop_inside_a_transaction};
use crate::support::{Mac, assert_has, is_stopped, until};

#[test]
fn ctrl_z_waits_until_the_transaction_is_over() {
    let mac = Mac::with_phones(1);
    until("the signal finds it still at work", || {
        let mut writer = super::start_long_transaction(&mac);
        writer.signal(Signal::SIGTSTP);
        until("it stops", || writer.has_exited() || is_stopped(writer.pid()));
        let was_suspended = !writer.has_exited();
        if was_suspended {
            assert!(!is_locked(&mac));
            writer.signal(Signal::SIGCONT);
        }
        writer.finish().ok();
        was_suspended
    });
}

#[test]
fn ctrl_z_waits_until_the_shm_is_rebuilt() {
    let mac = Mac::with_phones(1);
    let shm = mac.state().join("simbroker.db-shm");
    mac.json("list --class phone");
    until("the signal finds it still at work", || {
        // A long -wal takes long to read.
        let filler = mac.database();
        filler.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
        let fill = "CREATE TABLE filler AS SELECT randomblob(20000000); DROP TABLE filler";
        filler.execute_batch(&format!("PRAGMA wal_autocheckpoint = 0; {fill}")).unwrap();
        drop(filler);
        std::fs::remove_file(&shm).unwrap();

        let mut reader = mac.spawn("list --class phone");
        until("it begins the -shm", || shm.exists());
        reader.signal(Signal::SIGTSTP);
        until("it stops", || reader.has_exited() || is_stopped(reader.pid()));
        let was_suspended = !reader.has_exited();
        if was_suspended {
            assert!(!is_folder_locked(&mac) && !is_locked(&mac));
            reader.signal(Signal::SIGCONT);
        }
        reader.finish().ok();
        was_suspended
    });
}

#[test]
fn a_lock_error_names_a_stopped_simbroker() {
    let mac = Mac::with_phones(1);
    let writer = stop_inside_a_transaction(&mac);
    let refusal = mac.refused("claim --class phone --wait=1s", "storage");
    assert_has(&refusal, &[&format!("process {} (simbroker, stopped)", writer.pid())]);
}

#[test]
fn a_warning_or_log_line_that_cannot_be_written_blocks_nobody() {
    for log in ["", "debug"] {
        let mac = Mac::with_phones(2);
        let held = mac.claim("--class phone");
        mac.config("{");
        // A full pipe blocks its writer as a terminal does after Ctrl-S.
        let (_reader, mut stderr) = std::io::pipe().unwrap();
        fcntl(&stderr, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
        while stderr.write(b".").is_ok() {}
        fcntl(&stderr, FcntlArg::F_SETFL(OFlag::empty())).unwrap();
        let mut command = mac.command(&format!("release {}", held.id));
        command.env("SIMBROKER_LOG", log).stdout(std::process::Stdio::null());
        let mut release = command.stderr(stderr).spawn().unwrap();

        until("the release is committed", || mac.end_reason(&held) == "released");
        until("it has given up the lock", || !is_locked(&mac));
        assert_eq!(release.try_wait().unwrap(), None);
        release.kill().and_then(|()| release.wait()).unwrap();
    }
}

#[test]
fn a_stop_whose_worker_is_suspended_is_finished_by_the_next_claim() {
    let mac = Mac::with_avds(&["Pixel"]);
    let held = mac.claim("--class android --boot");
    mac.hold("snapshot");
    let release = mac.spawn(&format!("release {}", held.id));
    mac.await_held("snapshot");
    mac.stop_between_transactions(release.pid());
    mac.mend("snapshot");
    let next = mac.claim("--class android --boot --wait=2s");
    // The worker's own allowance is a minute.
    let waited = &mac.sql(&format!("SELECT waited_ms FROM claim_history WHERE claim_id = '{}'", next.id))[0];
    assert!(waited.parse::<u32>().unwrap() < 40_000, "{waited}");

    release.signal(Signal::SIGCONT);
    release.finish().ok();
    assert_eq!(mac.consoles().len(), 1);
    assert_eq!(mac.logged("stopping"), ["Pixel"]);
}

#[test]
fn only_housekeeping_that_is_under_way_runs_past_the_limit_and_the_caller_is_told() {
    let mac = Mac::with_avds(&["Pixel"]);
    let held = mac.claim("--class android --boot");
    mac.hold("snapshot");
    let release = mac.spawn(&format!("release {}", held.id));
    mac.await_held("snapshot");
    let next = mac.spawn("claim --class android --wait=100ms");
    until("it is told", || next.stderr().contains("the time to wait is up"));
    mac.mend("snapshot");
    next.finish().ok();
    release.finish().ok();
}
