//! A client that does one random thing after another, and whose processes are killed and stopped.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::cancel;
use super::part::{Count, LIMIT, Part, Pool, Visit};
use crate::support::{Claim, Client, Ran, Running, until_within};
use crate::workspaces::scene::command_in;

const KILLED: i32 = -9;
const QUEUED: &str = "waiting at position";

pub struct Caller<'a> {
    part: &'a Part,
    random: fastrand::Rng,
    /// The folder of its worktree, where devices are made.
    folder: String,
    /// How many worktrees have been in that folder before the present one.
    generation: u64,
    /// A process to name with `--pid`, which is known to hold nothing.
    holder: Option<Running>,
}

/// A request that has been answered, or is in the queue.
struct Pending {
    running: Running,
    asked: Instant,
    queued: Option<Instant>,
}

impl<'a> Caller<'a> {
    pub fn new(part: &'a Part, number: u64, random: fastrand::Rng) -> Self {
        Self { part, random, folder: format!("tree{number}"), generation: 0, holder: None }
    }

    pub fn act(&mut self) {
        match self.random.u8(..28) {
            0..9 => self.claim_by_cli(),
            9..14 => self.claim_by_mcp(),
            14..16 => self.run_job(),
            16..18 => self.claim_and_forget(),
            18 => self.claim_with_little_space(),
            19 | 20 if !self.part.is_long() || self.random.bool() => {
                let _calm = self.part.calm.read().unwrap();
                let number = self.part.add(Count::Operations, 2);
                let cancelled = cancel::cancel_a_job(&self.part.mac, number, &mut self.random);
                self.part.add(Count::CancelledJobs, cancelled.into());
            }
            26 | 27 if !self.part.is_long() || self.random.bool() => {
                let _calm = self.part.calm.read().unwrap();
                let number = self.part.add(Count::Operations, 2);
                let abandoned = cancel::abandon_a_tool(&self.part.mac, number, &mut self.random);
                self.part.add(Count::AbandonedTools, abandoned.into());
            }
            21 | 22 => self.ask_behind_waiter(),
            23 if self.part.pool == Pool::Made => self.replace_worktree(),
            _ => {
                let command = self.random.choice(["gc", "list"]).unwrap();
                self.command(command, &[0], "");
            }
        }
    }

    /// The old one is moved away, so that the new one's files can't get the same inodes.
    fn replace_worktree(&mut self) {
        let folder = self.part.mac.home.join(&self.folder);
        if folder.exists() {
            self.generation += 1;
            fs::rename(&folder, folder.with_extension(self.generation.to_string())).unwrap();
        }
    }

    fn run_job(&mut self) {
        let (options, devices) = match self.random.u8(..6) {
            0 => ("--need ios --need android".to_owned(), "{udid_1} {udid_2}"),
            1 => ("--priority low".to_owned(), "{udid}"),
            _ => (self.options(), "{udid}"),
        };
        if let Some(ran) = self.command(&format!("run {options} -- job run 3 {devices}"), &[0, 125], "") {
            assert!(ran.status == 0 || error_code(&ran) == "device", "{ran:#?}");
        }
    }

    /// Leaves a claim with no holder, to expire or be revoked.
    fn claim_and_forget(&mut self) {
        let allowed: &[i32] = if self.part.pool == Pool::Made { &[0, 3, 5, 7] } else { &[0, 3, 5] };
        let Some(ran) = self.command("claim --ttl 40ms", allowed, "") else { return };
        assert!(ran.status != 5 || ran.stderr.contains("expired"), "{ran:#?}");
        if ran.status == 0 && self.random.bool() {
            self.command(&format!("revoke {}", Claim::from(&ran.json()).id), &[0], "");
        }
    }

