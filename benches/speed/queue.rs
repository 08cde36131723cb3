//! Waiters: how soon they are served, and what they cost.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::measure::{note, output, race, scaled, timed};
use crate::rig::{CURRENT, Rig, SETTLE, compare};
use crate::support::until_within;

pub fn handover() {
    let with_one_slot = |binary: &Path| {
        let rig = Rig::fresh(binary, 70).warmed_up(1);
        rig.config(r#"{"capacity": 1}"#);
        rig
    };
    let rig = with_one_slot(&CURRENT);
    let start = |command: &mut Command| {
        let child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(SETTLE);
        child
    };
    // From the start of `let_go`, which is a process or a kill, to the waiter's exit.
    let until_served = |mut waiter: Child, let_go: &mut dyn FnMut() -> Option<Child>| {
        let began = Instant::now();
        let releaser = let_go();
        assert!(waiter.wait().unwrap().success());
        let taken = began.elapsed();
        releaser.map(|mut releaser| releaser.wait().unwrap());
        (taken, waiter.wait_with_output().unwrap().stdout)
    };
    let brokered = |rig: &Rig, by_kill: bool| {
        let mut holder = start(&mut rig.program("/bin/cat"));
        let mut release =
            rig.command(&format!("release {}", rig.claim_id(&format!("--pid {}", holder.id()))));
        release.stdout(Stdio::null());
        let waiter = enqueue(rig.command("claim --json --wait=forever").stdout(Stdio::piped()));
        std::thread::sleep(SETTLE);
        let (taken, claim) = until_served(waiter, &mut || {
            if by_kill { holder.kill().map(|()| None) } else { release.spawn().map(Some) }.unwrap()
        });
        rig.release(&(&serde_json::from_slice::<Value>(&claim).unwrap()).into());
        holder.wait().unwrap();
        taken
    };
    let flock_released = || {
        let lock = File::create(rig.home.join("lock")).unwrap();
        lock.lock().unwrap();
        let mut unlock = rig.flock(&["--unlock", "0"]);
        unlock.stdin(lock);
        until_served(start(&mut rig.flock(&["lock", "true"])), &mut || unlock.spawn().ok()).0
    };
    let flock_killed = || {
        let mut holder = start(&mut rig.flock(&["--no-fork", "lock", "cat"]));
        let (taken, _) = until_served(start(&mut rig.flock(&["lock", "true"])), &mut || {
            holder.kill().map(|()| None).unwrap()
        });
        holder.wait().unwrap();
        taken
    };
    let [released, base_released, killed, base_killed] =
        race(100, [&|| brokered(&rig, false), &flock_released, &|| brokered(&rig, true), &flock_killed]);
    released.report("from a release to the waiter's exit, against flock", Some(&base_released));
    killed.report("from kill -9 to the waiter's exit, against flock", Some(&base_killed));
    compare("from a release to the waiter's exit", 100, with_one_slot, |rig| brokered(rig, false));
    compare("from kill -9 to the waiter's exit", 100, with_one_slot, |rig| brokered(rig, true));
}

/// Fills the three slots, and queues `count` runs behind them. Gives the command that frees the slots.
fn queue_up(rig: &Rig, count: usize) -> (Command, Vec<Child>) {
    queue_up_with(rig, (0..count).map(|_| String::new()))
}

/// The same, with a run for each of these options.
fn queue_up_with(rig: &Rig, options: impl Iterator<Item = String>) -> (Command, Vec<Child>) {
    let held = [(); 3].map(|()| rig.claim_id(""));
    let waiters = options
        .map(|options| enqueue(&mut rig.command(&format!("run --no-boot {options} -- true"))))
        .collect();
    (rig.command(&format!("release {}", held.join(" "))), waiters)
}

fn enqueue(command: &mut Command) -> Child {
    let mut waiter = command.stderr(Stdio::piped()).spawn().unwrap();
    // Its first line says that it is in the queue.
    BufReader::new(waiter.stderr.take().unwrap()).read_line(&mut String::new()).unwrap();
    waiter
}

fn serve(mut release: Command, waiters: Vec<Child>) {
    output(&mut release);
    let statuses = waiters.into_iter().map(|mut waiter| waiter.wait().unwrap());
    let failures: Vec<_> = statuses.filter(|status| !status.success()).collect();
    assert!(failures.is_empty(), "{} waiters failed, the first with {}", failures.len(), failures[0]);
}

pub fn idle() {
    let rig = Rig::new(70);
    let (release, waiters) = queue_up(&rig, 100);
    let thread_nanos = |thread: std::io::Result<std::fs::DirEntry>| -> f64 {
        let stat = std::fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap();
        stat.split(' ').next().unwrap().parse().unwrap()
    };
    let nanos = |waiter: &Child| -> f64 {
        std::fs::read_dir(format!("/proc/{}/task", waiter.id())).unwrap().map(thread_nanos).sum()
    };
    let before: f64 = waiters.iter().map(nanos).sum();
    let span = timed(|| std::thread::sleep(Duration::from_secs(scaled(30) as u64)));
    let share = (waiters.iter().map(nanos).sum::<f64>() - before) / span.as_nanos() as f64;
    println!("{:68} {:6.2}% of a core", "CPU of 100 idle waiters", share * 100.0);
    serve(release, waiters);
}

pub fn drain() {
    let per_grant = |binary: &Path, count: usize| {
        let rig = Rig::fresh(binary, 70).warmed_up(3);
        let (release, waiters) = queue_up(&rig, count);
        timed(|| serve(release, waiters)) / count as u32
    };
    let [hundred, thousand] =
        race(5, [&|| per_grant(&CURRENT, scaled(100)), &|| per_grant(&CURRENT, scaled(1000))]);
    thousand.report("time per grant draining 1,000 waiters, against 100", Some(&hundred));
    compare("time per grant draining 100 waiters", 10, Path::to_owned, |binary| {
        per_grant(binary, scaled(100))
    });
}

pub fn different_needs() {
    let count = scaled(120);
    let drain = |is_alike: bool| {
        let rig = Rig::fresh(&CURRENT, count + 3);
        rig.config(r#"{"models": ["*"]}"#);
        let option = |udid| if is_alike { String::new() } else { format!("--device {udid}") };
        let (release, waiters) = queue_up_with(&rig, rig.udids[..count].iter().map(option));
        timed(|| serve(release, waiters))
    };
    let [alike, different] = race(5, [&|| drain(true), &|| drain(false)]);
    different.report("draining 120 waiters for a device each, against 120 alike", Some(&alike));
}

/// A long queue, on a machine whose processors are taken.
pub fn overload() {
    let (rig, count, is_over) = (Rig::new(70), scaled(2000), AtomicBool::new(false));
    let log = File::options().create(true).append(true).open(rig.home.join("stderr")).unwrap();
    let held = [(); 3].map(|()| rig.claim_id(""));
    let mut waiters: Vec<Child> = Vec::new();
    let mut statuses = Vec::new();
    let mut drained_in = Duration::ZERO;
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    std::hint::spin_loop();
                }
            });
        }
        let serve_all = || {
            for _ in 0..count {
                let mut run = rig.command("run --no-boot -- true");
                waiters.push(run.stdout(Stdio::null()).stderr(log.try_clone().unwrap()).spawn().unwrap());
            }
            until_within(Duration::from_mins(10), "each is in the queue or has failed", || {
                let queued: usize = rig.sql("SELECT count(*) FROM waiters")[0].parse().unwrap();
                queued + waiters.iter_mut().filter_map(|waiter| waiter.try_wait().unwrap()).count() >= count
            });
            // Long enough for every waiter to show a few times that it is alive.
            std::thread::sleep(Duration::from_secs(scaled(10) as u64));
            drained_in = timed(|| {
                output(&mut rig.command(&format!("release {}", held.join(" "))));
                statuses.extend(waiters.iter_mut().map(|waiter| waiter.wait().unwrap()));
            });
        };
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(serve_all));
        is_over.store(true, Relaxed);
        waiters.iter_mut().for_each(|waiter| drop(waiter.kill()));
        outcome.unwrap();
    });
    let served = statuses.iter().filter(|status| status.success()).count();
    let said = std::fs::read_to_string(rig.home.join("stderr")).unwrap();
    let locked = said.lines().filter(|line| line.contains("locked")).count();
    note(
        "2,000 waiters beside two busy loops",
        format!("{served} of {count} served in {drained_in:.1?}, {locked} told \"locked\""),
    );
}
