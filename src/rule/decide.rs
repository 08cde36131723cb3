//! The decision on one request.

use std::time::Duration;

use super::capacity::{Load, Shortage};
use super::deadlock::deadlock_of;
use super::decision::{Decision, Grant, Never, Obstacles};
use super::matching::Matching;
use super::order::{Scope, Wants};
use super::queue::{Offer, Queue};
use super::reclaim::{idle_claim, overheld_claim};
use super::room::{Room, room_for};
use super::snapshot::Snapshot;
use crate::model::{Awake, Claim, Device, Need, Waiter};

/// How long a request lets each earlier waiter go first, when a device is ready for that one too.
/// Nothing is lost if it goes out of turn, so a waiter that is slow to wake holds it up no longer.
const COURTESY: Duration = Duration::from_secs(1);

pub struct Ask<'w> {
    pub waiter: &'w Waiter,
    /// Whether it is willing to wait any longer.
    pub may_wait: bool,
    /// When it was first told to let others go first.
    pub deferring_since: Option<Awake>,
}

/// `ahead` gives the live waiters that are ahead of the request, in order. It is read only as far as matters.
pub fn decide<'a>(snapshot: &Snapshot<'a>, ahead: impl Iterator<Item = Waiter>, ask: &Ask) -> Decision<'a> {
    let waiter = ask.waiter;
    // This comes before `never`: during maintenance, the device that it needs may be missing for a while.
    if let Some(pause) = snapshot.pause_against(waiter) {
        let obstacles = Obstacles {
            shortage: Shortage::Paused(pause.clone()),
            claims: Vec::new(),
            keepers: Vec::new(),
            withheld: Vec::new(),
            deadlock: None,
        };
        return if ask.may_wait { Decision::Wait(obstacles) } else { Decision::Busy(obstacles) };
    }
    let queue = Queue::of(snapshot, ahead);
    if let Some(offer) = queue.offer_to(waiter) {
        return accept(&queue, offer, ask);
    }
    if let Some(never) = never(snapshot, waiter) {
        return Decision::Never(never);
    }

    let (claims, lacks_memory) = queue.in_the_way_of(waiter);
    if waiter.is_take {
        if let Some(claim) = claim_to_take(snapshot, waiter) {
            return Decision::EndForTake(claim);
        }
    } else if let Some(claim) = idle_claim(&queue, waiter, &claims, ask.may_wait) {
        return Decision::EndIdle(claim);
    } else if let Some(claim) = overheld_claim(snapshot, waiter, &claims).filter(|_| ask.may_wait) {
        return Decision::EndOverheld(claim);
    }

    let shortage = match Load::of_claims(snapshot).shortage_with(waiter.needs.iter().map(|need| &need.class))
    {
        Some(slots @ Shortage::Slots(_)) => slots,
        _ if lacks_memory => Shortage::Memory,
        _ => Shortage::Devices,
    };
    let is_wanted =
        |device: &Device| shares_class(device, &waiter.needs) || (lacks_memory && device.class.can_boot());
    let obstacles = Obstacles {
        shortage,
        claims,
        keepers: queue.keepers(is_wanted).cloned().collect(),
        withheld: queue.withheld_from(waiter),
        deadlock: deadlock_of(&queue, waiter),
    };
    if ask.may_wait { Decision::Wait(obstacles) } else { Decision::Busy(obstacles) }
}

fn accept<'a>(queue: &Queue<'_, 'a>, offer: Offer<'a>, ask: &Ask) -> Decision<'a> {
    let snapshot = queue.snapshot;
    let is_rival = |devices: &[&Device]| devices.iter().any(|device| shares_class(device, &ask.waiter.needs));
    let rivals = queue.served().filter(|(_, devices)| is_rival(devices)).count();
    let until = ask.deferring_since.unwrap_or(snapshot.now.awake) + COURTESY * rivals as u32;
    if ask.may_wait && until > snapshot.now.awake {
        return Decision::Defer { until };
    }
    match room_for(snapshot, &offer) {
        Room::Enough => Decision::Grant(Grant { devices: offer.devices, passes_others: offer.passes_others }),
        Room::AfterStopping(devices) => Decision::Stop(devices),
        Room::AfterChores(chores) => match chores.iter().find(|chore| chore.can_start(snapshot.chores)) {
            Some(chore) => Decision::DoChore(chore),
            None => Decision::AwaitChores(chores),
        },
    }
}

fn shares_class(device: &Device, needs: &[Need]) -> bool {
    needs.iter().any(|need| need.class == device.class)
}

/// A claim that was granted while the `take` was in the queue is that of an earlier `take`, and is left
/// alone. Until it has queued, anybody may have been granted the device.
fn claim_to_take<'a>(snapshot: &Snapshot<'a>, waiter: &Waiter) -> Option<&'a Claim> {
    let is_on_wanted = |claim: &Claim| {
        snapshot.device_of(claim).is_some_and(|device| waiter.needs.iter().any(|need| need.describes(device)))
    };
    let came_first = |claim: &Claim| !waiter.announced || claim.granted <= waiter.arrived;
    snapshot.claims.iter().copied().find(|claim| came_first(claim) && is_on_wanted(claim))
}

fn never<'a>(snapshot: &Snapshot<'a>, waiter: &Waiter) -> Option<Never<'a>> {
    if let Err(shortage) = could_ever_meet(&snapshot.keeping(|_| false), &waiter.needs) {
        return Some(Never::TooLittle(shortage));
    }
    let enclosed = snapshot.keeping(|claim| waiter.caller.runs_inside(claim));
    let is_shut_out = !enclosed.claims.is_empty() && could_ever_meet(&enclosed, &waiter.needs).is_err();
    is_shut_out.then_some(Never::EnclosingRun(enclosed.claims))
}

/// Whether the needs could be met beside the snapshot's claims, once every other device was down.
pub fn could_ever_meet(snapshot: &Snapshot, needs: &[Need]) -> Result<(), Shortage> {
    let load = Load::of_claims(snapshot);
    if let Some(shortage) = load.shortage_with(needs.iter().map(|need| &need.class)) {
        return Err(shortage);
    }
    let mut matching = Matching::new(snapshot, load);
    let party = matching.seat(Wants::new(needs, Scope::Eventually { with_set_aside: true }));
    matching.complete(party).map(drop).ok_or(Shortage::Devices)
}
