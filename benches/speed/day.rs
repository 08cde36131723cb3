//! A seeded working day: 6 worktrees take turns, with no config, on a Mac that has 8 simulators and 3 slots.
//!
//! The seed fixes the order in which jobs start and finish, so both binaries get the very same day.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use crate::measure::{note, scaled};
use crate::rig::{CURRENT, Rig, baseline};

pub const SEED: u64 = 1;
pub const WORKTREES: usize = 6;
pub const SIMULATORS: usize = 8;
const CAPACITY: usize = 3;

/// Where the day's jobs are run.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Worktrees,
    /// A checkout that is made for one job, and deleted after it.
    Throwaway,
    /// The same, with one `SIMBROKER_WORKSPACE` for all jobs.
    Ci,
    OutsideGit,
}

#[derive(Default)]
struct Tally {
    jobs: usize,
    /// The claims of a folder that has had a device before, and those that got it back.
    returning: usize,
    same_device: usize,
    cold_boots: usize,
}

pub fn devices_and_boots() {
    let baseline = baseline("a working day, by the baseline");
    for (place, name) in [
        (Place::Worktrees, "6 worktrees"),
        (Place::Throwaway, "throwaway checkouts"),
        (Place::Ci, "throwaway checkouts with one key"),
        (Place::OutsideGit, "folders outside git"),
    ] {
        let (now, before) = (work_a_day(&CURRENT, place), baseline.map(|binary| work_a_day(binary, place)));
        let beside = |figure: fn(&Tally) -> String| match &before {
            Some(before) => format!("{}; baseline {}", figure(&now), figure(before)),
            None => figure(&now),
        };
        note(
            &format!("a day of {} jobs from {name}: cold boots", now.jobs),
            beside(|day| day.cold_boots.to_string()),
        );
        if place == Place::Worktrees {
            let returning = beside(|day| format!("{} of {}", day.same_device, day.returning));
            note("  returning claims that got their own device", returning);
        }
    }
}

fn work_a_day(binary: &Path, place: Place) -> Tally {
    let mut rig = Rig::fresh(binary, SIMULATORS);
    let mut random = fastrand::Rng::with_seed(SEED);
    let mut tally = Tally { jobs: scaled(120).max(20), ..Tally::default() };
    let mut last_devices = HashMap::new();
    let mut running = Vec::new();
    let is_throwaway = matches!(place, Place::Throwaway | Place::Ci);
    let finish = |(_, folder, mut job): (usize, PathBuf, Child)| {
        drop(job.stdin.take());
        assert!(job.wait().unwrap().success());
        if is_throwaway {
            std::fs::remove_dir_all(folder).unwrap();
        }
    };
    for number in 0..tally.jobs {
        while running.len() == CAPACITY || (!running.is_empty() && random.u8(..3) == 0) {
            finish(running.remove(random.usize(..running.len())));
        }
        let free: Vec<_> = (0..WORKTREES).filter(|it| running.iter().all(|(busy, ..)| busy != it)).collect();
        let worker = random.choice(free).unwrap();
        let name = format!("work-{}", if is_throwaway { number } else { worker });
        rig.folder = rig.home.join(&name);
        if place == Place::OutsideGit {
            std::fs::create_dir_all(&rig.folder).unwrap();
        } else if !rig.folder.exists() {
            rig.add_worktree(&name);
        }

        let (job, device) = start_job(&rig, place);
        if let Some(last) = last_devices.insert(name, device.clone()) {
            tally.returning += 1;
            tally.same_device += usize::from(last == device);
        }
        running.push((worker, rig.folder.clone(), job));
    }
    running.into_iter().for_each(finish);
    Tally { cold_boots: rig.logged("booted").len(), ..tally }
}

/// A job that lasts until its input is closed, and its device.
fn start_job(rig: &Rig, place: Place) -> (Child, String) {
    let mut run = rig.command("run -- sh -c 'echo {udid}; exec cat'");
    if place == Place::Ci {
        run.env("SIMBROKER_WORKSPACE", "ci");
    }
    let mut job = run.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut device = String::new();
    BufReader::new(job.stdout.as_mut().unwrap()).read_line(&mut device).unwrap();
    assert!(!device.is_empty(), "a job got no device");
    (job, device)
}
