//! What the history says of demand, and what the rule would have made of it under other capacities.
//!
//! A `Script` turns the record into requests, with a guess for what the record leaves open. A `Replay` plays
//! those through the same [`Queue`] that decides real grants, from one arrival or ending to the next.
//! [`Demand`] has the sums that need no replay.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::ops::Range;
use std::time::Duration;

use serde::Serialize;

use super::capacity::Load;
use super::decide::could_ever_meet;
use super::queue::Queue;
use super::snapshot::Snapshot;
use crate::config::Config;
use crate::model::{
    Awake, Claim, ClaimId, Class, Device, DeviceId, Holder, Label, ListedDevice, MachineMemory, Megabytes,
    Need, Now, PastPause, PastRequest, Pause, PidSpace, Process, Recipient, Request, Status, Timestamp, Ttl,
    Waiter, Workspace, WorkspaceId, millis,
};

/// A longer gap before a grant was no hand-over: something that is not on record ended the wait.
const LONGEST_HANDOVER: Duration = Duration::from_mins(1);

pub struct Record {
    pub period: Range<Timestamp>,
    pub requests: Vec<PastRequest>,
    pub pauses: Vec<PastPause>,
}

struct Script<'r> {
    lanes: Vec<Lane>,
    /// In the order in which they enter.
    entries: Vec<Entry<'r>>,
    typical_holds: BTreeMap<&'r Class, Duration>,
}

/// What some of the requests need.
struct Lane {
    needs: Vec<Need>,
    /// Today's pool has nothing that fits the conditions, so they were dropped.
    is_relaxed: bool,
    can_be_met: bool,
}

struct Entry<'r> {
    past: &'r PastRequest,
    lane: usize,
    /// Its arrival. One that was already waiting enters when the period starts, since the claims that
    /// were in its way until then are no part of the record.
    enters: Timestamp,
    rank: Awake,
    /// It was granted ahead of the queue or during a pause, by right of a claim that it already held.
    goes_first: bool,
    /// How long a freed device takes to reach it, with the stopping of others to make room.
    handover: Duration,
}

impl<'r> Script<'r> {
    /// `empty` is the machine of the replay, with nothing held.
    fn of(record: &'r Record, empty: &Snapshot) -> Self {
        let handovers = handovers(record);
        let typical_handover = median(handovers.iter().flatten().copied().collect());
        let (mut lanes, mut entries) = (Vec::new(), Vec::new());
        let mut lane_numbers = BTreeMap::new();
        for (past, handover) in record.requests.iter().zip(handovers) {
            let spelling: Vec<_> = past.needs.iter().map(Need::to_string).collect();
            let lane = *lane_numbers.entry(spelling).or_insert_with(|| {
                lanes.push(Lane::of(&past.needs, empty));
                lanes.len() - 1
            });
            let was_exempt = |pause: &PastPause| {
                pause.during.contains(&past.left_queue)
                    && pause.class.as_ref().is_none_or(|it| past.asks_for(it))
            };
            entries.push(Entry {
                past,
                lane,
                enters: past.arrived.max(record.period.start.min(past.left_queue)),
                rank: past.priority.rank(Awake(past.arrived.0.saturating_mul(1000))),
                goes_first: past.passed_others
                    || (past.was_granted() && record.pauses.iter().any(was_exempt)),
                handover: handover.unwrap_or(typical_handover),
            });
        }
        entries.sort_by_key(|entry| entry.enters);
        Self { lanes, entries, typical_holds: typical_holds(&record.requests) }
    }

    /// How long the entry holds the device of one of its needs. One that was never granted holds for
    /// as long as its class usually does.
    fn hold(&self, entry: &Entry, need: usize) -> Duration {
        match entry.past.holds.get(need) {
            Some(hold) => hold.length,
            None => self.typical_holds.get(&entry.past.needs[need].class).copied().unwrap_or_default(),
        }
    }
}

impl Lane {
    fn of(recorded: &[Need], empty: &Snapshot) -> Self {
        let in_replay = |need: &Need| {
            if is_on_demand(empty.devices, &need.class) {
                Need::any(need.class.clone())
            } else {
                need.as_asked()
            }
        };
        let mut needs: Vec<_> = recorded.iter().map(in_replay).collect();
        let is_relaxed = could_ever_meet(empty, &needs).is_err();
        if is_relaxed {
            needs = needs.into_iter().map(|need| Need::any(need.class)).collect();
        }
        Self { can_be_met: could_ever_meet(empty, &needs).is_ok(), needs, is_relaxed }
    }
}

