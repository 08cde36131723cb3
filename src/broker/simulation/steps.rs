//! What can happen, and how likely each thing is.

use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::model::{Need, Priority};

#[derive(Clone, Debug)]
pub enum Step {
    Arrive(Ask),
    /// A waiter wakes, and tries again.
    Retry(Index),
    /// Of any claim ever made, so often a late one.
    Release(Index),
    ReleaseLive(Index),
    Renew(Index),
    Revoke(Index),
    KillHolder(Index),
    KillWaiter(Index),
    /// The waiter gives no sign of life until it next tries.
    Freeze(Index),
    Pass(Duration),
    /// The wall clock alone moves: sleep, or a change of the clock.
    ShiftClock {
        hours: i64,
    },
    Reboot,
    Configure {
        ios: usize,
        android: usize,
        keep_emulator: bool,
    },
    Gc,
    List,
    /// By its holder if it has one, and else by a stranger.
    BootByHand(Index),
    StopByHand(Index),
    OrphanActs(Index),
    FailNextBoot,
}

#[derive(Clone, Debug)]
pub struct Ask {
    pub needs: Vec<Need>,
    /// One of a few holders, so that some ask while they hold.
    pub holder: Option<usize>,
    pub waits: bool,
    pub priority: Priority,
    pub boot: bool,
}

pub const HOLDERS: usize = 4;

pub fn need() -> impl Strategy<Value = Need> {
    let specs = [
        "ios",
        "ios",
        "ios",
        "ios,name=phone*",
        "ios,os=18",
        "ios,name=pad*,os=17",
        "ios,device=phone-b",
        "android",
        "android,os=17",
    ];
    select(specs.to_vec()).prop_map(|spec| spec.parse().unwrap())
}

fn list_with_tool() -> impl Strategy<Value = Ask> {
    let needs = prop_oneof![3 => prop::collection::vec(need(), 1), 1 => prop::collection::vec(need(), 2..4)];
    let priority =
        select(vec![Priority::Normal, Priority::Normal, Priority::Normal, Priority::High, Priority::Low]);
    let flags = (prop::bool::weighted(0.7), prop::bool::weighted(0.6), prop::bool::weighted(0.15));
    (needs, prop::option::of(0..HOLDERS), priority, flags).prop_map(
        |(needs, holder, priority, (waits, boot, erase))| Ask {
            needs: needs.into_iter().map(|need| Need { erase, ..need }).collect(),
            holder,
            waits,
            priority,
            boot,
        },
    )
}

/// Each step comes with the point at which its process is killed, if it is.
pub fn steps() -> impl Strategy<Value = Vec<(Step, Option<u32>)>> {
    let any_of = |step: fn(Index) -> Step| any::<Index>().prop_map(step);
    let step = prop_oneof![
        14 => list_with_tool().prop_map(Step::Arrive),
        12 => any_of(Step::Retry),
        2 => any_of(Step::Release),
        9 => any_of(Step::ReleaseLive),
        3 => any_of(Step::Renew),
        1 => any_of(Step::Revoke),
        2 => any_of(Step::KillHolder),
        1 => any_of(Step::KillWaiter),
        1 => any_of(Step::Freeze),
        4 => select(vec![2, 11, 58, 63, 200]).prop_map(|seconds| Step::Pass(Duration::from_secs(seconds))),
        1 => select(vec![-24, 8, 24]).prop_map(|hours| Step::ShiftClock { hours }),
        1 => prop_oneof![Just(Step::Reboot), Just(Step::FailNextBoot)],
        2 => (0..5_usize, 1..3_usize, any::<bool>())
            .prop_map(|(ios, android, keep_emulator)| Step::Configure { ios, android, keep_emulator }),
        3 => Just(Step::Gc),
        2 => Just(Step::List),
        4 => any_of(Step::BootByHand),
        2 => any_of(Step::StopByHand),
        4 => any_of(Step::OrphanActs),
    ];
    prop::collection::vec((step, prop::option::weighted(0.25, 0..18_u32)), 1..90)
}