    /// A limit on the size of files makes a write fail partway, as a full disk does.
    fn claim_with_little_space(&mut self) {
        let blocks = self.random.u32(64..200);
        let script =
            format!("trap '' XFSZ; ulimit -f {blocks}; exec simbroker --json claim --class port --ttl 40ms");
        self.part.add(Count::Operations, 1);
        let began = Instant::now();
        let ran = self.part.mac.sh(&script);
        if ran.status == 1 && ran.stderr.contains("free some space") {
            self.part.add(Count::FailedWrites, 1);
        } else {
            self.judge(ran, began, &[0, 3, 5], "");
        }
    }

    fn options(&mut self) -> String {
        match self.random.u8(..16) {
            0 => "--class android".to_owned(),
            1 => "--erase".to_owned(),
            2..5 if self.part.pool == Pool::Made => "--name 'iPhone 15'".to_owned(),
            2..5 => format!("--device {}", self.random.choice(&self.part.udids).unwrap()),
            5..9 => "--class port".to_owned(),
            _ => String::new(),
        }
    }

    fn simbroker(&self, arguments: &str) -> Command {
        match self.part.pool {
            Pool::Lent => self.part.mac.command(arguments),
            Pool::Made => command_in(&self.part.mac, &self.folder, arguments),
        }
    }

    fn start(&self, arguments: &str) -> Running {
        self.part.add(Count::Operations, 1);
        Running::start(&mut self.simbroker(&format!("--json {arguments}")))
    }

    /// Gives nothing if the command was killed, or was refused because of a fault. Any other status
    /// that is not `allowed` breaks the `promise`.
    fn command(&mut self, arguments: &str, allowed: &[i32], promise: &str) -> Option<Ran> {
        let began = Instant::now();
        let mut running = self.start(arguments);
        self.kill_or_stop(&mut running);
        until_within(LIMIT, arguments, || running.has_exited());
        self.judge(running.finish(), began, allowed, promise)
    }

    fn judge(&self, ran: Ran, began: Instant, allowed: &[i32], promise: &str) -> Option<Ran> {
        if ran.status == KILLED {
            return None;
        }
        if ran.status != 0 && self.is_excused(&error_code(&ran), began) {
            assert!(!ran.stderr.contains(QUEUED), "promise 7: a fault cost a waiter its place: {ran:#?}");
            assert!(!ran.stderr.contains("damaged"), "promise 4: {ran:#?}");
            return None;
        }
        assert!(allowed.contains(&ran.status), "{promise} {ran:#?}");
        Some(ran)
    }

    /// Whether a fault since `began` explains the error.
    fn is_excused(&self, code: &str, began: Instant) -> bool {
        let faults = match code {
            "storage" => &self.part.storage_faults,
            "config" => &self.part.config_faults,
            _ => return false,
        };
        if !faults.happened_since(began) {
            return false;
        }
        self.part.add(Count::Refusals, 1);
        // Otherwise quick refusals would make up much of the run.
        until_within(LIMIT, "the fault is over", || !faults.happened_since(Instant::now()));
        true
    }

    /// Now and then kills the process, or stops it for a while. Tells whether it was killed.
    fn kill_or_stop(&mut self, running: &mut Running) -> bool {
        let part = self.part;
        let operations = part.count(Count::Operations);
        // How many find their mark depends on the machine's speed, so the rate makes up for misses.
        let is_kill = part.count(Count::Kills) * 12 < operations && self.random.u8(..3) == 0;
        if !is_kill && self.random.u8(..20) > 0 {
            return false;
        }
        sleep(Duration::from_millis(120).mul_f64(self.random.f64().powi(4)));
        if running.has_exited() {
            return false;
        }
        if is_kill {
            part.add(Count::Kills, 1);
            running.signal(Signal::SIGKILL);
            return true;
        }
        let stop_for = |span| {
            running.signal(Signal::SIGSTOP);
            sleep(span);
            running.signal(Signal::SIGCONT);
        };
        if (part.count(Count::LongStops) + 1) * (part.operations / 3).min(1_000) < operations {
            part.add(Count::LongStops, 1);
            // It may have the write lock.
            part.storage_faults.during(|| stop_for(part.seconds(&mut self.random)));
        } else {
            part.add(Count::ShortStops, 1);
            stop_for(Duration::from_millis(self.random.u64(..60)));
        }
        false
    }

