//! Playing a record through the rule, from one arrival or ending to the next.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::time::Duration;

use serde::Serialize;

use super::pool::{pool, preference_for};
use super::script::{Record, Script};
use crate::config::Config;
use crate::model::{
    Awake, Claim, ClaimId, Class, Device, Holder, Label, Now, Pause, PidSpace, Process, Request, Timestamp,
    Ttl, Waiter, millis,
};
use crate::rule::capacity::Load;
use crate::rule::queue::Queue;
use crate::rule::snapshot::Snapshot;

/// The figures of one class in a replay. Like the real ones, they count each device that was asked for.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct WhatIf {
    pub capacity: usize,
    pub wait_median_ms: Option<u64>,
    pub wait_p95_ms: Option<u64>,
    pub wait_worst_ms: Option<u64>,
    pub waited_total_ms: u64,
    /// Those that would have got no device within their `--wait`. They are not in the figures above.
    pub turned_away: usize,
    /// Those that counted as plain requests, as their conditions are not on record or fit no device today.
    pub plain_requests: usize,
}

/// What is due at some time. At one instant, things happen in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    PauseChanges,
    Ends { device: usize },
    Enters { entry: usize },
    GivesUp { entry: usize },
}

struct Replay<'a> {
    record: &'a Record,
    script: &'a Script<'a>,
    empty: Snapshot<'a>,
    agenda: BinaryHeap<Reverse<(Timestamp, Event)>>,
    /// For each lane, its waiters in order.
    queues: Vec<BTreeSet<Place>>,
    /// The claim on each device that is held, by its place in the pool.
    claims: BTreeMap<usize, Claim>,
    pauses: Vec<Pause>,
    /// For each entry, how long it waited if it was granted.
    waits: Vec<Option<Duration>>,
    blank_waiter: Waiter,
}

/// An entry's place in the queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    takes_its_turn: bool,
    rank: Awake,
    entry: usize,
}

/// Gives the figures of every class, had the record's requests met `config` and these devices.
pub fn replay(record: &Record, config: &Config, devices: &[Device]) -> BTreeMap<Class, WhatIf> {
    let mut config = config.clone();
    let mut pool = pool(&mut config, devices);
    pool.retain(|device| record.requests.iter().any(|request| request.asks_for(&device.class)));
    let now = Now { wall: record.period.end, awake: Awake(0), boot: None };
    let classes = config.classes();
    let empty = Snapshot {
        now: &now,
        config: &config,
        claims: Vec::new(),
        chores: &[],
        pauses: &[],
        devices: &pool,
        awaited_classes: &classes,
        waiting_holders: &[],
        gone_workspaces: &[],
        not_idle: &[],
    };
    let script = Script::of(record, &empty);
    let mut replay = Replay::new(record, &script, empty);
    replay.run();
    classes.iter().map(|class| (class.clone(), replay.figures(class))).collect()
}

impl<'a> Replay<'a> {
    fn new(record: &'a Record, script: &'a Script<'a>, empty: Snapshot<'a>) -> Self {
        let entries = script.entries.iter().enumerate().filter(|(_, it)| script.lanes[it.lane].can_be_met);
        let arrivals = entries.map(|(entry, it)| (it.enters, Event::Enters { entry }));
        let changes = record.pauses.iter().flat_map(|pause| [pause.during.start, pause.during.end]);
        let nobody = Process { pid: 0, start: None, space: PidSpace::default() };
        Self {
            record,
            script,
            agenda: arrivals.chain(changes.map(|time| (time, Event::PauseChanges))).map(Reverse).collect(),
            queues: vec![BTreeSet::new(); script.lanes.len()],
            claims: BTreeMap::new(),
            pauses: Vec::new(),
            waits: vec![None; script.entries.len()],
            blank_waiter: Waiter::arrive(
                &Request::new(Vec::new(), Label::trusted("")),
                None,
                nobody,
                empty.now,
            ),
            empty,
        }
    }

    fn run(&mut self) {
        while let Some(Reverse((now, event))) = self.agenda.pop() {
            match event {
                Event::PauseChanges => {
                    let in_force = self.record.pauses.iter().filter(|pause| pause.during.contains(&now));
                    let pause =
                        |class| Pause { class, reason: Label::trusted(""), earlier_claims: Vec::new() };
                    self.pauses = in_force.map(|past| pause(past.class.clone())).collect();
                }
                Event::Ends { device } => _ = self.claims.remove(&device),
                Event::Enters { entry } => {
                    let it = &self.script.entries[entry];
                    let place = self.place(entry);
                    self.queues[it.lane].insert(place);
                    let gives_up = (it.past.arrived + it.past.limit.0).max(now);
                    self.agenda.push(Reverse((gives_up, Event::GivesUp { entry })));
                }
                Event::GivesUp { entry } => self.leave(entry),
            }
            // Those that go first are let through a pause, so the rule is asked about them with none.
            self.grant_all(now, true);
            self.grant_all(now, false);
        }
    }

    fn place(&self, entry: usize) -> Place {
        let it = &self.script.entries[entry];
        Place { takes_its_turn: !it.goes_first, rank: it.rank, entry }
    }

    fn leave(&mut self, entry: usize) {
        let place = self.place(entry);
        self.queues[self.script.entries[entry].lane].remove(&place);
    }

