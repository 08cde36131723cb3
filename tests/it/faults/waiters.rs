//! Requests wait through a locked database, a full disk and a config that is being edited.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant, SystemTime};

use nix::sys::signal::Signal;
use serde_json::json;

use super::lock_database;
use crate::support::{Claim, Client, Mac, Running, assert_has, column, is_stopped, until};

const LOCKED: &str = "waiting for the database";
const FAULT: &str = "waiting until this is put right";

fn queue_three(mac: &Mac, options: &str) -> [Running; 3] {
    ["a", "b", "c"]
        .map(|label| mac.enqueue(&format!("run --class phone --label {label} {options} -- job {label} 0")))
}

fn await_news(waiters: &[Running], news: &str) {
    until(&format!("each says {news}"), || waiters.iter().all(|waiter| waiter.stderr().contains(news)));
}

/// The length of the fault is what these tests are about.
fn keep_up(since: Instant, seconds: u64) {
    std::thread::sleep(Duration::from_secs(seconds).saturating_sub(since.elapsed()));
}

fn backdate_config(mac: &Mac, seconds: u64) {
    let config = File::open(mac.state().join("config.json")).unwrap();
    config.set_modified(SystemTime::now() - Duration::from_secs(seconds)).unwrap();
}

#[test]
fn waiters_wait_through_a_long_lock_and_are_served_in_order() {
    let mac = Mac::with_phones(1);
    let held = mac.claim("--class phone --label first");
    let waiters = queue_three(&mac, "");
    let (lock, locked) = (lock_database(&mac), Instant::now());
    await_news(&waiters, &format!("{LOCKED}, which process {} ", std::process::id()));
    keep_up(locked, 14);
    drop(lock);
    mac.release(&held);
    waiters.into_iter().for_each(|waiter| drop(waiter.finish().ok()));
    assert_eq!(column(&mac.json("history")["claims"], "label"), ["c", "b", "a", "first"]);
}

#[test]
fn take_pause_and_a_run_on_a_claim_wait_for_the_lock_as_long_as_they_were_told_to() {
    let mac = Mac::with_phones(2);
    let run = format!("run --claim {} --wait=60s -- true", mac.claim("--device p2").id);
    let lock = lock_database(&mac);
    let waiting = ["take p1", "pause --class ios --wait", &run].map(|command| mac.spawn(command));
    await_news(&waiting, LOCKED);
    let locked = Instant::now();
    let refusal = mac.refused("take p1 --wait=1s", "storage");
    assert!(refusal.contains("locked for") && !refusal.contains("least 10s"), "{refusal}");
    keep_up(locked, 13);
    drop(lock);
    waiting.into_iter().for_each(|command| drop(command.finish().ok()));
}

#[test]
#[ignore = "needs Linux"]
fn a_new_request_waits_until_it_can_open_the_database() {
    let mac = Mac::with_phones(1);
    mac.json("list");
    // Its output goes to files too, so the limit leaves room for that, and none for the -shm.
    let limited = |command| {
        let script = format!("trap '' XFSZ; ulimit -S -f 8; exec simbroker {command}");
        Running::start(mac.program("/bin/sh").args(["-c", &script]))
    };
    assert_has(&limited("claim --class phone --wait=1s --json").finish().error("storage"), &["full"]);
    let run = limited("run --class phone -- true");
    await_news(std::slice::from_ref(&run), FAULT);
    let lift = format!("PATH=/usr/bin:/bin prlimit --pid {} --fsize=unlimited", run.pid());
    mac.sh(&lift).ok();
    run.finish().ok();
}