    /// Drives the device while it does `meanwhile` and a moment longer, and notes when.
    fn visit(&mut self, mut visit: Visit, meanwhile: impl FnOnce(&mut Self)) {
        let using = self.part.mac.begin_use(&visit.claim.udid, &visit.claim.id);
        if self.part.pool == Pool::Made {
            self.leave_mark(&visit.claim);
        }
        meanwhile(self);
        sleep(Duration::from_millis(self.random.u64(..4)));
        using.unlock().unwrap();
        visit.to = Instant::now();
        self.part.visits.lock().unwrap().push(visit);
    }

    /// Promise 9: no other worktree has left its mark on the device.
    fn leave_mark(&self, claim: &Claim) {
        let folder = match claim.json["class"].as_str().unwrap() {
            "ios" => {
                assert!(
                    self.part.mac.simulator(&claim.udid).is_some(),
                    "promise 6: {claim:?} has been deleted"
                );
                // The fake's erase leaves no folder if it is killed halfway.
                let folder = self.part.mac.data_folder(&claim.udid);
                fs::create_dir_all(&folder).unwrap();
                folder
            }
            "android" => self.part.mac.avd_home().join(format!("{}.avd", claim.udid)),
            _ => return,
        };
        let (file, own) = (folder.join("mark"), format!("{} {}", self.folder, self.generation));
        let found = fs::read_to_string(&file).unwrap_or_else(|_| own.clone());
        assert_eq!(found, own, "promise 9: {claim:?}");
        fs::write(file, own).unwrap();
    }

    /// Holds one of the three ports and asks for another, while somebody else holds the second and a waiter needs
    /// two. That waiter can be served without the first port, so the checker expects it to go first.
    fn ask_behind_waiter(&mut self) {
        // A second holder in the queue would make it right to pass the waiter.
        let Ok(_only_one) = self.part.waiting_holder.try_lock() else { return };
        let [own, other, waiters] = [(); 3].map(|()| self.part.mac.holder());
        let ask = |holder: &Running, needs: &str| {
            let asked = Instant::now();
            let mut running = self.start(&format!("claim --wait=forever --pid {} {needs}", holder.pid()));
            until_within(LIMIT, needs, || running.stderr().contains(QUEUED) || running.has_exited());
            let queued = running.stderr().contains(QUEUED).then(Instant::now);
            Pending { running, asked, queued }
        };
        let finish = |Pending { mut running, asked, queued }| {
            until_within(LIMIT, "the ports are granted", || running.has_exited());
            let (answer, now) = (self.judge(running.finish(), asked, &[0], "")?.json(), Instant::now());
            for claim in answer["claims"].as_array().unwrap().iter().map(Claim::from) {
                self.part.visits.lock().unwrap().push(Visit {
                    claim,
                    asked,
                    is_plain: true,
                    queued,
                    from: now,
                    to: now,
                });
            }
            Some(())
        };
        if finish(ask(&own, "--need port")).and_then(|()| finish(ask(&other, "--need port"))).is_none() {
            return;
        }
        let (two, more) = (ask(&waiters, "--need port --need port"), ask(&own, "--need port"));
        self.part.add(Count::HoldersBehindWaiters, two.queued.is_some().into());
        drop(other);
        // Whichever is granted first has ports that the other needs.
        let mut asks = [(two, waiters), (more, own)];
        until_within(LIMIT, "one is answered", || asks.iter_mut().any(|(ask, _)| ask.running.has_exited()));
        if !asks[0].0.running.has_exited() {
            asks.reverse();
        }
        for (ask, holder) in asks {
            finish(ask);
            drop(holder);
        }
    }

