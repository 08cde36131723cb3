//! The decision on one request, and all that it can say.

use std::fmt;
use std::time::Duration;

use super::capacity::{Load, Room, Shortage, room_for};
use super::ending::{idle_claim, overheld_claim};
use super::making::{Making, step_to_make};
use super::matching::Matching;
use super::order::{Candidate, Scope, Wants, Withheld, is_unmade};
use super::queue::{Deadlock, Offer, Queue, claim_to_take, deadlock_of};
use super::snapshot::Snapshot;
use crate::model::{
    Awake, Chore, Claim, ClaimId, Device, DeviceId, Need, Relation, Run, Status, Waiter, listed,
};

pub enum Decision<'a> {
    Grant(Grant<'a>),
    /// Let a `run --claim` use this claim.
    Lend(&'a Claim),
    /// It only asks what it would get. There may be nothing.
    Show(Option<&'a Device>),
    /// End this claim, which a stand-in made for the request's own conversation, and ask again. The request
    /// then gets its device ahead of the queue, if it `succeeds` it.
    EndImplicit {
        claim: &'a Claim,
        succeeds: bool,
    },
    /// Earlier waiters have their devices too, and may take them first.
    Defer {
        until: Awake,
    },
    /// Stop these idle devices to make room, and ask again.
    Stop(Vec<&'a Device>),
    /// Make a device of this name for one of the needs, and ask again.
    Make {
        need: usize,
        name: DeviceId,
    },
    /// Delete this device to make room for a new one, and ask again.
    Delete {
        need: usize,
        device: &'a Device,
    },
    /// The class is at `max_devices`, and none of them may be deleted.
    CannotMake {
        need: usize,
    },
    /// Do this chore, and ask again.
    DoChore(&'a Chore),
    /// Others are doing these chores. Ask again when one is done.
    AwaitChores(Vec<&'a Chore>),
    /// End this claim, which has been idle for too long, and ask again.
    EndIdle(&'a Claim),
    /// Revoke this claim, which has been held for too long, and ask again.
    EndOverheld(&'a Claim),
    /// Revoke this claim, which is on the device that a `take` is for, and ask again.
    EndForTake(&'a Claim),
    Wait(Obstacles<'a>),
    Busy(Obstacles<'a>),
    Never(Never<'a>),
}

pub struct Grant<'a> {
    /// In the order of the needs.
    pub devices: Vec<&'a Device>,
    pub passes_others: bool,
    pub takes_slots: bool,
}

impl<'a> Decision<'a> {
    /// Sees to the chores: does one if it can, and otherwise waits for those who are doing them.
    fn after(chores: Vec<&'a Chore>, snapshot: &Snapshot) -> Self {
        match chores.iter().find(|chore| chore.can_start(snapshot.chores)) {
            Some(chore) => Self::DoChore(chore),
            None => Self::AwaitChores(chores),
        }
    }
}

/// Why a request can't be granted now.
pub struct Obstacles<'a> {
    pub shortage: Shortage,
    /// The claims in its way, oldest first.
    pub claims: Vec<&'a Claim>,
    /// The earlier waiters that reserve something that it could use.
    pub reservers: Vec<Waiter>,
    pub withheld: Vec<(&'a Device, Withheld)>,
    pub deadlock: Option<Deadlock<'a>>,
}

impl Obstacles<'_> {
    /// A shortage that no claim or waiter is to blame for.
    pub(super) fn of(shortage: Shortage) -> Self {
        Self { shortage, claims: Vec::new(), reservers: Vec::new(), withheld: Vec::new(), deadlock: None }
    }
}

/// Why waiting can't help.
#[derive(Debug)]
pub enum Never<'a> {
    /// Only these claims, of the `run` that the caller is part of, could free what it asks for.
    EnclosingRun(Vec<&'a Claim>),
    /// The `run --claim` that the caller is part of is using the claim that it asks to use.
    EnclosingLoan(&'a Claim),
    /// The claim that it asks to use is no longer live.
    ClaimEnded(ClaimId),
    /// It would not be granted on an empty machine.
    TooLittle(Shortage),
}

/// The decision with its reason, for the log.
impl fmt::Display for Decision<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ids = |devices: &[&Device]| listed(devices.iter().map(|device| &device.id));
        let work = |chore: &&Chore| format!("the {} of {}", chore.kind, chore.device);
        match self {
            Self::Grant(grant) if grant.passes_others => {
                write!(f, "grant {}, passing waiters that its own claims block", ids(&grant.devices))
            }
            Self::Grant(grant) if !grant.takes_slots => {
                write!(f, "grant {}, which is running already and takes no slot", ids(&grant.devices))
            }
            Self::Grant(grant) => write!(f, "grant {}: the best that is free and fits", ids(&grant.devices)),
            Self::Lend(claim) => write!(f, "lend the claim on {}", claim.device),
            Self::Show(device) => write!(f, "show {}", ids(&Vec::from_iter(*device))),
            Self::EndImplicit { claim, .. } => {
                write!(f, "end the claim on {}: its own conversation asks for a device", claim.device)
            }
            Self::Defer { .. } => f.write_str("defer: earlier waiters have their devices too"),
            Self::Stop(devices) => write!(f, "stop {} to make room", ids(devices)),
            Self::Make { name, .. } => write!(f, "make {name}"),
            Self::Delete { device, .. } => write!(f, "delete {} to stay within max_devices", device.id),
            Self::CannotMake { .. } => f.write_str("make nothing: at max_devices, and none can be deleted"),
            Self::DoChore(chore) => write!(f, "do {}, which is in the way", work(chore)),
            Self::AwaitChores(chores) => write!(f, "await {}", listed(chores.iter().map(work))),
            Self::EndIdle(claim) => write!(f, "end the claim on {}: it is idle", claim.device),
            Self::EndOverheld(claim) => {
                write!(f, "end the claim on {}: it has been held for too long", claim.device)
            }
            Self::EndForTake(claim) => write!(f, "end the claim on {}: it is being taken", claim.device),
            Self::Wait(obstacles) => write!(f, "wait: {obstacles}"),
            Self::Busy(obstacles) => write!(f, "busy: {obstacles}"),
            Self::Never(Never::EnclosingRun(_) | Never::EnclosingLoan(_)) => {
                f.write_str("never: the enclosing run is in the way")
            }
            Self::Never(Never::ClaimEnded(_)) => f.write_str("never: the claim has ended"),
            Self::Never(Never::TooLittle(shortage)) => write!(f, "never: {shortage}"),
        }
    }
}

impl fmt::Display for Obstacles<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.shortage)?;
        for claim in &self.claims {
            write!(f, "; {} holds {}", claim.label, claim.device)?;
        }
        for reserver in &self.reservers {
            write!(f, "; {} came first", reserver.label)?;
        }
        for (device, why) in &self.withheld {
            write!(f, "; {} is withheld ({why:?})", device.id)?;
        }
        if self.deadlock.is_some() { f.write_str("; deadlock") } else { Ok(()) }
    }
}

/// How long a request lets each earlier waiter go first, when a device is ready for that one too.
/// Nothing is lost if it goes out of turn, so a waiter that is slow to wake holds it up no longer.
const COURTESY: Duration = Duration::from_secs(1);

pub struct Ask<'w> {
    pub waiter: &'w Waiter,
    /// Whether it is willing to wait any longer.
    pub may_wait: bool,
    /// When it was first told to let others go first.
    pub deferring_since: Option<Awake>,
    pub manner: Manner<'w>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Manner<'w> {
    Explicit,
    /// It is a stand-in's, and takes the place of the claims that earlier ones made.
    Implicit,
    /// It only asks which device it would get.
    Preview,
    /// It has just ended its conversation's implicit claim on this device.
    Succeeding(&'w DeviceId),
}

impl Ask<'_> {
    fn held_up_by<'a>(&self, obstacles: Obstacles<'a>) -> Decision<'a> {
        if self.may_wait { Decision::Wait(obstacles) } else { Decision::Busy(obstacles) }
    }
}

/// `ahead` gives the live waiters that are ahead of the request, in order. It is read only as far as matters.
pub fn decide<'a>(snapshot: &Snapshot<'a>, ahead: impl Iterator<Item = Waiter>, ask: &Ask) -> Decision<'a> {
    let waiter = ask.waiter;
    if let Some(id) = waiter.borrows() {
        return lend(snapshot, ahead, ask, id);
    }
    if ask.manner == Manner::Preview {
        return preview(snapshot, waiter);
    }
    if let Manner::Succeeding(id) = ask.manner {
        let devices = Vec::from_iter(snapshot.devices.iter().filter(|device| device.id == *id));
        return Decision::Grant(Grant { devices, passes_others: false, takes_slots: true });
    }
    // This comes before `never`: during maintenance, the device that it needs may be missing for a while.
    if let Some(pause) = snapshot.pause_against(waiter) {
        return ask.held_up_by(Obstacles::of(Shortage::Paused(pause.clone())));
    }
    if let Some(decision) = take_running_device(snapshot, waiter) {
        return decision;
    }
    let implicit = spare_implicit_claims(snapshot, waiter);
    if let Some(&claim) = implicit.iter().find(|claim| can_succeed(snapshot, waiter, claim)) {
        return Decision::EndImplicit { claim, succeeds: true };
    }
    if let Some(&claim) = implicit.first().filter(|_| ask.manner == Manner::Implicit) {
        return Decision::EndImplicit { claim, succeeds: false };
    }
    let queue = Queue::ahead_of(waiter, snapshot, ahead);
    if let Some(offer) = queue.offer_to(waiter) {
        return accept(&queue, offer, ask);
    }
    if let Some(never) = never(snapshot, waiter) {
        return Decision::Never(never);
    }

    if let Some(claim) = claim_to_take(snapshot, waiter) {
        return take_held_device(claim, &queue, ask);
    }

    let obstacles = obstacles(&queue, waiter);
    if let Some(&claim) = implicit.iter().find(|claim| obstacles.claims.iter().any(|it| it.id == claim.id)) {
        return Decision::EndImplicit { claim, succeeds: false };
    }
    if !waiter.is_take {
        if let Some(claim) = idle_claim(&queue, waiter, &obstacles.claims, ask.may_wait) {
            return Decision::EndIdle(claim);
        }
        if let Some(claim) = overheld_claim(snapshot, waiter, &obstacles.claims).filter(|_| ask.may_wait) {
            return Decision::EndOverheld(claim);
        }
    }
    ask.held_up_by(obstacles)
}

/// The claims that stand-ins made for the waiter's own conversation and workspace, and that nothing is driving.
fn spare_implicit_claims<'a>(snapshot: &Snapshot<'a>, waiter: &Waiter) -> Vec<&'a Claim> {
    let is_spare = |claim: &&Claim| {
        claim.is_implicit
            && claim
                .agent
                .as_ref()
                .zip(waiter.caller.agent.as_ref())
                .is_some_and(|(its, own)| its.session == own.session)
            && claim.workspace.as_ref() == waiter.workspace.as_ref().map(|id| &id.name)
            && claim.unconfirmed_by.is_none()
            && claim.borrower.is_none()
            && !claim.keeper().is_some_and(|keeper| keeper.is_driver)
    };
    snapshot.claims.iter().copied().filter(is_spare).collect()
}

