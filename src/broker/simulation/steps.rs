//! What can happen, and how likely each thing is.

use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::model::{Class, Need, Priority};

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
    Configure(Settings),
    FinishRun(Index),
    /// `simbroker run` alone is killed, and its job goes on.
    KillRunner(Index),
    /// It is killed with its command. A tool that the command started lives on.
    KillJobsGroup(Index),
    /// While programs can't be killed, chores stall.
    ResistSignals(bool),
    ListAndClaim(Class),
    /// While a waiter needs both phones, this server keeps claiming its next one before it releases its last.
    ClaimBeforeRelease(usize),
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
    pub who: Who,
    pub workspace: Option<usize>,
    pub is_take: bool,
    pub waits: bool,
    pub priority: Priority,
    pub boot: bool,
}

/// There are only a few processes and servers, so that some ask while they hold.
#[derive(Clone, Copy, Debug)]
pub enum Who {
    Nobody,
    Process(usize),
    Server(usize),
    Run,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub ios: usize,
    pub android: usize,
    pub keep_emulator: bool,
    pub limits_holds: bool,
    pub budget_gb: Option<u32>,
}

pub const HOLDERS: usize = 3;

impl Ask {
    pub fn plain(class: &Class) -> Self {
        let needs = vec![Need::any(class.clone())];
        Self {
            needs,
            who: Who::Nobody,
            workspace: None,
            is_take: false,
            waits: false,
            priority: Priority::Normal,
            boot: false,
        }
    }
}

pub fn settings() -> impl Strategy<Value = Settings> {
    let capacities = (select(vec![0, 1, 2, 2, 2, 3, 3, 4]), 1..3_usize);
    let budget = prop::option::weighted(0.3, select(vec![4, 6, 8, 11]));
    (capacities, any::<bool>(), prop::bool::weighted(0.25), budget).prop_map(
        |((ios, android), keep_emulator, limits_holds, budget_gb)| Settings {
            ios,
            android,
            keep_emulator,
            limits_holds,
            budget_gb,
        },
    )
}

fn need() -> impl Strategy<Value = Need> {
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

fn ask() -> impl Strategy<Value = Ask> {
    let needs = prop_oneof![3 => prop::collection::vec(need(), 1), 1 => prop::collection::vec(need(), 2..4)];
    let priority =
        select(vec![Priority::Normal, Priority::Normal, Priority::Normal, Priority::High, Priority::Low]);
    let flags = (prop::bool::weighted(0.7), prop::bool::weighted(0.6), prop::bool::weighted(0.15));
    let who = prop_oneof![
        Just(Who::Nobody),
        (0..HOLDERS).prop_map(Who::Process),
        (0..HOLDERS).prop_map(Who::Server),
        Just(Who::Run)
    ];
    (needs, who, prop::option::of(0..3_usize), priority, flags).prop_map(
        |(needs, who, workspace, priority, (waits, boot, erase))| Ask {
            is_take: matches!(who, Who::Nobody) && needs.iter().all(|need| need.device.is_some()),
            needs: needs.into_iter().map(|need| Need { erase, ..need }).collect(),
            who,
            workspace,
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
        18 => ask().prop_map(Step::Arrive),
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
        1 => settings().prop_map(Step::Configure),
        1 => (0..HOLDERS).prop_map(Step::ClaimBeforeRelease),
        3 => any_of(Step::FinishRun),
        2 => prop_oneof![any_of(Step::KillRunner), any_of(Step::KillJobsGroup)],
        2 => any::<bool>().prop_map(Step::ResistSignals),
        2 => select(Class::BOOTABLE.to_vec()).prop_map(Step::ListAndClaim),
        3 => Just(Step::Gc),
        2 => Just(Step::List),
        4 => any_of(Step::BootByHand),
        2 => any_of(Step::StopByHand),
        4 => any_of(Step::OrphanActs),
    ];
    prop::collection::vec((step, prop::option::weighted(0.25, 0..18_u32)), 1..90)
}
