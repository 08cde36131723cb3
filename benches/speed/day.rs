//! A seeded working day: 6 worktrees take turns on a Mac that has 8 simulators and 3 slots.
//!
//! The seed fixes the order in which jobs start and finish, so both binaries get the very same day. The baseline
//! has no config. The current binary's only sets what a simulator costs, so that the default budget has room for
//! six or for four, whatever the RAM of the machine that measures.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use crate::measure::{note, scaled};
use crate::rig::{CURRENT, Rig, baseline};
use crate::support::until;
use crate::support::world::{BOOTED, Costs};

pub const SEED: u64 = 1;
pub const WORKTREES: usize = 6;
pub const SIMULATORS: usize = 8;
const CAPACITY: usize = 3;

/// A hundredth of the times that appandflow/stim and callstackincubator/simlock have published for their Macs.
const COSTS: Costs = Costs {
    call: Duration::from_micros(6_300),
    making: Duration::from_millis(3),
    first_boot: Duration::from_millis(330),
    later_boot: Duration::from_millis(90),
};

/// Where the day's jobs are run.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Worktrees,
    /// A checkout that is made for one job and deleted after it, with one `SIMBROKER_WORKSPACE` for all jobs.
    Ci,
}

/// One job's start.
struct Start {
    worker: usize,
    /// The other workers whose jobs are running then.
    beside: Vec<usize>,
}

#[derive(Default)]
struct Tally {
    boots: usize,
    /// From asking to a usable device, for all jobs together.
    waited: Duration,
    /// The most tool calls of a job that needed no boot.
    warm_calls: usize,
}

pub fn devices_and_boots() {
    let (baseline, day) = (baseline("a working day, by the baseline"), plan_a_day());
    for (place, room, name) in [
        (Place::Worktrees, 6, "6 worktrees, with RAM for six"),
        (Place::Worktrees, 4, "6 worktrees, with RAM for four"),
        (Place::Ci, 4, "throwaway checkouts with one key"),
    ] {
        let (now, rig) = work_a_day(&CURRENT, &day, place, Some(room));
        let before = baseline.map(|binary| work_a_day(binary, &day, place, None).0);
        let (devices, boots) = match place {
            Place::Worktrees => (WORKTREES, fewest_boots(&day, room)),
            Place::Ci => (CAPACITY, CAPACITY),
        };
        let waited = (COSTS.making + COSTS.first_boot) * devices as u32
            + COSTS.later_boot * boots.saturating_sub(devices) as u32
            + COSTS.call * day.len() as u32;
        let least = Tally { boots, waited, warm_calls: 1 };
        let beside = |figure: fn(&Tally) -> String| {
            let before = before.as_ref().map(|it| format!("; baseline {}", figure(it))).unwrap_or_default();
            format!("{}{before}; least {}", figure(&now), figure(&least))
        };
        note(&format!("a day of {} jobs from {name}: boots", day.len()), beside(|it| it.boots.to_string()));
        note("  from asking to a usable device, in all", beside(|it| format!("{:.1?}", it.waited)));
        note("  most tool calls of a job on a running simulator", beside(|it| it.warm_calls.to_string()));

        rig.config(r#"{"idle_shutdown_seconds": 1}"#);
        until("the sleeping gc has exited", || rig.take_gc_lock().is_some());
        let running = rig.simulators().iter().filter(|simulator| simulator.state == BOOTED).count();
        note("  devices running after the idle time, once gc has exited", running);
    }
}

fn plan_a_day() -> Vec<Start> {
    let (mut random, mut running) = (fastrand::Rng::with_seed(SEED), Vec::new());
    let start = |_| {
        while running.len() == CAPACITY || (!running.is_empty() && random.u8(..3) == 0) {
            running.remove(random.usize(..running.len()));
        }
        let free: Vec<_> = (0..WORKTREES).filter(|it| !running.contains(it)).collect();
        let start = Start { worker: random.choice(free).unwrap(), beside: running.clone() };
        running.push(start.worker);
        start
    };
    (0..scaled(120).max(20)).map(start).collect()
}

/// For somebody who knew the whole day ahead. It follows every set of devices that could be running.
fn fewest_boots(day: &[Start], room: usize) -> usize {
    let mut boots_by_set = BTreeMap::from([(0_u32, 0)]);
    for Start { worker, beside } in day {
        let needed = beside.iter().fold(1 << worker, |set, other| set | 1 << other);
        let sets =
            (0_u32..1 << WORKTREES).filter(|set| set & needed == needed && set.count_ones() as usize <= room);
        let fewest =
            |set: u32| boots_by_set.iter().map(|(was, boots)| boots + (set & !was).count_ones()).min();
        boots_by_set = sets.map(|set| (set, fewest(set).unwrap())).collect();
    }
    boots_by_set.into_values().min().unwrap() as usize
}

fn work_a_day(binary: &Path, day: &[Start], place: Place, room: Option<usize>) -> (Tally, Rig) {
    let mut rig = Rig::fresh(binary, SIMULATORS);
    room.into_iter().for_each(|room| rig.give_memory_for(room));
    rig.set_costs(COSTS);
    let (mut tally, mut running) = (Tally::default(), Vec::<(usize, PathBuf, Child)>::new());
    let finish = |(_, folder, mut job): (usize, PathBuf, Child)| {
        drop(job.stdin.take());
        assert!(job.wait().unwrap().success());
        if place == Place::Ci {
            std::fs::remove_dir_all(folder).unwrap();
        }
    };
    for (number, Start { worker, beside }) in day.iter().enumerate() {
        running.extract_if(.., |(other, ..)| !beside.contains(other)).for_each(finish);
        let name = format!("work-{}", if place == Place::Ci { number } else { *worker });
        rig.folder = rig.home.join(&name);
        if !rig.folder.exists() {
            rig.add_worktree(&name);
        }

        let (calls, began) = (rig.logged("call").len(), Instant::now());
        running.push((*worker, rig.folder.clone(), start_job(&rig, place)));
        tally.waited += began.elapsed();
        let boots = rig.logged("booted").len();
        if std::mem::replace(&mut tally.boots, boots) == boots {
            tally.warm_calls = tally.warm_calls.max(rig.logged("call").len() - calls);
        }
    }
    running.into_iter().for_each(finish);
    (tally, rig)
}

/// A job that has its device, and lasts until its input is closed.
fn start_job(rig: &Rig, place: Place) -> Child {
    let mut run = rig.command("run -- sh -c 'echo {udid}; exec cat'");
    if place == Place::Ci {
        run.env("SIMBROKER_WORKSPACE", "ci");
    }
    let mut job = run.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut device = String::new();
    BufReader::new(job.stdout.as_mut().unwrap()).read_line(&mut device).unwrap();
    assert!(!device.is_empty(), "a job got no device");
    job
}