    fn claim_by_cli(&mut self) {
        let holder = self.holder.take().unwrap_or_else(|| self.part.mac.holder());
        let (options, asked) = (self.options(), Instant::now());
        let boot = if self.random.bool() { "--boot" } else { "" };
        let arguments = format!("claim --wait=forever --ttl 1ms --pid {} {options} {boot}", holder.pid());
        let mut queued = None;
        let ran = if options.is_empty() && self.random.bool() {
            // Left in peace and watched, so that its place in the queue can be checked.
            let mut running = self.start(&arguments);
            until_within(LIMIT, &arguments, || {
                queued = queued.or_else(|| running.stderr().contains(QUEUED).then(Instant::now));
                running.has_exited()
            });
            self.judge(running.finish(), asked, &[0, 7], "")
        } else {
            self.command(&arguments, &[0, 7], "")
        };
        let Some(ran) = ran.filter(|ran| ran.status == 0) else { return };
        let (claim, now) = (Claim::from(&ran.json()), Instant::now());
        let id = claim.id.clone();
        self.part.add(Count::WatchedWaiters, queued.is_some().into());
        let is_plain = ["", "--class port"].contains(&options.as_str());
        self.visit(Visit { claim, asked, is_plain, queued, from: now, to: now }, |caller| {
            let verb = caller.random.choice(["check", "renew"]).unwrap();
            caller.command(&format!("{verb} {id}"), &[0], "promise 5: a live holder lost its claim:");
        });
        if self.random.u8(..5) == 0 {
            holder.kill();
        } else if self.command(&format!("release {id}"), &[0], "").is_some() {
            self.holder = Some(holder);
        } else {
            return;
        }
        self.command(&format!("renew {id}"), &[5], "promises 3 and 5: a claim outlived its end:");
        self.command(&format!("release {id}"), &[0], "promise 3:");
    }

    fn claim_by_mcp(&mut self) {
        let mut client = Client::connect(self.simbroker("mcp"));
        for _ in 0..12 {
            let (asked, class) = (Instant::now(), self.random.choice(["ios", "port"]).unwrap());
            let request = json!({ "class": class, "wait_seconds": 600, "boot": self.random.bool() });
            let Some(answer) = self.call(&mut client, "claim_simulator", request) else { return };
            if let Some(code) = answer["error"]["code"].as_str() {
                assert!(["device", "pending"].contains(&code), "{answer}");
                break;
            }
            let (claim, now) = (Claim::from(&answer), Instant::now());
            let release = json!({ "claim_id": claim.id });
            self.visit(Visit { claim, asked, is_plain: true, queued: None, from: now, to: now }, |_| {});
            if self.random.u8(..12) == 0 {
                break;
            }
            let Some(answer) = self.call(&mut client, "release_simulator", release) else { return };
            assert_eq!(answer["released"], true, "promise 5: a live server lost its claim: {answer}");
        }
        client.close().ok();
    }

    /// Gives nothing if the server was killed, or the call was refused because of a fault.
    fn call(&mut self, client: &mut Client, tool: &str, arguments: Value) -> Option<Value> {
        self.part.add(Count::Operations, 1);
        self.part.add(Count::McpCalls, 1);
        let (began, read) = (Instant::now(), client.server.stdout().len());
        client.begin(tool, arguments);
        if self.kill_or_stop(&mut client.server) {
            return None;
        }
        // `Client::content` would parse all earlier answers again, each time that it looks.
        let mut line = String::new();
        until_within(LIMIT, tool, || {
            line = client.server.stdout().split_off(read);
            line.ends_with('\n')
        });
        let answer = serde_json::from_str::<Value>(&line).unwrap()["result"]["structuredContent"].take();
        (!self.is_excused(answer["error"]["code"].as_str().unwrap_or_default(), began)).then_some(answer)
    }
}

fn error_code(ran: &Ran) -> String {
    let report: Value =
        serde_json::from_str(ran.stderr.lines().last().unwrap_or_default()).unwrap_or_default();
    report["error"]["code"].as_str().unwrap_or_default().to_owned()
}
