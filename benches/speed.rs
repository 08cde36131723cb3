//! Whole processes of the release binary, each interleaved with its baseline. The device tools are fakes.
//!
//! It needs Linux, with `flock`, GNU `time` and npm. `cargo bench -- WORD` runs the parts whose names have WORD.

#[path = "../tests/it/support/mod.rs"]
mod support;

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use support::{Client, Mac, SIMBROKER, until};

/// Lets a waiter that has just started fall asleep, or files that were just written grow old.
const SETTLE: Duration = Duration::from_millis(40);

fn main() {
    let parts: &[(&str, fn())] = &[
        ("claim", claim),
        ("history", history),
        ("handover", handover),
        ("idle", idle),
        ("drain", drain),
        ("crowd", crowd),
        ("guard", guard),
        ("memory", memory),
        #[cfg(feature = "sandbox")]
        ("sandbox", sandbox),
    ];
    let wanted: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    println!("{:58} {:>8} {:>8}   {:>21}", "", "median", "p99", "ratio: median    p99");
    for (name, part) in parts {
        if wanted.is_empty() || wanted.iter().any(|word| name.contains(word)) {
            part();
        }
    }
}

struct Samples(Vec<Duration>);

impl Samples {
    fn millis_at(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort();
        sorted[(sorted.len() as f64 * share).ceil() as usize - 1].as_secs_f64() * 1e3
    }

    fn report(&self, name: &str, baseline: Option<&Self>) {
        let [median, p99] = [0.5, 0.99].map(|share| self.millis_at(share));
        let ratios = baseline
            .map(|base| format!("{:13.2} {:6.2}", median / base.millis_at(0.5), p99 / base.millis_at(0.99)));
        println!("{name:58} {median:6.2}ms {p99:6.2}ms   {}", ratios.unwrap_or_default());
    }
}

/// Takes turns among the contestants, so that whatever else the machine does falls on all alike.
fn race<const N: usize>(rounds: usize, contestants: [&dyn Fn() -> Duration; N]) -> [Samples; N] {
    let mut samples = [(); N].map(|()| Samples(Vec::new()));
    for round in 0..rounds {
        for turn in (0..N).map(|turn| (turn + round) % N) {
            samples[turn].0.push(contestants[turn]());
        }
    }
    samples
}

fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

