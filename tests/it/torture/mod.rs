//! Real CLI and MCP processes under SIGKILL and SIGSTOP, with device tools that fail and hang.
//!
//! `TORTURE_OPERATIONS` sets the length, and `TORTURE_SEED` what each client does and when it is hit.

mod cancel;
mod checker;

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::json;

use self::checker::{Seen, Visit};
use crate::support::world::Chaos;
use crate::support::{Claim, Client, Mac, Ran, Running, until_within};

const CLIENTS: u64 = 6;

#[derive(Default)]
struct Tally {
    operations: AtomicUsize,
    kills: AtomicUsize,
    stops: AtomicUsize,
    cancelled_jobs: AtomicUsize,
}

struct Caller<'a> {
    mac: &'a Mac,
    udids: &'a [String],
    tally: &'a Tally,
    seen: &'a Mutex<Seen>,
    random: fastrand::Rng,
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

#[test]
fn the_promises_hold_under_torture() {
    let (operations, seed) = (setting("TORTURE_OPERATIONS", 600) as usize, setting("TORTURE_SEED", 1));
    let (mac, udids) = Mac::with_iphones(6);
    mac.install("bin/tool");
    mac.install_sdk("Android/Sdk");
    ["Pixel_A", "Pixel_B"].iter().for_each(|avd| mac.add_avd(avd, 35));
    mac.config(r#"{"grace_seconds": 0, "idle_shutdown_seconds": 0.2}"#);
    let outsiders_device = &udids[0];
    // Known as shut down first, so that the broker has to judge whose boot it is.
    mac.json("devices");
    mac.sh(&format!("xcrun simctl boot {outsiders_device}")).ok();
    // Only a long run has the time for hangs that outlast a listing's deadline.
    let hang_for = Duration::from_secs(if operations > 10_000 { 15 } else { 1 });
    mac.set_chaos(&Chaos { seed, fail: 25, hang: 3, hang_for });

    let (tally, seen, began) = (Tally::default(), Mutex::default(), Instant::now());
    std::thread::scope(|scope| {
        for number in 0..CLIENTS {
            let random = fastrand::Rng::with_seed(seed * CLIENTS + number);
            let mut client = Caller { mac: &mac, udids: &udids, tally: &tally, seen: &seen, random };
            scope.spawn(move || {
                while client.tally.operations.load(Relaxed) < operations {
                    client.act();
                }
            });
        }
    });
    mac.set_chaos(&Chaos { seed, fail: 0, hang: 0, hang_for });
    let seen: Seen = seen.into_inner().unwrap();
    checker::check(&mac, &seen, outsiders_device);
    assert!(tally.kills.load(Relaxed) >= operations / 20, "too few kills found their mark");
    assert!(tally.cancelled_jobs.load(Relaxed) >= operations / 50, "too few jobs were cancelled at work");
    println!(
        "seed {seed}: {:?} operations, {:?} kills, {:?} stops, {:?} cancelled jobs, {} tool failures, {} tool hangs, {} claims, {} seen by clients, in {:.0?}",
        tally.operations,
        tally.kills,
        tally.stops,
        tally.cancelled_jobs,
        mac.logged("chaos fail").len(),
        mac.logged("chaos hang").len(),
        mac.sql("SELECT count(*) FROM claim_history")[0],
        seen.visits.len(),
        began.elapsed()
    );
}

impl Caller<'_> {
    fn act(&mut self) {
        match self.random.u8(..13) {
            0..4 => self.claim_by_cli(),
            4..6 => self.claim_by_mcp(),
            6..8 => self.run_job(),
            8 => self.claim_and_forget(),
            9..11 => {
                let number = self.tally.operations.fetch_add(2, Relaxed);
                let cancelled = cancel::cancel_a_job(self.mac, number, &mut self.random);
                self.tally.cancelled_jobs.fetch_add(cancelled.into(), Relaxed);
            }
            _ => {
                let command = self.random.choice(["gc", "list"]).unwrap();
                let ran = self.command(command);
                assert!([0, -9].contains(&ran.status), "{ran:#?}");
            }
        }
    }

    fn run_job(&mut self) {
        let (options, devices) = match self.random.u8(..6) {
            0 => ("--need ios --need android".to_owned(), "{udid_1} {udid_2}"),
            1 => ("--priority low".to_owned(), "{udid}"),
            _ => (self.options(), "{udid}"),
        };
        let ran = self.command(&format!("--json run {options} -- job run 3 {devices}"));
        let tool_failed = ran.status == 125 && ran.stderr.contains(r#""code":"device""#);
        assert!([0, -9].contains(&ran.status) || tool_failed, "{ran:#?}");
    }

    /// Leaves a claim with no holder, to expire or be revoked.
    fn claim_and_forget(&mut self) {
        let ran = self.command("claim --json --ttl 40ms");
        let expired_unconfirmed = ran.status == 5 && ran.stderr.contains("(expired)");
        assert!([0, 3, -9].contains(&ran.status) || expired_unconfirmed, "{ran:#?}");
        if ran.status == 0 && self.random.bool() {
            let revoked = self.command(&format!("revoke {}", Claim::from(&ran.json()).id));
            assert!([0, -9].contains(&revoked.status), "{revoked:#?}");
        }
    }

    fn options(&mut self) -> String {
        match self.random.u8(..12) {
            0 => "--class android".to_owned(),
            1 => "--erase".to_owned(),
            2..5 => format!("--device {}", self.random.choice(self.udids).unwrap()),
            _ => String::new(),
        }
    }

    fn command(&mut self, arguments: &str) -> Ran {
        self.tally.operations.fetch_add(1, Relaxed);
        let mut running = self.mac.spawn(arguments);
        self.kill_or_stop(&mut running);
        until_within(Duration::from_mins(5), arguments, || running.has_exited());
        running.finish()
    }

    /// Now and then kills the process, or stops it for a moment. Tells whether it was killed.
    fn kill_or_stop(&mut self, running: &mut Running) -> bool {
        let (fate, delay) = (self.random.u8(..100), self.random.f64().powi(3));
        if fate >= 25 {
            return false;
        }
        std::thread::sleep(Duration::from_millis(120).mul_f64(delay));
        if running.has_exited() {
            return false;
        } else if fate < 20 {
            self.tally.kills.fetch_add(1, Relaxed);
            running.signal(Signal::SIGKILL);
            return true;
        }
        self.tally.stops.fetch_add(1, Relaxed);
        running.signal(Signal::SIGSTOP);
        std::thread::sleep(Duration::from_millis(self.random.u64(..60)));
        running.signal(Signal::SIGCONT);
        false
    }

    /// Drives the device while it does `meanwhile` and a moment longer, and notes when.
    fn visit(
        &mut self,
        claim: &Claim,
        asked: Instant,
        queued: Option<Instant>,
        meanwhile: impl FnOnce(&mut Self),
    ) {
        let from = Instant::now();
        let using = self.mac.begin_use(&claim.udid, &claim.id);
        meanwhile(self);
        std::thread::sleep(Duration::from_millis(self.random.u64(..8)));
        using.unlock().unwrap();
        self.seen.lock().unwrap().visits.push(Visit {
            claim: claim.clone(),
            asked,
            queued,
            from,
            to: Instant::now(),
        });
    }

    fn claim_by_cli(&mut self) {
        let (holder, options, asked) = (self.mac.holder(), self.options(), Instant::now());
        let boot = if self.random.bool() { "--boot" } else { "" };
        let arguments =
            format!("claim --json --wait=forever --ttl 1ms --pid {} {options} {boot}", holder.pid());
        let mut queued = None;
        let ran = if options.is_empty() && self.random.bool() {
            // Left in peace and watched, so that its place in the queue can be checked.
            self.tally.operations.fetch_add(1, Relaxed);
            let mut running = self.mac.spawn(&arguments);
            until_within(Duration::from_mins(5), &arguments, || {
                queued =
                    queued.or_else(|| running.stderr().contains("waiting at position").then(Instant::now));
                running.has_exited()
            });
            running.finish()
        } else {
            self.command(&arguments)
        };
        assert!([0, 7, -9].contains(&ran.status), "{ran:#?}");
        if ran.status != 0 {
            return;
        }
        let claim = Claim::from(&ran.json());
        self.visit(&claim, asked, queued, |client| {
            let verb = client.random.choice(["check", "renew"]).unwrap();
            let kept = client.command(&format!("{verb} {}", claim.id));
            assert!([0, -9].contains(&kept.status), "promise 5: a live holder lost its claim: {kept:#?}");
        });
        let has_ended = if self.random.u8(..5) == 0 {
            holder.kill().status == -9
        } else {
            self.command(&format!("release {}", claim.id)).status == 0
        };
        if has_ended {
            let late = self.command(&format!("renew {}", claim.id));
            assert!([5, -9].contains(&late.status), "promises 3 and 5: a claim outlived its end: {late:#?}");
            let again = self.command(&format!("release {}", claim.id));
            assert!([0, -9].contains(&again.status), "{again:#?}");
        }
    }

    fn claim_by_mcp(&mut self) {
        let mut client = Client::connect(self.mac.command("mcp"));
        for _ in 0..3 {
            let (asked, boot) = (Instant::now(), self.random.bool());
            let Some(answer) =
                self.call(&mut client, "claim_simulator", json!({ "wait_seconds": 600, "boot": boot }))
            else {
                return;
            };
            if answer["error"].is_object() {
                assert!(
                    ["device", "pending"].contains(&answer["error"]["code"].as_str().unwrap()),
                    "{answer}"
                );
                break;
            }
            let claim = Claim::from(&answer);
            self.visit(&claim, asked, None, |_| {});
            if self.random.u8(..4) == 0 {
                break;
            }
            let Some(answer) = self.call(&mut client, "release_simulator", json!({ "claim_id": claim.id }))
            else {
                return;
            };
            assert_eq!(answer["released"], true, "promise 5: a live server lost its claim");
        }
        client.close().ok();
    }

    /// Gives nothing if the server was killed.
    fn call(
        &mut self,
        client: &mut Client,
        tool: &str,
        arguments: serde_json::Value,
    ) -> Option<serde_json::Value> {
        self.tally.operations.fetch_add(1, Relaxed);
        let call = client.begin(tool, arguments);
        (!self.kill_or_stop(&mut client.server)).then(|| client.content(call))
    }
}