fn can_succeed(snapshot: &Snapshot, waiter: &Waiter, claim: &Claim) -> bool {
    let ([need], wants) = (&waiter.needs[..], Wants::of(waiter)) else { return false };
    snapshot.chore_on(&claim.device).is_none()
        && Candidate::all(snapshot).iter().any(|it| it.device.id == claim.device && wants.accepts(need, it))
}

/// The device that the waiter's first need would get once it had a slot. It is made if need be.
fn preview<'a>(snapshot: &Snapshot<'a>, waiter: &Waiter) -> Decision<'a> {
    let (wants, need) = (Wants::of(waiter), &waiter.needs[0]);
    let free = Candidate::all(snapshot).into_iter().filter(|it| !it.is_held && wants.accepts(need, it));
    match free.min_by_key(|candidate| wants.preference(need, candidate)).map(|it| it.device) {
        Some(device) if is_unmade(device) => {
            let offer = Offer { devices: vec![device], passes_others: false, reserved_ahead: Vec::new() };
            make(snapshot, &offer, waiter, 0)
        }
        device => Decision::Show(device),
    }
}

fn make<'a>(snapshot: &Snapshot<'a>, offer: &Offer<'a>, waiter: &Waiter, need: usize) -> Decision<'a> {
    match step_to_make(snapshot, offer, waiter, &waiter.needs[need]) {
        Making::Make(name) => Decision::Make { need, name },
        Making::Delete(device) => Decision::Delete { need, device },
        Making::AfterChores(chores) => Decision::after(chores, snapshot),
        Making::Impossible => Decision::CannotMake { need },
    }
}

