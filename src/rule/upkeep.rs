//! Which devices `gc` stops and deletes, and when it next has something to do.

use std::time::Duration;

use super::making::has_lost_runtime;
use super::snapshot::{Activity, Snapshot};
use crate::config::Exclusion;
use crate::model::{ClassKind, Device};

/// While a device of ours is in use, `gc` looks at least this often whether its holder has gone.
const LOOK_EVERY: Duration = Duration::from_mins(15);

/// The devices of ours that have been idle for too long, or that would not stop the last time.
pub fn due_for_stopping<'a>(snapshot: &Snapshot<'a>) -> Vec<&'a Device> {
    snapshot.devices.iter().filter(|device| stop_in(snapshot, device) == Some(Duration::ZERO)).collect()
}

fn stop_in(snapshot: &Snapshot, device: &Device) -> Option<Duration> {
    // Nobody can claim an outdated simulator again, and `provision --prune` needs it stopped.
    let is_outdated = || snapshot.config.exclusion(device) == Some(Exclusion::Outdated);
    // It was left running for a waiter, which has gone.
    let is_left_over = device.class.stops_on_release()
        && !snapshot.config.keep_emulator
        && !snapshot.awaited_classes.contains(&device.class);
    match snapshot.activity(device) {
        _ if device.has_vanished => None,
        Activity::WontStop => Some(Duration::ZERO),
        Activity::Idle if snapshot.memory.is_critical || is_left_over || is_outdated() => {
            Some(Duration::ZERO)
        }
        Activity::Idle => {
            let since = device.idle_since.filter(|&since| since <= snapshot.now.awake);
            let idle = since.map_or(Duration::MAX, |since| snapshot.now.awake.since(since));
            Some(snapshot.config.idle_shutdown?.saturating_sub(idle))
        }
        _ => None,
    }
}

/// The devices that `gc` deletes. `is_short_of_disk` tells of the disk that a device is on.
pub fn due_for_deletion<'a>(
    snapshot: &Snapshot<'a>,
    is_short_of_disk: impl Fn(&Device) -> bool,
) -> Vec<&'a Device> {
    let is_due = |device: &&Device| {
        let left = deletion_in(snapshot, device);
        left == Some(Duration::ZERO)
            || ((left.is_some() || has_lost_runtime(device)) && is_short_of_disk(device))
    };
    snapshot.devices.iter().filter(|device| may_delete(snapshot, device)).filter(is_due).collect()
}

fn may_delete(snapshot: &Snapshot, device: &Device) -> bool {
    device.record.made().is_some()
        && matches!(snapshot.activity(device), Activity::Off | Activity::Idle | Activity::WontStop)
}

/// There is none until `gc` has noted that the device's workspace is gone.
fn deletion_in(snapshot: &Snapshot, device: &Device) -> Option<Duration> {
    let gone = device.record.made()?.workspace_gone_since?;
    // A job may go on using its device after its folder has been removed.
    let unwanted_since = device.used_at().map_or(gone, |used| used.max(gone));
    Some(snapshot.config.keep_devices.saturating_sub(snapshot.now.wall.since(unwanted_since)))
}

/// How long until each thing for which `gc` will be needed, even with no new request.
pub fn gc_due_in(snapshot: &Snapshot, since_last: Duration) -> Vec<Duration> {
    let idle_shutdown = snapshot.config.idle_shutdown;
    let next_look = idle_shutdown.unwrap_or(LOOK_EVERY).min(LOOK_EVERY).saturating_sub(since_last);
    let next_for = |device: &Device| {
        let stop = stop_in(snapshot, device);
        let is_abandoned = snapshot.has_lost_workspace(device) && may_delete(snapshot, device);
        let deletion = is_abandoned.then(|| deletion_in(snapshot, device).unwrap_or_default());
        let chore = snapshot.chore_on(&device.id).filter(|chore| chore.can_start(snapshot.chores));
        // A holder or a worker can die unnoticed, perhaps after booting the device. And an emulator's log grows.
        let is_busy = snapshot.claim_on(&device.id).is_some() || snapshot.chore_on(&device.id).is_some();
        let is_logging =
            device.class.kind() == ClassKind::Emulator && device.is_ours() && !device.has_vanished;
        let needs_looks = is_logging || (is_busy && !device.is_started_outside() && idle_shutdown.is_some());
        [stop, deletion, chore.map(|_| Duration::ZERO), needs_looks.then_some(next_look)]
    };
    snapshot.devices.iter().filter(|device| device.class.can_boot()).flat_map(next_for).flatten().collect()
}
