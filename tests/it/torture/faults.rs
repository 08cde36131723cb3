//! The faults of the whole machine. They take turns, at a pace that the operations set.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::part::{Count, Part};

const ROUND: [Count; 7] = [
    Count::DeletedIndexes,
    Count::EmptyConfigs,
    Count::Locks,
    Count::DeletedIndexes,
    Count::Typos,
    Count::EmptyConfigs,
    Count::DeletedIndexes,
];

pub fn cause_faults(part: &Part) {
    let mut random = fastrand::Rng::with_seed(!part.seed);
    let interval = (part.operations / 10).min(250);
    for (fault, number) in ROUND.into_iter().cycle().zip(1..) {
        while !part.is_over() && part.count(Count::Operations) < number * interval {
            sleep(Duration::from_millis(20));
        }
        if part.is_over() {
            return;
        }
        put_devices_back(part);
        let _alone = part.calm.write().unwrap_or_else(|poisoned| poisoned.into_inner());
        let moment = Duration::from_millis(random.u64(..300));
        match fault {
            Count::Locks => part.storage_faults.during(|| {
                let lock = part.mac.database();
                lock.execute_batch("BEGIN IMMEDIATE").unwrap();
                sleep(part.seconds(&mut random));
            }),
            Count::Typos => {
                part.config_faults.during(|| replace_config(part, &part.config()[1..], moment * 3))
            }
            Count::EmptyConfigs => part.config_faults.during(|| {
                let began = Instant::now();
                replace_config(part, "", moment);
                // A new command believes an empty file after a second, and a busy machine can take that long.
                part.add(Count::SlowSaves, (began.elapsed() > Duration::from_millis(950)).into());
            }),
            _ => part.storage_faults.during(|| {
                let _ = std::fs::remove_file(part.mac.state().join("simbroker.db-shm"));
            }),
        }
        part.add(fault, 1);
    }
}

fn replace_config(part: &Part, text: &str, span: Duration) {
    part.mac.config(text);
    sleep(span);
    part.mac.config(part.config());
}

/// A failed boot sets a device aside for minutes, which would soon leave the whole part with one device.
fn put_devices_back(part: &Part) {
    let ran = part.mac.run("devices --json");
    let devices: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap_or_default();
    for device in devices["devices"].as_array().into_iter().flatten() {
        if !device["set_aside_until"].is_null() {
            part.mac.run(&format!("enable {}", device["id"]));
        }
    }
}