fn obstacles<'a>(queue: &Queue<'_, 'a>, waiter: &Waiter) -> Obstacles<'a> {
    let (claims, lacks_memory) = queue.in_the_way_of(waiter);
    let classes = waiter.needs.iter().map(|need| &need.class);
    let shortage = match Load::of_claims(queue.snapshot).shortage_with(classes) {
        Some(slots @ Shortage::Slots(_)) => slots,
        _ if lacks_memory => Shortage::Memory,
        _ => Shortage::Devices,
    };
    let is_wanted =
        |device: &Device| shares_class(device, &waiter.needs) || (lacks_memory && device.class.can_boot());
    Obstacles {
        shortage,
        claims,
        reservers: queue.reservers(is_wanted).cloned().collect(),
        withheld: queue.withheld_from(waiter),
        deadlock: deadlock_of(queue, waiter),
    }
}

/// One `run --claim` at a time uses a claim, in the order of the queue. It adds no load, so no pause holds it back.
fn lend<'a>(
    snapshot: &Snapshot<'a>,
    mut ahead: impl Iterator<Item = Waiter>,
    ask: &Ask,
    id: &ClaimId,
) -> Decision<'a> {
    let Some(claim) = snapshot.claim(id) else { return Decision::Never(Never::ClaimEnded(id.clone())) };
    let Waiter { process, caller, .. } = ask.waiter;
    // A fault may have broken off this process's last try after it had been lent the claim.
    let user = claim.borrower.map(|borrower| borrower.run).filter(|run| run.runner() != *process);
    if user.and_then(Run::job).is_some_and(|job| caller.own_holders.contains(&job.command)) {
        return Decision::Never(Never::EnclosingLoan(claim));
    }
    let no_turn = || ask.held_up_by(Obstacles::of(Shortage::Turn(id.clone())));
    if user.is_some() || ahead.any(|earlier| earlier.borrows() == Some(id)) {
        return no_turn();
    }
    match snapshot.chore_on(&claim.device) {
        Some(chore) if chore.can_start(snapshot.chores) || chore.worker() == Some(*process) => {
            Decision::DoChore(chore)
        }
        Some(_) => no_turn(),
        None => Decision::Lend(claim),
    }
}

