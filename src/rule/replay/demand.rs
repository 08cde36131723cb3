//! How many devices were wanted at once, and for how long there was a queue.

use std::ops::Range;
use std::time::Duration;

use serde::Serialize;

use crate::model::{Class, PastRequest, Timestamp};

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