/// For each request that waited and was granted, the time since the last thing that could have let it go.
fn handovers(record: &Record) -> Vec<Option<Duration>> {
    let mut openings: Vec<_> = record.pauses.iter().map(|pause| pause.during.end).collect();
    for request in &record.requests {
        openings.extend((0..request.needs.len()).map(|need| request.end_of(need)));
    }
    openings.sort_unstable();
    let handover = |request: &PastRequest| {
        let last = *openings[..openings.partition_point(|&time| time <= request.left_queue)].last()?;
        let gap = request.left_queue.since(last);
        (request.was_granted() && last > request.arrived && gap <= LONGEST_HANDOVER).then_some(gap)
    };
    record.requests.iter().map(handover).collect()
}

fn typical_holds(requests: &[PastRequest]) -> BTreeMap<&Class, Duration> {
    let mut holds = BTreeMap::<_, Vec<_>>::new();
    for (need, hold) in requests.iter().flat_map(|request| request.needs.iter().zip(&request.holds)) {
        holds.entry(&need.class).or_default().push(hold.length);
    }
    holds.into_iter().map(|(class, holds)| (class, median(holds))).collect()
}

fn median(mut spans: Vec<Duration>) -> Duration {
    spans.sort_unstable();
    spans.get(spans.len() / 2).copied().unwrap_or_default()
}

/// Today's pool, shut down and in good order. A class with fewer devices than its capacity gets copies
/// of them, as it would if somebody added a Mac like this one. Where devices are made on demand, nobody waits
/// for one, so the config is changed to lend as many as there are slots.
fn pool(config: &mut Config, devices: &[Device]) -> Vec<Device> {
    let mut pool = Vec::new();
    for class in config.classes() {
        let mut real: Vec<_> =
            devices.iter().filter(|it| it.class == class && config.in_pool(it)).map(Device::clone).collect();
        if config.makes_devices(&class) {
            config.lend_all(class.clone());
            real = vec![Device::unlisted(class.clone(), made_id(&class))];
        }
        let count = real.len().max(config.capacity(&class));
        for (number, device) in real.iter().cycle().take(count).enumerate() {
            let mut listed = ListedDevice { status: Status::default(), ..device.listed_as() };
            if number >= real.len() {
                listed.id = DeviceId::trusted(format!("{} copy {number}", device.id));
                // The name of a declared device is its id, and a request for that must not get a copy.
                if class.is_declared() && config.models(&class).is_empty() {
                    listed.name = listed.id.to_string();
                }
            }
            let workspace = Some(preference_for(&listed.id));
            let mut copy = Device::first_seen(class.clone(), listed);
            copy.record.recipient = Some(Recipient { workspace, need: String::new(), is_as_left: true });
            pool.push(copy);
        }
    }
    pool
}

fn made_id(class: &Class) -> DeviceId {
    DeviceId::trusted(format!("any made {class} device"))
}

/// Whether any conditions can be met in the class, since its devices are really made on demand.
fn is_on_demand(pool: &[Device], class: &Class) -> bool {
    let made = made_id(class);
    pool.iter().any(|device| device.id == made)
}

/// Which device a request got depended on what was running, and the history does not say that. So in a
/// replay each device belongs to a workspace of its own, and a request prefers the one that it really got.
fn preference_for(device: &DeviceId) -> WorkspaceId {
    WorkspaceId { name: Workspace::trusted(device.as_str()), stamp: None }
}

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
enum ReplayEvent {
    PauseChanges,
    Ends { device: usize },
    Enters { entry: usize },
    GivesUp { entry: usize },
}

struct Replay<'a> {
    record: &'a Record,
    script: &'a Script<'a>,
    empty: Snapshot<'a>,
    agenda: BinaryHeap<Reverse<(Timestamp, ReplayEvent)>>,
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
pub fn replay(
    record: &Record,
    config: &Config,
    devices: &[Device],
    ram: Option<Megabytes>,
) -> BTreeMap<Class, WhatIf> {
    let mut config = config.clone();
    let mut pool = pool(&mut config, devices);
    pool.retain(|device| record.requests.iter().any(|request| request.asks_for(&device.class)));
    let now = Now { wall: record.period.end, awake: Awake(0), boot: None };
    let classes = config.classes();
    let memory = MachineMemory { ram, is_critical: false };
    let empty = Snapshot { awaited_classes: &classes, ..Snapshot::idle(&now, &config, &pool, memory) };
    let script = Script::of(record, &empty);
    let mut replay = Replay::new(record, &script, empty);
    replay.run();
    classes.iter().map(|class| (class.clone(), replay.figures(class))).collect()
}

