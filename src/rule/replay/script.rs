//! From the record to the requests of a replay, with a guess for what the record leaves open.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::pool::is_on_demand;
use crate::model::{Awake, Class, Need, PastPause, PastRequest, Timestamp};
use crate::rule::decide::could_ever_meet;
use crate::rule::snapshot::Snapshot;

/// A longer gap before a grant was no hand-over: something that is not on record ended the wait.
const LONGEST_HANDOVER: Duration = Duration::from_mins(1);

pub struct Record {
    pub period: Range<Timestamp>,
    pub requests: Vec<PastRequest>,
    pub pauses: Vec<PastPause>,
}

pub struct Script<'r> {
    pub lanes: Vec<Lane>,
    /// In the order in which they enter.
    pub entries: Vec<Entry<'r>>,
    typical_holds: BTreeMap<&'r Class, Duration>,
}

/// What some of the requests need.
pub struct Lane {
    pub needs: Vec<Need>,
    /// Today's pool has nothing that fits the conditions, so they were dropped.
    pub is_relaxed: bool,
    pub can_be_met: bool,
}

pub struct Entry<'r> {
    pub past: &'r PastRequest,
    pub lane: usize,
    /// Its arrival. One that was already waiting enters when the period starts, since the claims that
    /// were in its way until then are no part of the record.
    pub enters: Timestamp,
    pub rank: Awake,
    /// It was granted ahead of the queue or during a pause, by right of a claim that it already held.
    pub goes_first: bool,
    /// How long a freed device takes to reach it, with the stopping of others to make room.
    pub handover: Duration,
}

impl<'r> Script<'r> {
    /// `empty` is the machine of the replay, with nothing held.
    pub fn of(record: &'r Record, empty: &Snapshot) -> Self {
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
    pub fn hold(&self, entry: &Entry, need: usize) -> Duration {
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
