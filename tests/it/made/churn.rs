//! Worktrees come and go on a Mac with no config, while simbroker's processes are killed at random. All is
//! judged at the fake devices.

use std::fs;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::{add_used, assert_only_made_devices_were_touched, avds, remove_worktree};
use crate::support::{Mac, Running, until, until_within};
use crate::workspaces::scene::*;

const AT_ONCE: u64 = 8;
const MAX_SIMULATORS: usize = 12;
const MAX_AVDS: usize = 6;

/// It leaves its worktree's number on the device, and fails if it finds another there.
const JOB: &str = r#"folder=$HOME/.android/avd/$SIMBROKER_UDID.avd
    [ "$SIMBROKER_CLASS" = ios ] && folder=$HOME/Library/Developer/CoreSimulator/Devices/$SIMBROKER_UDID/data
    owners=$(ls "$folder" | grep '^owner-' || true)
    [ "${owners:-owner-$0}" = "owner-$0" ] || { echo "promise 9: $0 found $owners" >&2; exit 9; }
    [ "$SIMBROKER_SAME_DEVICE" = 0 ] || [ -n "$owners" ] || [ -e killed ] || { echo "same_device, with no data" >&2; exit 9; }
    : > "$folder/owner-$0" && exec job "$0" 5 "$SIMBROKER_UDID""#;

#[derive(Default)]
struct Counts {
    worktrees: AtomicU64,
    kills: AtomicU64,
    kills_while_making: AtomicU64,
    kills_while_deleting: AtomicU64,
}

#[test]
fn forty_worktrees_come_and_go() {
    churn(40);
}

#[test]
#[ignore = "takes minutes"]
fn two_hundred_worktrees_come_and_go() {
    churn(200);
}

fn churn(worktrees: u64) {
    let mac = Mac::unconfigured();
    mac.install_sdk("Android/Sdk");
    mac.add_avd("Pixel_8", 35);
    add_used(&mac, "iPhone 16", "iOS-26-0");
    mac.add_simulator("iPhone 15", "iOS-18-2");
    mac.sh(&format!("xcrun simctl boot {}", mac.add_simulator("Debugging", "iOS-26-0"))).ok();
    let personal: Vec<_> =
        mac.simulators().into_iter().map(|it| it.udid).chain(["Pixel_8".to_owned()]).collect();
    let before = mac.journal().len();

    let counts = Counts::default();
    std::thread::scope(|scope| {
        for lane in 0..AT_ONCE {
            let (mac, counts) = (&mac, &counts);
            scope.spawn(move || {
                while let number = counts.worktrees.fetch_add(1, Relaxed)
                    && number < worktrees
                {
                    // A lane's worktrees are all at one path.
                    live_and_go(mac, &format!("lane{lane}"), number, counts);
                }
            });
        }
    });

    until("no chore is left", || {
        mac.database().execute("UPDATE chores SET due = 0 WHERE worker IS NULL", []).unwrap();
        mac.run("gc").ok();
        mac.sql("SELECT udid FROM chores UNION ALL SELECT udid FROM active_claims").is_empty()
    });
    assert_only_made_devices_were_touched(&mac, &personal, before);
    assert_eq!(mac.logged("VIOLATION"), [""; 0]);
    let most = mac.logged("simulators ").iter().map(|count| count.parse::<usize>().unwrap()).max().unwrap();
    assert_eq!(most, MAX_SIMULATORS + 3, "the person has three");

    let Counts { kills, kills_while_making, kills_while_deleting, .. } = counts;
    println!("{kills:?} kills, {kills_while_making:?} while making, {kills_while_deleting:?} while deleting");
    assert!(kills_while_making.into_inner() > 0 && kills_while_deleting.into_inner() > 0);
}

fn live_and_go(mac: &Mac, name: &str, number: u64, counts: &Counts) {
    let mut random = fastrand::Rng::with_seed(number);
    let class = if number % 4 == 3 { "android" } else { "ios" };
    let start = || {
        let mut run = command_in(mac, name, &format!("run --class {class} -- sh -c"));
        Running::start(run.args([JOB, &number.to_string()]))
    };
    if random.u8(..4) > 0 {
        // A killed job may have been handed its device, and have left nothing on it.
        fs::write(format!("{}/killed", worktree(mac, name)), "").unwrap();
        kill_at_random(start(), &mut random, counts);
    }
    for _ in 0..2 {
        let mut run = start();
        until_within(Duration::from_mins(5), "the job is done", || run.has_exited());
        run.finish().ok();
        let _ = fs::remove_file(mac.home.join(name).join("killed"));
        assert!(avds(mac, ".ini").len() <= MAX_AVDS + 1);
    }
    remove_worktree(mac, name);
    if random.u8(..4) == 0 {
        kill_at_random(mac.spawn("gc"), &mut random, counts);
    }
}

/// Most kills come just after the process has said that it is making or deleting a device.
fn kill_at_random(mut running: Running, random: &mut fastrand::Rng, counts: &Counts) {
    let cue = random.choice(["making", "making", "deleting", "deleting", ""]).unwrap();
    let began = Instant::now();
    while !running.stderr().contains(cue) && !running.has_exited() {
        assert!(began.elapsed() < Duration::from_mins(5), "{}", running.stderr());
        std::thread::sleep(Duration::from_millis(1));
    }
    std::thread::sleep(
        Duration::from_millis(if cue.is_empty() { 200 } else { 30 }).mul_f64(random.f64().powi(2)),
    );
    if running.has_exited() {
        running.finish().ok();
        return;
    }
    running.signal_group(if random.u8(..4) == 0 { Signal::SIGTERM } else { Signal::SIGKILL });
    let said = running.finish().stderr;
    let last = said.lines().rfind(|line| line.starts_with("simbroker: ")).unwrap_or_default();
    counts.kills.fetch_add(1, Relaxed);
    counts.kills_while_making.fetch_add(last.contains("making").into(), Relaxed);
    counts.kills_while_deleting.fetch_add(last.contains("deleting").into(), Relaxed);
}