fn accept<'a>(queue: &Queue<'_, 'a>, offer: Offer<'a>, ask: &Ask) -> Decision<'a> {
    let snapshot = queue.snapshot;
    if let Some(need) = offer.devices.iter().position(|device| is_unmade(device)) {
        return make(snapshot, &offer, ask.waiter, need);
    }
    let is_rival = |devices: &[&Device]| devices.iter().any(|device| shares_class(device, &ask.waiter.needs));
    let rivals = queue.served().filter(|(_, devices)| is_rival(devices)).count();
    let until = ask.deferring_since.unwrap_or(snapshot.now.awake) + COURTESY * rivals as u32;
    if ask.may_wait && until > snapshot.now.awake {
        return Decision::Defer { until };
    }
    match room_for(snapshot, &offer.devices, &offer.reserved_ahead) {
        Room::Enough => Decision::Grant(Grant {
            devices: offer.devices,
            passes_others: offer.passes_others,
            takes_slots: true,
        }),
        Room::AfterStopping(devices) => Decision::Stop(devices),
        Room::AfterChores(chores) => Decision::after(chores, snapshot),
    }
}

/// A device that a person has running adds nothing to the machine's load, so a `take` of it waits for no slot.
fn take_running_device<'a>(snapshot: &Snapshot<'a>, waiter: &Waiter) -> Option<Decision<'a>> {
    let [need] = &waiter.needs[..] else { return None };
    if !waiter.is_take || snapshot.config.is_closed(&need.class) {
        return None;
    }
    let wants = Wants::of(waiter).within(Scope::WithSetAside);
    let is_it = |it: &Candidate| !it.is_held && it.device.is_started_outside() && wants.accepts(need, it);
    let device = Candidate::all(snapshot).into_iter().find(is_it)?.device;
    Some(match snapshot.chore_on(&device.id) {
        Some(chore) => Decision::after(vec![chore], snapshot),
        None => Decision::Grant(Grant { devices: vec![device], passes_others: false, takes_slots: false }),
    })
}