#[test]
fn a_newcomer_passes_nobody_whom_a_lock_has_kept_silent() {
    let mac = Mac::with_phones(3);
    let holder = mac.holder();
    for _ in 0..3 {
        mac.claim(&format!("--class phone --pid {}", holder.pid()));
    }
    let waiters = [(); 3].map(|()| mac.enqueue("claim --class phone --wait=forever"));
    let (lock, locked) = (lock_database(&mac), Instant::now());
    holder.kill();
    await_news(&waiters, LOCKED);
    keep_up(locked, 11);
    // They are stopped only so that the newcomer is sure to be the first to get the lock.
    let folder = File::open(mac.state()).unwrap();
    folder.lock().unwrap();
    waiters.iter().for_each(|waiter| waiter.signal(Signal::SIGSTOP));
    until("they have stopped", || waiters.iter().all(|waiter| is_stopped(waiter.pid())));
    folder.unlock().unwrap();
    drop(lock);
    let newcomer = mac.run("claim --class phone --json");
    waiters.iter().for_each(|waiter| waiter.signal(Signal::SIGCONT));
    newcomer.error("busy");
    waiters.into_iter().for_each(|waiter| drop(waiter.finish().ok()));
}

#[test]
fn a_wait_for_the_lock_ends_with_the_callers_own_limit_or_a_signal() {
    let mac = Mac::with_phones(1);
    mac.claim("--class phone");
    let queued = mac.enqueue("claim --class phone --wait=forever");
    let _lock = lock_database(&mac);
    let waiters = [queued, mac.spawn("run --class phone -- true"), mac.spawn("claim --class phone")];
    let limited = mac.spawn("claim --class phone --wait=2s --json");
    await_news(&waiters[1..], LOCKED);
    let [queued, run, no_wait] = waiters;
    // Had it sat out its 10 s, it would exit 1.
    no_wait.signal(Signal::SIGINT);
    assert_eq!(no_wait.finish().status, 130);
    for waiter in [queued, run] {
        await_news(std::slice::from_ref(&waiter), LOCKED);
        waiter.signal(Signal::SIGINT);
        assert_eq!(waiter.finish().status, 130);
    }
    let refusal = limited.finish().error("storage");
    assert_has(&refusal, &[&format!("process {} (", std::process::id()), "locked for"]);
    assert!(!refusal.contains("least 10s"), "{refusal}");
}

#[test]
fn a_wait_for_the_lock_ends_although_its_holder_goes_on_writing() {
    let mac = Mac::with_phones(2);
    mac.claim("--class phone");
    let lock = lock_database(&mac);
    lock.execute_batch("CREATE TABLE imported (x)").unwrap();
    let mut claim = mac.spawn("claim --class phone --wait=1s --json");
    until("the wait ends", || {
        // A long import writes to the log like this, well before it commits.
        lock.execute_batch("INSERT INTO imported VALUES (1)").unwrap();
        lock.cache_flush().unwrap();
        claim.has_exited()
    });
    assert_has(&claim.finish().error("storage"), &[&format!("process {} (", std::process::id())]);
}

