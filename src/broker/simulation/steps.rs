//! What can happen, and how likely each thing is.

use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::world::MakingFault;
use crate::model::{Class, Need, Priority};

#[derive(Clone, Debug)]
pub enum Happening {
    Arrive(Arrival),
    /// The same, for one device that exists by now, whoever it was made for.
    AskFor(Index, Arrival),
    /// A waiter wakes, and tries again.
    Retry(Index),
    /// Of any claim ever made, so often a late one.
    Release(Index),
    ReleaseLive(Index),
    Renew(Index),
    Revoke(Index),
    KillHolder(Index),
    KillWaiter(Index),
    /// The waiter gives no heartbeat until it next tries.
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
    /// This process holds one device and a stranger another. A waiter needs two simulators or an emulator,
    /// and the process asks for more.
    AskBehindWaiter(usize, Class),
    /// It is removed with all that waits in it, and a new one is made at its path.
    ReplaceWorktree(usize),
    Gc,
    List,
    /// By its holder if it has one, and else by a stranger.
    BootByHand(Index),
    StopByHand(Index),
    OrphanActs(Index),
    FailNextBoot,
    FailNextMakings(Vec<MakingFault>),
}

#[derive(Clone, Debug)]
pub struct Arrival {
    pub needs: Vec<Need>,
    pub who: HeldBy,
    pub workspace: Option<usize>,
    pub is_take: bool,
    pub waits: bool,
    pub priority: Priority,
    pub boot: bool,
}

/// There are only a few processes and servers, so that some ask while they hold.
#[derive(Clone, Copy, Debug)]
pub enum HeldBy {
    Nobody,
    Process(usize),
    Server(usize),
    Run,
}

/// What `models` says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PoolKind {
    /// It names each of the person's devices exactly.
    Named,
    /// It is `*`.
    Glob,
    /// There is none, so devices are made on demand.
    Made,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub pool: PoolKind,
    pub max_devices: usize,
    pub ios: usize,
    pub android: usize,
    pub keep_emulator: bool,
    pub limits_holds: bool,
    pub budget_gb: Option<u32>,
}

pub const HOLDERS: usize = 3;
pub const WORKTREES: usize = 3;

impl Arrival {
    pub fn plain(class: &Class) -> Self {
        let needs = vec![Need::any(class.clone())];
        Self {
            needs,
            who: HeldBy::Nobody,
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
    let pool = (
        select(vec![
            PoolKind::Named,
            PoolKind::Named,
            PoolKind::Glob,
            PoolKind::Made,
            PoolKind::Made,
            PoolKind::Made,
        ]),
        1..5_usize,
    );
    (pool, capacities, any::<bool>(), prop::bool::weighted(0.25), budget).prop_map(
        |((pool, max_devices), (ios, android), keep_emulator, limits_holds, budget_gb)| Settings {
            pool,
            max_devices,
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
        "ios,name=pad-?",
        "android",
        "android,os=17",
    ];
    select(specs.to_vec()).prop_map(|spec| spec.parse().unwrap())
}

fn ask() -> impl Strategy<Value = Arrival> {
    let needs = prop_oneof![3 => prop::collection::vec(need(), 1), 1 => prop::collection::vec(need(), 2..4)];
    let priority =
        select(vec![Priority::Normal, Priority::Normal, Priority::Normal, Priority::High, Priority::Low]);
    let flags = (prop::bool::weighted(0.7), prop::bool::weighted(0.6), prop::bool::weighted(0.15));
    let who = prop_oneof![
        Just(HeldBy::Nobody),
        (0..HOLDERS).prop_map(HeldBy::Process),
        (0..HOLDERS).prop_map(HeldBy::Server),
        Just(HeldBy::Run)
    ];
    (needs, who, prop::option::weighted(0.75, 0..WORKTREES), priority, flags).prop_map(
        |(needs, who, workspace, priority, (waits, boot, erase))| Arrival {
            is_take: matches!(who, HeldBy::Nobody) && matches!(&needs[..], [need] if need.device.is_some()),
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
pub fn steps() -> impl Strategy<Value = Vec<(Happening, Option<u32>)>> {
    let any_of = |step: fn(Index) -> Happening| any::<Index>().prop_map(step);
    let making_faults =
        vec![MakingFault::MakesNothing, MakingFault::MakesNothing, MakingFault::MakesItAnyway];
    let step = prop_oneof![
        18 => ask().prop_map(Happening::Arrive),
        3 => (any::<Index>(), ask(), any::<bool>()).prop_map(|(index, ask, is_take)| Happening::AskFor(index, Arrival { is_take, ..ask })),
        12 => any_of(Happening::Retry),
        2 => any_of(Happening::Release),
        9 => any_of(Happening::ReleaseLive),
        3 => any_of(Happening::Renew),
        1 => any_of(Happening::Revoke),
        2 => any_of(Happening::KillHolder),
        1 => any_of(Happening::KillWaiter),
        1 => any_of(Happening::Freeze),
        4 => select(vec![2, 11, 58, 63, 200]).prop_map(|seconds| Happening::Pass(Duration::from_secs(seconds))),
        1 => select(vec![-24, 8, 24]).prop_map(|hours| Happening::ShiftClock { hours }),
        1 => prop_oneof![Just(Happening::Reboot), Just(Happening::FailNextBoot)],
        1 => settings().prop_map(Happening::Configure),
        1 => (0..HOLDERS).prop_map(Happening::ClaimBeforeRelease),
        1 => (0..HOLDERS, select(Class::BOOTABLE.to_vec())).prop_map(|(holder, class)| Happening::AskBehindWaiter(holder, class)),
        1 => (0..WORKTREES).prop_map(Happening::ReplaceWorktree),
        1 => prop::collection::vec(select(making_faults), 1..4).prop_map(Happening::FailNextMakings),
        3 => any_of(Happening::FinishRun),
        2 => prop_oneof![any_of(Happening::KillRunner), any_of(Happening::KillJobsGroup)],
        2 => any::<bool>().prop_map(Happening::ResistSignals),
        2 => select(Class::BOOTABLE.to_vec()).prop_map(Happening::ListAndClaim),
        3 => Just(Happening::Gc),
        2 => Just(Happening::List),
        4 => any_of(Happening::BootByHand),
        2 => any_of(Happening::StopByHand),
        4 => any_of(Happening::OrphanActs),
    ];
    prop::collection::vec((step, prop::option::weighted(0.25, 0..30_u32)), 1..90)
}