    fn grant_all(&mut self, now: Timestamp, only_those_first: bool) {
        let pauses = if only_those_first { &[] } else { &self.pauses[..] };
        let snapshot = Snapshot { claims: self.claims.values().collect(), pauses, ..self.empty.clone() };
        let front = self.front_of_queue(&snapshot, only_those_first);
        if front.is_empty() {
            return;
        }
        let queue = Queue::of(&snapshot, front.iter().map(|place| self.waiter(place.entry)));
        let position = |device: &&Device| self.empty.devices.iter().position(|it| it.id == device.id);
        let mut grants = Vec::new();
        for (waiter, devices) in queue.served() {
            grants.push((waiter.rank.0 as usize, devices.iter().filter_map(position).collect::<Vec<_>>()));
        }
        for (entry, devices) in grants {
            self.grant(now, entry, &devices);
        }
    }

    /// The waiters that could reserve a device, in order. In a lane those are the first few, since each
    /// takes a slot. Leaving out the rest keeps a replay quick when its queue grows into the thousands.
    fn front_of_queue(&self, snapshot: &Snapshot, only_those_first: bool) -> Vec<Place> {
        let load = Load::of_claims(snapshot);
        let mut front = Vec::new();
        for (lane, queue) in self.script.lanes.iter().zip(&self.queues).filter(|(_, queue)| !queue.is_empty())
        {
            let free_slots = lane.needs.iter().map(|need| load.free_slots(&need.class)).sum();
            let places = queue.iter().take_while(|place| !(only_those_first && place.takes_its_turn));
            front.extend(places.take(free_slots));
        }
        front.sort_unstable();
        front
    }

    /// The queue takes waiters in the order in which it is given them, so `rank` is free to name the entry.
    fn waiter(&self, entry: usize) -> Waiter {
        let it = &self.script.entries[entry];
        Waiter {
            rank: Awake(entry as i64),
            needs: self.script.lanes[it.lane].needs.clone(),
            workspace: it.past.holds.first().map(|hold| preference_for(&hold.device)),
            ..self.blank_waiter.clone()
        }
    }

    fn grant(&mut self, now: Timestamp, entry: usize, devices: &[usize]) {
        self.leave(entry);
        let it = &self.script.entries[entry];
        let granted = if now > it.enters { now + it.handover } else { now };
        self.waits[entry] = Some(granted.since(it.past.arrived));
        for (need, &device) in devices.iter().enumerate() {
            let mut ends = granted + self.script.hold(it, need);
            if it.past.holds.get(need).is_some_and(|hold| hold.is_live) {
                // It outlasts the period, and so those who are still waiting for it.
                ends = ends.max(self.record.period.end + Duration::from_millis(1));
            }
            self.claims.insert(device, claim_on(&self.empty.devices[device]));
            self.agenda.push(Reverse((ends, Event::Ends { device })));
        }
    }

    fn figures(&self, class: &Class) -> WhatIf {
        let mut figures = WhatIf { capacity: self.empty.config.capacity(class), ..WhatIf::default() };
        let mut waits = Vec::new();
        for (entry, wait) in self.script.entries.iter().zip(&self.waits) {
            let (past, lane) = (entry.past, &self.script.lanes[entry.lane]);
            if past.left_queue < self.record.period.start {
                continue;
            }
            let is_still_waiting = !past.was_granted() && past.left_queue >= self.record.period.end;
            for _ in past.needs.iter().filter(|need| need.class == *class) {
                waits.extend(wait.map(|wait| millis(wait).unsigned_abs()));
                figures.turned_away += usize::from(wait.is_none() && !is_still_waiting);
                figures.plain_requests +=
                    usize::from(!past.has_known_needs || (lane.is_relaxed && lane.can_be_met));
            }
        }
        waits.sort_unstable();
        // By nearest rank, as the real ones are.
        let percentile = |percent: usize| Some(waits[(waits.len() * percent).div_ceil(100).checked_sub(1)?]);
        WhatIf {
            wait_median_ms: percentile(50),
            wait_p95_ms: percentile(95),
            wait_worst_ms: percentile(100),
            waited_total_ms: waits.iter().fold(0, |total, &wait| u64::saturating_add(total, wait)),
            ..figures
        }
    }
}

/// A claim that says only which device is held. The replay ends it, so its times mean nothing.
fn claim_on(device: &Device) -> Claim {
    Claim {
        id: ClaimId::trusted(""),
        device: device.id.clone(),
        device_name: String::new(),
        model: None,
        class: device.class.clone(),
        takes_slot: true,
        label: Label::trusted(""),
        hostname: String::new(),
        holder: Holder::Anonymous,
        unconfirmed_by: None,
        borrower: None,
        agent: None,
        agent_pid: None,
        idle_since: None,
        workspace: None,
        branch: None,
        same_device: false,
        request: None,
        passed_rank: None,
        boot: None,
        ttl: Ttl::DEFAULT,
        granted: Awake(0),
        deadline: Awake(0),
        created_at: Timestamp(0),
        renewed_at: Timestamp(0),
        expires_at: Timestamp(0),
        waited: Duration::ZERO,
        in_the_way: Vec::new(),
        warm: false,
        ending: None,
    }
}