fn shares_class(device: &Device, needs: &[Need]) -> bool {
    needs.iter().any(|need| need.class == device.class)
}

/// Revokes the claim only if the `take` will then be granted, since otherwise both would have nothing.
/// Until then, the `take` is told what else it is waiting for.
fn take_held_device<'a>(claim: &'a Claim, queue: &Queue<'_, 'a>, ask: &Ask) -> Decision<'a> {
    let (snapshot, take) = (queue.snapshot, ask.waiter);
    let mut devices = snapshot.devices.to_vec();
    // An emulator is stopped when its claim ends, and then needs memory as any other boot does.
    if claim.class.stops_on_release() && !snapshot.config.keep_emulator {
        let stopped = devices.iter_mut().filter(|device| device.id == claim.device && device.is_ours());
        stopped.for_each(|device| device.observe(Status::DOWN, snapshot.now.wall));
    }
    let after = Snapshot { devices: &devices, ..snapshot.with_claims(|other| other.id != claim.id) };
    let queue_after = Queue::of(&after, queue.seated().cloned());
    if take_running_device(&after, take).is_some() || queue_after.offer_to(take).is_some() {
        return Decision::EndForTake(claim);
    }

    // These borrow from the copy of the devices, so each is looked up again in the real snapshot.
    let Obstacles { shortage, claims, reservers, withheld, .. } = obstacles(&queue_after, take);
    let real = |device: &Device| snapshot.devices.iter().find(|it| it.id == device.id);
    ask.held_up_by(Obstacles {
        shortage,
        claims: claims.iter().filter_map(|other| snapshot.claim_on(&other.device)).collect(),
        reservers,
        withheld: withheld.into_iter().filter_map(|(device, why)| Some((real(device)?, why))).collect(),
        deadlock: None,
    })
}

fn never<'a>(snapshot: &Snapshot<'a>, waiter: &Waiter) -> Option<Never<'a>> {
    if let Err(shortage) = could_ever_have(&snapshot.with_claims(|_| false), Wants::of(waiter)) {
        return Some(Never::TooLittle(shortage));
    }
    let enclosed = snapshot.with_claims(|claim| waiter.caller.relation(claim) == Relation::Enclosing);
    let is_shut_out = !enclosed.claims.is_empty() && could_ever_have(&enclosed, Wants::of(waiter)).is_err();
    is_shut_out.then_some(Never::EnclosingRun(enclosed.claims))
}

/// Whether the needs could be met beside the snapshot's claims, once every other device was down.
pub fn could_ever_meet(snapshot: &Snapshot, needs: &[Need]) -> Result<(), Shortage> {
    could_ever_have(snapshot, Wants::plain(needs))
}

fn could_ever_have(snapshot: &Snapshot, wants: Wants) -> Result<(), Shortage> {
    let load = Load::of_claims(snapshot);
    if let Some(shortage) = load.shortage_with(wants.needs.iter().map(|need| &need.class)) {
        return Err(shortage);
    }
    let mut matching = Matching::new(snapshot, load.clone());
    let party = matching.seat(wants.clone().within(Scope::Eventually { with_set_aside: true }));
    matching.complete(party).map(drop).ok_or(Shortage::Devices)
}

/// The devices that one of the waiter's needs means, each with why waiting would not get it, if it would not.
pub fn withheld_for_good<'a>(
    snapshot: &Snapshot<'a>,
    waiter: &Waiter,
    need: &Need,
) -> Vec<(&'a Device, Option<Withheld>)> {
    let wants = Wants::of(waiter).within(Scope::Eventually { with_set_aside: true });
    let meant = Candidate::all(snapshot).into_iter().filter(|candidate| wants.is_meant(need, candidate));
    meant.map(|candidate| (candidate.device, wants.withheld(need, &candidate))).collect()
}
