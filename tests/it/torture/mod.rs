//! Real CLI and MCP processes under SIGKILL and SIGSTOP, with device tools that fail and hang, on a
//! machine whose database and config are tampered with.
//!
//! A run is made of parts, each on a make-believe Mac of its own. docs/contributing.md lists the settings.

mod caller;
mod cancel;
mod checker;
mod faults;
mod part;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use self::caller::Caller;
use self::part::{Count, Part};

const CALLERS: u64 = 6;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

#[test]
fn the_promises_hold_under_torture() {
    let (operations, parts) = (setting("TORTURE_OPERATIONS", 400), setting("TORTURE_PARTS", 2));
    let first_seed = setting("TORTURE_SEED", 1);
    let time_limit = Duration::from_mins(setting("TORTURE_MINUTES", 100_000));
    let (next_seed, began) = (AtomicU64::new(first_seed), Instant::now());
    let (total, failed) = (Mutex::new(BTreeMap::<Count, u64>::new()), Mutex::new(Vec::new()));
    let run_parts = || {
        while began.elapsed() < time_limit {
            let seed = next_seed.fetch_add(1, Relaxed);
            if seed >= first_seed + parts {
                return;
            }
            let Ok(counts) = std::panic::catch_unwind(|| run_part(seed, operations)) else {
                println!("seed {seed}: FAILED");
                failed.lock().unwrap().push(seed);
                continue;
            };
            println!("seed {seed}, after {:.0?}: {counts:?}", began.elapsed());
            for (what, count) in counts {
                *total.lock().unwrap().entry(what).or_default() += count;
            }
        }
    };
    // A part spends most of its time waiting out hangs, stops and locks, so it takes many to fill a core.
    std::thread::scope(|scope| {
        for _ in 0..setting("TORTURE_AT_ONCE", 8).min(parts) {
            scope.spawn(run_parts);
        }
    });
    println!("\nThe parts that passed, in {:.0?}:\n\n| What | Count |\n|---|--:|", began.elapsed());
    for (what, count) in total.into_inner().unwrap() {
        println!("| {what} | {count} |");
    }
    assert_eq!(failed.into_inner().unwrap(), [0; 0], "the seeds of the parts that failed");
}

fn run_part(seed: u64, operations: u64) -> BTreeMap<Count, u64> {
    let part = Part::new(seed, operations);
    std::thread::scope(|scope| {
        scope.spawn(|| part.or_abandon(|| faults::cause_faults(&part)));
        for number in 0..CALLERS {
            let part = &part;
            scope.spawn(move || {
                let mut caller = Caller::new(part, number, fastrand::Rng::with_seed(seed * CALLERS + number));
                part.or_abandon(|| {
                    while !part.is_over() {
                        caller.act();
                    }
                });
            });
        }
    });
    checker::check(&part);
    assert!(part.count(Count::Kills) >= operations / 20, "too few kills found their mark");
    assert!(part.count(Count::CancelledJobs) > 0, "no job was cancelled at work");
    assert!(part.count(Count::AbandonedTools) > 0, "no tool outlived its script's claim");
    assert!(part.count(Count::HoldersBehindWaiters) > 0, "no holder asked for more behind a waiter");
    part.into_counts()
}