impl<'a> Replay<'a> {
    fn new(record: &'a Record, script: &'a Script<'a>, empty: Snapshot<'a>) -> Self {
        let entries = script.entries.iter().enumerate().filter(|(_, it)| script.lanes[it.lane].can_be_met);
        let arrivals = entries.map(|(entry, it)| (it.enters, ReplayEvent::Enters { entry }));
        let changes = record.pauses.iter().flat_map(|pause| [pause.during.start, pause.during.end]);
        let nobody = Process { pid: 0, start: None, space: PidSpace::default() };
        Self {
            record,
            script,
            agenda: arrivals
                .chain(changes.map(|time| (time, ReplayEvent::PauseChanges)))
                .map(Reverse)
                .collect(),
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
                ReplayEvent::PauseChanges => {
                    let in_force = self.record.pauses.iter().filter(|pause| pause.during.contains(&now));
                    let pause =
                        |class| Pause { class, reason: Label::trusted(""), earlier_claims: Vec::new() };
                    self.pauses = in_force.map(|past| pause(past.class.clone())).collect();
                }
                ReplayEvent::Ends { device } => _ = self.claims.remove(&device),
                ReplayEvent::Enters { entry } => {
                    let it = &self.script.entries[entry];
                    let place = self.place(entry);
                    self.queues[it.lane].insert(place);
                    let gives_up = (it.past.arrived + it.past.limit.0).max(now);
                    self.agenda.push(Reverse((gives_up, ReplayEvent::GivesUp { entry })));
                }
                ReplayEvent::GivesUp { entry } => self.leave(entry),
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
            self.agenda.push(Reverse((ends, ReplayEvent::Ends { device })));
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
        has_conversation_ended: false,
        kept: None,
        is_implicit: false,
        job: None,
        stands_for: None,
        space: Default::default(),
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
        exit_status: None,
    }
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Demand {
    /// The most devices that were held and waited for at once.
    pub peak_demand: usize,
    /// Of the period, the share in which somebody was waiting.
    pub queued_share: f64,
}

impl Demand {
    pub fn of(class: &Class, requests: &[PastRequest], period: &Range<Timestamp>) -> Self {
        let within = |from: Timestamp, to: Timestamp| from.max(period.start)..to.min(period.end);
        let (mut wanted, mut queued) = (Vec::new(), Vec::new());
        for request in requests {
            for (index, _) in request.needs.iter().enumerate().filter(|(_, need)| need.class == *class) {
                wanted.push(within(request.arrived, request.end_of(index)));
                queued.push(within(request.arrived, request.left_queue));
            }
        }
        let length = period.end.since(period.start);
        Self {
            peak_demand: deepest_overlap(&wanted),
            queued_share: if length.is_zero() { 0.0 } else { covered(queued).div_duration_f64(length) },
        }
    }
}

fn deepest_overlap(spans: &[Range<Timestamp>]) -> usize {
    let spans = spans.iter().filter(|span| !span.is_empty());
    // At one instant, ends sort before starts.
    let mut steps: Vec<_> = spans.flat_map(|span| [(span.start, 1), (span.end, -1)]).collect();
    steps.sort_unstable();
    let (mut depth, mut deepest) = (0_usize, 0);
    for (_, step) in steps {
        depth = depth.saturating_add_signed(step);
        deepest = deepest.max(depth);
    }
    deepest
}

/// The time that lies in at least one of the spans.
fn covered(mut spans: Vec<Range<Timestamp>>) -> Duration {
    spans.retain(|span| !span.is_empty());
    spans.sort_unstable_by_key(|span| span.start);
    let (mut total, mut reached) = (Duration::ZERO, Timestamp(i64::MIN));
    for span in spans {
        total += span.end.since(span.start.max(reached));
        reached = reached.max(span.end);
    }
    total
}