#[test]
#[ignore = "needs Linux, and the right to mount"]
fn waiters_wait_through_a_full_disk_and_are_served_in_order() {
    let script = r#"
        await() { until grep -qs "$1" $2; do sleep 0.05; done; }
        mount -t tmpfs -o size=1m small .simbroker || exit
        echo "{\"devices\": {\"phone\": [\"p1\"]}}" > .simbroker/config.json
        sleep 600 & holder=$!
        simbroker claim --class phone --label first --pid $holder > /dev/null
        for label in a b c; do
            simbroker run --class phone --label $label -- true 2> $label.log &
            await position $label.log
        done
        head -c 2M /dev/zero > .simbroker/filler
        simbroker list --json > list.json
        kill $holder
        for label in a b c; do await full $label.log; done
        sleep 11
        rm .simbroker/filler
        simbroker claim --class phone --label newcomer --wait=forever > /dev/null
        wait
        simbroker history --json"#;
    let mac = Mac::with_phones(1);
    let ran = mac.sh(&format!("unshare --mount sh -c '{script}'"));
    assert_eq!(column(&ran.json()["claims"], "label"), ["newcomer", "c", "b", "a", "first"]);
    assert_has(&fs::read_to_string(mac.home.join("list.json")).unwrap(), &[r#""position":3"#]);
}

#[test]
#[ignore = "needs Linux, and the right to mount"]
fn a_request_waits_through_a_disk_that_fills_during_its_boot() {
    let script = r#"
        await() { until grep -qs "$1" $2; do sleep 0.05; done; }
        mkdir -p .simbroker && mount -t tmpfs -o size=1m small .simbroker || exit
        echo "{\"capacity\": 1}" > .simbroker/config.json
        simbroker run --label booting -- true 2> booting.log & booting=$!
        await "held migration" .fake/journal
        simbroker run --label later -- true 2> later.log & later=$!
        await position later.log
        head -c 2M /dev/zero > .simbroker/filler
        await full later.log
        rm .fake/hold-migration
        await full booting.log
        rm .simbroker/filler
        wait $booting && wait $later && simbroker history --json"#;
    let mac = Mac::unconfigured();
    mac.hold("migration");
    let ran = mac.sh(&format!("unshare --mount sh -c '{script}'"));
    assert_eq!(column(&ran.json()["claims"], "label"), ["later", "booting", "booting"]);
}

#[test]
#[ignore = "needs Linux, and the right to mount"]
fn a_run_on_a_claim_waits_through_a_disk_that_is_full_before_and_during_its_boot() {
    let script = r#"
        await() { until grep -qs "$1" $2; do sleep 0.05; done; }
        mkdir -p .simbroker && mount -t tmpfs -o size=1m small .simbroker || exit
        eval "$(simbroker claim --env)"
        head -c 2M /dev/zero > .simbroker/filler
        simbroker run --claim $SIMBROKER_CLAIM_ID --wait=60s -- echo ran 2> run.log & run=$!
        await full run.log
        rm .simbroker/filler
        await "held migration" .fake/journal
        # The same news is not printed twice in a row, and the first fault may have come after the boot began.
        until tail -n 1 run.log | grep -q booting; do sleep 0.05; done
        head -c 2M /dev/zero > .simbroker/filler
        rm .fake/hold-migration
        until [ $(grep -c full run.log) -ge 2 ]; do sleep 0.05; done
        rm .simbroker/filler
        wait $run"#;
    let mac = Mac::unconfigured();
    mac.hold("migration");
    assert_eq!(mac.sh(&format!("unshare --mount sh -c '{script}'")).ok(), "ran\n");
    assert!(mac.is_booted(&mac.simulators()[0].udid));
}

#[test]
fn a_capacity_that_is_lowered_during_the_wait_for_the_lock_holds() {
    let (mac, _) = Mac::with_iphones(2);
    mac.config(r#"{"capacity": 2}"#);
    mac.claim("");
    let lock = lock_database(&mac);
    let claim = mac.spawn("claim --json");
    await_news(std::slice::from_ref(&claim), LOCKED);
    mac.config(r#"{"capacity": 1}"#);
    drop(lock);
    claim.finish().error("busy");
}

#[test]
fn a_waiter_sees_an_edit_that_keeps_the_configs_size_and_time() {
    let mac = Mac::unconfigured();
    let (path, written) = (mac.state().join("config.json"), Instant::now());
    mac.config(r#"{"capacity": 1, "memory": {"budget_gb": 0}}"#);
    mac.claim("");
    // Only an older file is known by its `stat`.
    keep_up(written, 3);
    let waiter = mac.enqueue("claim --wait=forever");
    let modified = path.metadata().unwrap().modified().unwrap();
    let file = File::options().write(true).open(&path).unwrap();
    file.write_all_at(br#"{"capacity": 2"#, 0).and_then(|()| file.set_modified(modified)).unwrap();
    waiter.finish().ok();
}

#[test]
fn a_waiter_does_not_start_gc_over_and_over_for_a_stop_that_cannot_be_done() {
    let (mac, udids) = Mac::with_iphones(1);
    mac.config(r#"{"idle_shutdown_seconds": 0.001, "devices": {"phone": ["p1"]}}"#);
    mac.release(&mac.claim("--boot"));
    mac.claim("--class phone");
    mac.reply("shutdown", 1, "", "CoreSimulatorService connection became invalid.");
    let tries = || mac.logged("call ").iter().filter(|call| call.contains("simctl shutdown")).count();
    // The first leaves the stop owed.
    let [owed, before] = [(); 2].map(|()| {
        mac.run("gc");
        tries()
    });
    assert!(owed > 0 && mac.is_booted(&udids[0]));

    mac.refused("claim --class phone --wait=4s", "busy");
    until("its gc has tried", || tries() > before);
    let (by_waiter, by_one_gc) = (tries() - before, before - owed);
    assert!(by_waiter <= by_one_gc, "{by_waiter} tries, where one gc makes {by_one_gc}");
}

#[test]
fn waiters_wait_through_a_typo_in_the_config_but_a_new_command_does_not_wait() {
    let mac = Mac::with_phones(1);
    let held = mac.claim("--class phone --label first");
    let waiters = queue_three(&mac, "");
    let limited = mac.enqueue("claim --class phone --wait=5s --json");
    mac.config(r#"{"devices": {"phone": ["p1"]}"#);
    mac.release(&held);
    await_news(&waiters, FAULT);
    assert_has(&waiters[0].stderr(), &["config.json:1:"]);
    mac.refused("claim --class phone --wait=forever", "config");
    limited.finish().error("config");
    assert_eq!(mac.sql("SELECT count(*) FROM claim_history"), ["1"]);

    mac.config(r#"{"devices": {"phone": ["p1"]}}"#);
    waiters.into_iter().for_each(|waiter| drop(waiter.finish().ok()));
    assert_eq!(column(&mac.json("history")["claims"], "label"), ["c", "b", "a", "first"]);
}

#[test]
fn a_config_that_is_being_saved_erases_nothing_outside_the_pool() {
    const SETTINGS: &str = r#"{"capacity": 1, "models": ["iPhone 1"]}"#;
    for (save, state) in [(": >", "empty"), ("echo '// {' >", "empty"), ("rm", "missing")] {
        let (mac, udids) = Mac::with_iphones(3);
        mac.config(SETTINGS);
        let mut client = Client::connect(mac.command("mcp"));
        let held = Claim::from(&client.call("claim_simulator", json!({})));
        let waiter = mac.enqueue("claim --erase --wait=forever --json");
        mac.sh(&format!("{save} .simbroker/config.json")).ok();
        let refusal = client.call("claim_simulator", json!({ "wait_seconds": 0 }));
        assert_eq!(refusal["error"]["code"], "config", "{refusal}");
        await_news(std::slice::from_ref(&waiter), &format!("has just become {state}"));

        mac.config(SETTINGS);
        mac.release(&held);
        assert_eq!(waiter.finish().json()["udid"], udids[0]);
        assert_eq!(mac.logged("erased"), [udids[0].clone()]);
    }
}

#[test]
fn a_config_that_stays_empty_means_the_defaults() {
    let (mac, _) = Mac::with_iphones(2);
    mac.config(r#"{"capacity": 1}"#);
    mac.claim("");
    let waiter = mac.enqueue("claim --wait=forever");
    mac.config("");
    await_news(std::slice::from_ref(&waiter), FAULT);
    backdate_config(&mac, 10);
    waiter.finish().ok();
}

#[test]
fn a_short_wait_is_not_spent_on_a_tool_that_hangs() {
    let (mac, _) = Mac::with_iphones(1);
    mac.json("devices");
    mac.sql("UPDATE listings SET asked_at = 0");
    mac.hold("list");
    let ran = mac.run("claim --wait=3s");
    ran.ok();
    // With no --wait, the tool gets 10 s.
    assert_has(&ran.stderr, &["using the cached list"]);
    assert!(
        ran.stderr.contains(" 1s") || ran.stderr.contains(" 2s") || ran.stderr.contains("ms"),
        "{ran:#?}"
    );
}

#[test]
fn a_new_command_waits_for_a_config_that_has_just_been_emptied() {
    let (mac, _) = Mac::with_iphones(2);
    mac.config(r#"{"capacity": 1}"#);
    mac.claim("");
    mac.config("");
    let emptied = mac.state().join("config.json").metadata().unwrap().modified().unwrap();
    mac.claim("");
    let granted = &mac.sql("SELECT max(created_at) FROM claims")[0];
    let granted = SystemTime::UNIX_EPOCH + Duration::from_millis(granted.parse::<u64>().unwrap() + 1);
    assert!(granted >= emptied + Duration::from_secs(1));
}
