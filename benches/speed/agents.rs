//! The working day of six coding agents, who often end a turn while they still hold a simulator.
//!
//! Time is scaled down: `max_idle_seconds` is 1, and the person at the keyboard is away for either
//! 0.3 s or 5 s. Each agent has an MCP server and sends the hook events that Codex sends. Its model
//! is the worst kind, and ignores being asked to release.

use std::io::Write;
use std::path::Path;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::day::{SEED, SIMULATORS, WORKTREES};
use crate::measure::{note, scaled};
use crate::rig::{CURRENT, Rig, baseline};
use crate::support::Client;

const MAX_IDLE: Duration = Duration::from_secs(1);
const SHORT_BREAK: Duration = Duration::from_millis(300);
const LONG_BREAK: Duration = Duration::from_secs(5);

/// A stretch of time, in the database's milliseconds since 1970.
#[derive(Clone, Copy)]
struct Span {
    from: u64,
    to: u64,
}

/// The time between two turns of an agent that has not released its claim.
struct IdleSpell {
    claim_id: String,
    span: Span,
}

struct Tally {
    total_wait: Duration,
    /// The longest that one request waited while one holder sat idle on a device.
    worst_wait_on_idle: Duration,
    ended_as_idle: usize,
}

pub fn idle_holders() {
    let before = baseline("a day of agents that go idle, by the baseline").map(work_a_day);
    let now = work_a_day(&CURRENT);
    let beside = |figure: fn(&Tally) -> String| match &before {
        Some(before) => format!("{}; baseline {}", figure(&now), figure(before)),
        None => figure(&now),
    };
    note("a day of 6 agents that go idle: total wait", beside(|day| format!("{:.2?}", day.total_wait)));
    note(
        "  longest wait on one idle holder, with a limit of 1 s",
        beside(|day| format!("{:.2?}", day.worst_wait_on_idle)),
    );
    note("  claims ended as idle", beside(|day| day.ended_as_idle.to_string()));
}

fn work_a_day(binary: &Path) -> Tally {
    let rig = Rig::fresh(binary, SIMULATORS);
    rig.config(json!({ "max_idle_seconds": MAX_IDLE.as_secs() }).to_string());
    let folders: Vec<_> = (0..WORKTREES).map(|number| rig.add_worktree(&format!("work-{number}"))).collect();
    let spells: Vec<_> = std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for (number, folder) in folders.iter().enumerate() {
            let agent = Agent::start(&rig, folder, number);
            threads.push(scope.spawn(move || agent.work(SEED * WORKTREES as u64 + number as u64)));
        }
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });

    let numbers = |query: &str| rig.sql(query).iter().map(|row| row.parse().unwrap()).collect::<Vec<u64>>();
    let asked = numbers("SELECT created_at - waited_ms FROM claims ORDER BY seq");
    let granted = numbers("SELECT created_at FROM claims ORDER BY seq");
    let waits: Vec<_> = asked.into_iter().zip(granted).map(|(from, to)| Span { from, to }).collect();
    let mut worst = 0;
    for IdleSpell { claim_id, span } in spells {
        let ended = numbers(&format!("SELECT ended_at FROM claims WHERE id = '{claim_id}'"))[0];
        for wait in &waits {
            worst = worst.max(span.to.min(ended).min(wait.to).saturating_sub(span.from.max(wait.from)));
        }
    }
    Tally {
        total_wait: Duration::from_millis(waits.iter().map(|wait| wait.to - wait.from).sum()),
        worst_wait_on_idle: Duration::from_millis(worst),
        ended_as_idle: rig.sql("SELECT 1 FROM claims WHERE end_reason = 'idle'").len(),
    }
}

struct Agent<'a> {
    rig: &'a Rig,
    session: String,
    client: Client,
}

impl<'a> Agent<'a> {
    fn start(rig: &'a Rig, folder: &Path, number: usize) -> Self {
        let mut server = rig.command("mcp");
        server.current_dir(folder);
        let (mut client, session) = (Client::connect(server), format!("conversation-{number}"));
        client.meta = json!({ "sessionId": session, "threadId": session });
        Self { rig, session, client }
    }

    /// The seed fixes each turn's length, whether it ends with a release, and the break after it.
    fn work(mut self, seed: u64) -> Vec<IdleSpell> {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut spells, mut kept) = (Vec::new(), None);
        self.send_hook("SessionStart");
        for _ in 0..scaled(12).max(3) {
            self.send_hook("UserPromptSubmit");
            let claim_id =
                kept.take().filter(|id: &String| self.still_holds(id)).unwrap_or_else(|| self.claim());
            sleep(Duration::from_millis(random.u64(200..600)));
            if random.bool() {
                self.client.call("release_simulator", json!({ "claim_id": claim_id }));
            } else {
                kept = Some(claim_id);
            }
            self.send_hook("Stop");
            let from = now();
            sleep(if random.u8(..3) == 0 { LONG_BREAK } else { SHORT_BREAK });
            if let Some(claim_id) = kept.clone() {
                spells.push(IdleSpell { claim_id, span: Span { from, to: now() } });
            }
        }
        self.client.close().ok();
        spells
    }

    fn still_holds(&mut self, claim_id: &str) -> bool {
        self.client.call("renew_simulator", json!({ "claim_id": claim_id }))["error"].is_null()
    }

    fn claim(&mut self) -> String {
        let answer = self.client.call("claim_simulator", json!({ "wait_seconds": 600 }));
        answer["claim_id"].as_str().unwrap_or_else(|| panic!("{answer}")).to_owned()
    }

    fn send_hook(&self, name: &str) {
        let mut event = json!({ "hook_event_name": name, "session_id": self.session, "turn_id": "turn" });
        // A hook that blocks a stop gives the model one more turn, which ends with another stop.
        if self.run_hook(&event)["decision"] == "block" {
            event["stop_hook_active"] = true.into();
            self.run_hook(&event);
        }
    }

    fn run_hook(&self, event: &Value) -> Value {
        let mut guard = self.rig.command("guard");
        let mut hook =
            guard.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        hook.stdin.take().unwrap().write_all(event.to_string().as_bytes()).unwrap();
        serde_json::from_slice(&hook.wait_with_output().unwrap().stdout).unwrap_or_default()
    }
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}
