//! The ceiling on memory: a class's held devices and our idle ones together fit its capacity.

use super::board::Board;
use crate::model::{Class, Device, Trouble, listed};

/// The idle devices of ours that must stop before `chosen` are granted, longest idle first.
pub fn surplus<'a>(board: &'a Board, chosen: &[&Device]) -> Vec<&'a Device> {
    let mut surplus = Vec::new();
    for class in board.classes().filter(|class| has_cold(class, chosen)) {
        let mut idle = idle_and_ours(board, class, chosen);
        let wanted = board.held(class) + count(class, chosen) + idle.len();
        // One that would not stop still takes its memory, so another goes in its place.
        idle.retain(|device| device.trouble != Some(Trouble::StopFailed));
        idle.sort_by_key(|device| device.idle_since);
        surplus.extend(idle.into_iter().take(wanted.saturating_sub(board.config.capacity(class))));
    }
    surplus
}

/// Whether housekeeping is out of the way of `chosen`, and of the slots and memory that they need.
pub fn is_ready(board: &Board, chosen: &[&Device]) -> bool {
    let has_room = |class: &Class| {
        let leaving = board.in_housekeeping(class).len();
        let warm = if has_cold(class, chosen) { idle_and_ours(board, class, chosen).len() } else { 0 };
        leaving == 0
            || board.held(class) + count(class, chosen) + leaving + warm <= board.config.capacity(class)
    };
    chosen.iter().all(|device| board.chore_on(&device.id).is_none() && has_room(&device.class))
}

/// A warning for each class that devices started outside claims take past its capacity.
pub fn overcrowding(board: &Board, chosen: &[&Device]) -> Vec<String> {
    let warning = |class: &Class| {
        let outside: Vec<_> = idle_besides(board, class, chosen).filter(|device| !device.ours).collect();
        let total = board.held(class) + count(class, chosen) + idle_besides(board, class, chosen).count();
        let capacity = board.config.capacity(class);
        (total > capacity && !outside.is_empty()).then(|| {
            let outside = listed(outside);
            format!("{total} {class} devices are now held or running, past the capacity of {capacity}; started outside a claim: {outside}")
        })
    };
    board.classes().filter(|class| count(class, chosen) > 0).filter_map(warning).collect()
}

fn idle_besides<'a>(board: &'a Board, class: &Class, chosen: &[&Device]) -> impl Iterator<Item = &'a Device> {
    board.idle(class).filter(|device| chosen.iter().all(|other| other.id != device.id))
}

fn idle_and_ours<'a>(board: &'a Board, class: &Class, chosen: &[&Device]) -> Vec<&'a Device> {
    idle_besides(board, class, chosen).filter(|device| device.ours).collect()
}

fn count(class: &Class, devices: &[&Device]) -> usize {
    devices.iter().filter(|device| device.class == *class).count()
}

fn has_cold(class: &Class, devices: &[&Device]) -> bool {
    devices.iter().any(|device| device.class == *class && !device.is_running())
}