fn output(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

fn flock(mac: &Mac, arguments: &[&str]) -> Command {
    let mut command = mac.program("/bin/flock");
    command.args(arguments);
    command
}

fn claim_id(mac: &Mac, options: &str) -> String {
    let claim: Value =
        serde_json::from_slice(&output(&mut mac.command(&format!("claim --json {options}")))).unwrap();
    claim["claim_id"].as_str().unwrap().to_owned()
}

fn claim_and_release(mac: &Mac) -> Duration {
    timed(|| output(&mut mac.command(&format!("release {}", claim_id(mac, "")))))
}

/// One whose tool has been asked once.
fn mac_with(simulators: usize) -> Mac {
    let mac = Mac::with_iphones(simulators).0;
    std::thread::sleep(SETTLE);
    claim_and_release(&mac);
    mac
}

fn with_long_history() -> Mac {
    let mac = mac_with(70);
    mac.multiply_history(1_000_000);
    mac.sql("PRAGMA wal_checkpoint(TRUNCATE)");
    mac
}

fn claim() {
    let (old, plain, large) = (with_long_history(), mac_with(70), mac_with(700));
    let two_flocks = || timed(|| [(); 2].map(|()| output(&mut flock(&plain, &["lock", "true"]))));
    let [flocks, base, history, many] = race(
        1000,
        [&two_flocks, &|| claim_and_release(&plain), &|| claim_and_release(&old), &|| {
            claim_and_release(&large)
        }],
    );
    assert_eq!([&plain, &old, &large].map(|mac| mac.logged("call").len()), [1; 3], "a tool was started");
    flocks.report("two runs of flock FILE true", None);
    base.report("claim + release, 70 simulators, against those", Some(&flocks));
    history.report("  with 1,000,000 claims in history, against none", Some(&base));
    many.report("  with 700 simulators, against 70", Some(&base));
}

fn history() {
    let (short, long) = (mac_with(70), with_long_history());
    short.multiply_history(20);
    short.sql("PRAGMA wal_checkpoint(TRUNCATE)");
    let newest = |mac: &Mac| timed(|| output(&mut mac.command("history --limit 20")));
    let [few, many] = race(500, [&|| newest(&short), &|| newest(&long)]);
    many.report("history --limit 20 of 1,000,000, against of 20", Some(&few));
}

fn handover() {
    let mac = mac_with(70);
    mac.config(r#"{"capacity": 1}"#);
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
    let brokered = |by_kill: bool| {
        let mut holder = start(&mut mac.program("/bin/cat"));
        let mut release =
            mac.command(&format!("release {}", claim_id(&mac, &format!("--pid {}", holder.id()))));
        release.stdout(Stdio::null());
        let waiter = enqueue(mac.command("claim --json --wait=forever").stdout(Stdio::piped()));
        std::thread::sleep(SETTLE);
        let (taken, claim) = until_served(waiter, &mut || {
            if by_kill { holder.kill().map(|()| None) } else { release.spawn().map(Some) }.unwrap()
        });
        mac.release(&(&serde_json::from_slice::<Value>(&claim).unwrap()).into());
        holder.wait().unwrap();
        taken
    };
    let flock_released = || {
        let lock = File::create(mac.home.join("lock")).unwrap();
        lock.lock().unwrap();
        let mut unlock = flock(&mac, &["--unlock", "0"]);
        unlock.stdin(lock);
        until_served(start(&mut flock(&mac, &["lock", "true"])), &mut || unlock.spawn().ok()).0
    };
    let flock_killed = || {
        let mut holder = start(&mut flock(&mac, &["--no-fork", "lock", "cat"]));
        let (taken, _) = until_served(start(&mut flock(&mac, &["lock", "true"])), &mut || {
            holder.kill().map(|()| None).unwrap()
        });
        holder.wait().unwrap();
        taken
    };
    let [released, base_released, killed, base_killed] =
        race(100, [&|| brokered(false), &flock_released, &|| brokered(true), &flock_killed]);
    released.report("from a release to the waiter's exit, against flock", Some(&base_released));
    killed.report("from kill -9 to the waiter's exit, against flock", Some(&base_killed));
}

/// Fills the three slots, and queues `count` runs behind them. Gives the command that frees the slots.
fn queue_up(mac: &Mac, count: usize) -> (Command, Vec<Child>) {
    let held = [(); 3].map(|()| claim_id(mac, ""));
    let waiters = (0..count).map(|_| enqueue(&mut mac.command("run --no-boot -- true"))).collect();
    (mac.command(&format!("release {}", held.join(" "))), waiters)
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

fn idle() {
    let mac = mac_with(70);
    let (release, waiters) = queue_up(&mac, 100);
    let nanos = |waiter: &Child| -> f64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/schedstat", waiter.id())).unwrap();
        stat.split(' ').next().unwrap().parse().unwrap()
    };
    let before: f64 = waiters.iter().map(nanos).sum();
    let span = timed(|| std::thread::sleep(Duration::from_secs(30)));
    let share = (waiters.iter().map(nanos).sum::<f64>() - before) / span.as_nanos() as f64;
    println!("{:58} {:6.2}% of a core", "CPU of 100 idle waiters", share * 100.0);
    serve(release, waiters);
}

fn drain() {
    let per_grant = |count: usize| {
        let mac = mac_with(70);
        let (release, waiters) = queue_up(&mac, count);
        timed(|| serve(release, waiters)) / count as u32
    };
    let [hundred, thousand] = race(5, [&|| per_grant(100), &|| per_grant(1000)]);
    thousand.report("time per grant draining 1,000 waiters, against 100", Some(&hundred));
}

fn crowd() {
    let mac = mac_with(70);
    mac.config(r#"{"capacity": 64}"#);
    let samples = std::thread::scope(|scope| {
        let callers: Vec<_> =
            (0..64).map(|_| scope.spawn(|| [(); 40].map(|()| claim_and_release(&mac)))).collect();
        Samples(callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect())
    });
    let spread = samples.millis_at(0.99) / samples.millis_at(0.5);
    samples.report(&format!("claim + release, 64 at once: p99 is {spread:.1} medians"), None);
}

fn guard() {
    let mac = mac_with(70);
    let call = json!({ "hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": { "command": "cargo test | tail" } });
    let input = mac.home.join("call.json");
    File::create(&input).unwrap().write_all(call.to_string().as_bytes()).unwrap();
    let run = |mut command: Command| timed(|| output(command.stdin(File::open(&input).unwrap())));
    let [base, guard] = race(1000, [&|| run(flock(&mac, &["lock", "true"])), &|| run(mac.command("guard"))]);
    guard.report("guard on an unrelated command, against one flock", Some(&base));
}

fn memory() {
    let mac = mac_with(70);
    let report = |name: &str, kibibytes: &str| {
        println!("{name:58} {:6.1} MB", kibibytes.trim().parse::<f64>().unwrap() * 1024.0 / 1e6);
    };
    for (name, mac) in [
        ("peak memory of a claim", &mac),
        ("  of the first, which migrates and asks simctl", &Mac::with_iphones(70).0),
    ] {
        let measured = mac.program("/usr/bin/time").args(["-f", "%M", SIMBROKER, "claim"]).output().unwrap();
        report(name, &String::from_utf8(measured.stderr).unwrap());
    }

    let mut client = Client::connect(mac.command("mcp"));
    client.request("tools/list", json!({}));
    client.call("claim_simulator", json!({}));
    until("it holds a device", || mac.sql("SELECT 1 FROM active_claims").len() == 2);
    let status = std::fs::read_to_string(format!("/proc/{}/status", client.server.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
    report("peak memory of an MCP server, idle with one claim", peak);
}

#[cfg(feature = "sandbox")]
fn sandbox() {
    const SNIPPET: &str = "const f = NSNumberFormatter.new(); f.numberStyle = NSNumberFormatterStyle.CurrencyStyle; \
        return [f.stringFromNumber(3), UIDevice.currentDevice.systemVersion]";
    let mac = mac_with(70);
    std::fs::write(mac.home.join("snippet.js"), SNIPPET).unwrap();
    let verify = || mac.command("sandbox verify snippet.js --os-version 18.0 --json");
    // The real declarations, for which npm needs this account's settings.
    let report = output(verify().envs(std::env::vars_os()).env("SIMBROKER_HOME", mac.state()));
    assert_eq!(serde_json::from_slice::<Value>(&report).unwrap()["checked"], true);
    let one_claim = || {
        let mut id = String::new();
        let taken = timed(|| id = claim_id(&mac, ""));
        output(&mut mac.command(&format!("release {id}")));
        taken
    };
    let [claim, verify] = race(300, [&one_claim, &|| timed(|| assert_eq!(output(&mut verify()), report))]);
    verify.report("sandbox verify with a warm index, against one claim", Some(&claim));

    let mac = Mac::with_iphones(1).0;
    let sandbox = mac.sandbox();
    let [status, run] = race(
        2000,
        [&|| timed(|| sandbox.status()), &|| timed(|| assert_eq!(sandbox.run("return 1")["ok"], true))],
    );
    run.report("POST /run with an instant host, against GET /status", Some(&status));
}
