//! How the free devices, slots and memory divide among the waiters, who may pass whom, and whose wait can't end.

use std::rc::Rc;

use super::capacity::Load;
use super::matching::{Matching, Party};
use super::order::{Candidate, Scope, Wants, Withheld};
use super::snapshot::Snapshot;
use crate::config::Budget;
use crate::model::{Claim, Class, Device, Holder, Need, Relation, Waiter, WaiterId};

/// The waiters seated so far, in order.
#[derive(Clone)]
pub struct Queue<'s, 'a> {
    pub snapshot: &'s Snapshot<'a>,
    lasting: Load<'a>,
    matching: Matching<'a>,
    /// Seating with nothing held, to tell whether a request has any choice but the devices that
    /// are set aside. It is there only if some are.
    empty_machine: Option<Matching<'a>>,
    seated: Vec<(Rc<Waiter>, Party)>,
}

/// What a request may take.
pub struct Offer<'a> {
    /// In the order of its needs.
    pub devices: Vec<&'a Device>,
    pub passes_others: bool,
    /// The devices that earlier waiters reserve.
    pub reserved_ahead: Vec<&'a Device>,
}

impl<'s, 'a> Queue<'s, 'a> {
    pub fn empty(snapshot: &'s Snapshot<'a>) -> Self {
        let lasting = Load::lasting(snapshot);
        let matching = Matching::new(snapshot, lasting.clone());
        let empty_machine = matching.candidates().iter().any(Candidate::is_set_aside).then(|| {
            let nothing_held = snapshot.with_claims(|_| false);
            Matching::new(&nothing_held, Load::of_claims(&nothing_held))
        });
        Self { snapshot, lasting, matching, empty_machine, seated: Vec::new() }
    }

    /// Seats `waiters`, and reads no more of them once the rest could reserve nothing. Those that a
    /// pause holds back reserve nothing, and nor does a `run --claim`.
    pub fn of(snapshot: &'s Snapshot<'a>, mut waiters: impl Iterator<Item = Waiter>) -> Self {
        let mut queue = Self::empty(snapshot);
        while queue.has_anything_left()
            && let Some(waiter) = waiters.next()
        {
            queue.seat(waiter);
        }
        queue
    }

    /// The same for the waiters that are `ahead` of this one. What it frees by passing some of them, or by
    /// revoking a claim, may be due to one that reserves nothing now, so then they are all read.
    pub fn ahead_of(
        waiter: &Waiter,
        snapshot: &'s Snapshot<'a>,
        ahead: impl Iterator<Item = Waiter>,
    ) -> Self {
        let mut ahead = ahead.fuse();
        let mut queue = Self::of(snapshot, &mut ahead);
        if waiter.is_take || (waiter.holds && queue.has_unused_reservation()) {
            ahead.for_each(|earlier| queue.seat(earlier));
        }
        queue
    }

    fn has_anything_left(&self) -> bool {
        let is_open = |class: &&Class| !self.snapshot.is_paused_for_all(class);
        self.snapshot
            .awaited_classes
            .iter()
            .filter(is_open)
            .any(|class| self.matching.has_anything_left(class))
    }

    fn seat(&mut self, waiter: Waiter) {
        if waiter.borrows().is_none() && self.snapshot.pause_against(&waiter).is_none() {
            let party = self.seat_waiter(&waiter);
            self.seated.push((Rc::new(waiter), party));
        }
    }

    fn seat_waiter(&mut self, waiter: &Waiter) -> Party {
        let mut wants = Wants::of(waiter);
        // Nothing ties a plain claim to the script that made it, so here it goes by where it was made.
        let is_from_here = |claim: &Claim| match &waiter.workspace {
            Some(id) => claim.workspace.as_ref() == Some(&id.name),
            None => claim.label == waiter.label,
        };
        let is_own = |claim: &Claim| {
            waiter.caller.owns(claim)
                || (claim.holder == Holder::Anonymous && claim.agent.is_none() && is_from_here(claim))
        };
        wants.is_only_holder =
            self.snapshot.claims.iter().all(|claim| !claim.class.can_boot() || is_own(claim));
        self.seat_wants(wants)
    }

    fn seat_wants(&mut self, wants: Wants) -> Party {
        let wants = self.widened(wants);
        if !self.snapshot.limits_memory() {
            return self.matching.seat(wants);
        }
        let mut running_only = self.matching.clone();
        let party = self.matching.seat(wants.clone());
        // Nobody waits for memory for a device that it only prefers, while a running one would do.
        if self.lacks_memory(&self.matching, party) {
            let mut wants = wants;
            wants.only_running = true;
            running_only.seat(wants);
            if self.grant(&running_only, party).is_some() {
                self.matching = running_only;
            }
        }
        party
    }

    /// Lets a request try the devices that are set aside, if only they could ever meet it.
    fn widened(&self, mut wants: Wants) -> Wants {
        if let Some(mut matching) = self.empty_machine.clone() {
            let party = matching.seat(wants.clone().within(Scope::Eventually { with_set_aside: false }));
            if matching.complete(party).is_none() {
                wants.scope = Scope::WithSetAside;
            }
        }
        wants
    }

    /// The party's devices, if it reserves one for every need and there is memory for them.
    fn grant(&self, matching: &Matching<'a>, party: Party) -> Option<Vec<&'a Device>> {
        matching.complete(party).filter(|_| !self.lacks_memory(matching, party))
    }

    /// Whether what the party reserves would take the machine above its budget, after what earlier waiters reserve.
    fn lacks_memory(&self, matching: &Matching<'a>, party: Party) -> bool {
        let takes_memory = |device: &&Device| device.class.can_boot();
        let own: Vec<_> = matching.reserved(party).into_iter().flatten().filter(takes_memory).collect();
        let ahead: Vec<_> = matching.reserved_ahead_of(party).filter(takes_memory).collect();
        let is_alone = ahead.is_empty() && !self.snapshot.claims.iter().any(|claim| claim.class.can_boot());
        if self.snapshot.memory.is_critical && !is_alone && own.iter().any(|device| !device.is_running()) {
            return true;
        }
        // So a script on a small Mac can still have two devices.
        let is_exempt = self.snapshot.config.memory.budget == Budget::Default
            && ahead.is_empty()
            && matching.wants(party).is_only_holder;
        let mut load = self.lasting.clone();
        for device in own.iter().chain(&ahead) {
            load.add_device(self.snapshot, device);
        }
        if is_exempt || !load.is_over_budget() {
            return false;
        }
        // A `take` of a held device reserves nothing, and would never find room if newcomers kept using it up.
        let is_waiting_take = |(waiter, earlier): &(Rc<Waiter>, Party)| {
            *earlier < party
                && claim_to_take(self.snapshot, waiter).is_some_and(|claim| claim.class.can_boot())
        };
        if !own.is_empty() && self.seated.iter().any(is_waiting_take) {
            return true;
        }
        // A device that already runs needs no more room, unless an earlier waiter needs it stopped.
        let is_room_wanted = ahead.iter().any(|device| !device.is_running());
        let needs_no_room =
            own.iter().all(|device| device.is_running() && !(device.is_ours() && is_room_wanted));
        // Otherwise a person's own simulators could shut everybody else out for good.
        let fits_alone =
            Load::of_claims(self.snapshot).shortage_with(own.iter().map(|device| &device.class)).is_none();
        let keeps_machine_busy = || !own.is_empty() && self.is_empty_machine_due(matching, party);
        !((needs_no_room && !keeps_machine_busy()) || (is_alone && fits_alone))
    }

    /// Whether a waiter ahead of the party doesn't fit beside what a person has running, and so needs a moment when
    /// nothing is held. Once the claims that it found have ended, new ones must not put that moment off for ever.
    fn is_empty_machine_due(&self, matching: &Matching<'a>, party: Party) -> bool {
        let claims = self.snapshot.claims.iter().filter(|claim| claim.class.can_boot());
        let oldest = claims.map(|claim| claim.granted).min();
        let nothing_held = self.snapshot.with_claims(|_| false);
        let needs_empty_machine = |earlier: Party| {
            let reserved: Vec<_> = matching.reserved(earlier).into_iter().flatten().collect();
            let mut load = Load::lasting(&nothing_held);
            reserved.iter().for_each(|device| load.add_device(&nothing_held, device));
            load.is_over_budget()
                && reserved.iter().any(|device| device.class.can_boot() && !device.is_running())
        };
        self.seated.iter().any(|(waiter, earlier)| {
            *earlier < party
                && oldest.is_none_or(|granted| granted > waiter.arrived)
                && needs_empty_machine(*earlier)
        })
    }

    /// What `waiter` may take if it comes next.
    pub fn offer_to(&self, waiter: &Waiter) -> Option<Offer<'a>> {
        self.offer_in_turn(waiter).or_else(|| self.offer_past(&self.passable_by(waiter), waiter))
    }

    fn offer_in_turn(&self, waiter: &Waiter) -> Option<Offer<'a>> {
        if self.snapshot.pause_against(waiter).is_some() {
            return None;
        }
        let mut queue = self.clone();
        let party = queue.seat_waiter(waiter);
        let devices = queue.grant(&queue.matching, party)?;
        Some(Offer {
            devices,
            passes_others: false,
            reserved_ahead: queue.matching.reserved_ahead_of(party).collect(),
        })
    }

    /// What is left for `waiter` if the `passed` waiters reserve nothing.
    fn offer_past(&self, passed: &[WaiterId], waiter: &Waiter) -> Option<Offer<'a>> {
        if passed.is_empty() {
            return None;
        }
        let others = self.seated().filter(|earlier| !passed.contains(&earlier.id)).cloned();
        let offer = Queue::of(self.snapshot, others).offer_in_turn(waiter)?;
        Some(Offer { passes_others: true, ..offer })
    }

    /// The waiters that can't be served while `waiter` has its claims, whatever other claims end.
    fn passable_by(&self, waiter: &Waiter) -> Vec<WaiterId> {
        let is_own = |claim: &Claim| waiter.caller.owns(claim);
        if !self.snapshot.claims.iter().any(|claim| is_own(claim)) || !self.has_unused_reservation() {
            return Vec::new();
        }
        let waiters = self.seated().chain([waiter]).chain(self.snapshot.waiting_holders);
        // Of two holders that could each pass, the earlier does. Otherwise each would leave it to the other.
        let standstill = Standstill::of(self.snapshot, waiters, is_own, |other| other.is_ahead_of(waiter));
        standstill.ahead_of(waiter).held_up_by(waiter)
    }

    /// The seated waiters that one of `waiter`'s claims blocks, and those that wait for what these reserve.
    fn held_up_by(&self, waiter: &Waiter) -> Vec<WaiterId> {
        let own: Vec<_> = self.snapshot.claims.iter().filter(|claim| waiter.caller.owns(claim)).collect();
        let mut held_up = Vec::new();
        if own.is_empty() {
            return held_up;
        }
        let mut without_them = self.matching.clone();
        for (earlier, party) in &self.seated {
            let is_blocked_by_own =
                own.iter().any(|claim| !earlier.was_passed_by(claim) && self.blocks(*party, claim));
            let waits_behind_them = !held_up.is_empty()
                && (without_them.has_room_for(*party) || self.lacks_memory(&self.matching, *party));
            if is_blocked_by_own || waits_behind_them {
                without_them.unseat(*party);
                held_up.push(earlier.id.clone());
            }
        }
        held_up
    }

    /// Whether the end of `claim` would bring the party nearer to a grant.
    fn blocks(&self, party: Party, claim: &Claim) -> bool {
        self.matching.would_gain(party, claim)
            || (claim.class.can_boot() && self.lacks_memory(&self.matching, party))
    }

    /// The claims that stand between `waiter` and a grant, oldest first, and whether it lacks memory.
    pub fn in_the_way_of(&self, waiter: &Waiter) -> (Vec<&'a Claim>, bool) {
        let mut queue = self.clone();
        let party = queue.seat_waiter(waiter);
        let claims = self.snapshot.claims.iter().copied().filter(|claim| queue.blocks(party, claim));
        (claims.collect(), queue.lacks_memory(&queue.matching, party))
    }

    /// The free devices that fit the description in one of the needs and are still not given, each with why.
    pub fn withheld_from(&self, waiter: &Waiter) -> Vec<(&'a Device, Withheld)> {
        let wants = self.widened(Wants::of(waiter));
        let mut withheld = Vec::new();
        for candidate in self.matching.candidates().iter().filter(|candidate| !candidate.is_held) {
            let need = waiter.needs.iter().find(|need| wants.is_meant(need, candidate));
            if let Some(why) = need.and_then(|need| wants.withheld(need, candidate)) {
                withheld.push((candidate.device, why));
            }
        }
        withheld
    }

    pub fn seated(&self) -> impl Iterator<Item = &Waiter> {
        self.seated.iter().map(|(waiter, _)| &**waiter)
    }

    /// The seated waiters that reserve a device which is `wanted`.
    pub fn reservers(&self, wanted: impl Fn(&Device) -> bool) -> impl Iterator<Item = &Waiter> {
        let reserves = move |party| self.matching.reserved(party).into_iter().flatten().any(&wanted);
        self.seated.iter().filter(move |(_, party)| reserves(*party)).map(|(waiter, _)| &**waiter)
    }

    /// The seated waiters that reserve all that they need, and only have to come and take it.
    pub fn served(&self) -> impl Iterator<Item = (&Waiter, Vec<&'a Device>)> {
        self.seated
            .iter()
            .filter_map(|(waiter, party)| Some((&**waiter, self.grant(&self.matching, *party)?)))
    }

    /// Whether some waiter reserves a device, and can't be granted yet.
    fn has_unused_reservation(&self) -> bool {
        let reserves_any = |party| self.matching.reserved(party).iter().any(Option::is_some);
        self.seated
            .iter()
            .any(|(_, party)| reserves_any(*party) && self.grant(&self.matching, *party).is_none())
    }

    /// The waiters that could be granted now, by their turn or by passing others.
    pub fn ready(&self) -> Vec<Waiter> {
        let mut ready: Vec<_> = self.served().map(|(waiter, _)| waiter.clone()).collect();
        if self.has_unused_reservation() {
            for holder in self.snapshot.waiting_holders {
                let ahead = self.seated().filter(|waiter| waiter.is_ahead_of(holder)).cloned();
                if Queue::of(self.snapshot, ahead).offer_to(holder).is_some() {
                    ready.push(holder.clone());
                }
            }
        }
        ready
    }

    fn plain_wants(&self, class: &Class) -> Wants {
        self.widened(Wants::plain(&[Need::any(class.clone())]))
    }

    /// How many devices of the class a plain request could have, if there were memory for all.
    pub fn open(&self, class: &Class) -> usize {
        let wants = self.plain_wants(class);
        self.matching.open_to(&wants, &wants.needs[0])
    }

    /// How many plain requests for the class could be granted now, one after the other.
    pub fn free(&self, class: &Class) -> usize {
        if self.snapshot.pause_on(class).is_some() {
            return 0;
        }
        let (wants, open) = (self.plain_wants(class), self.open(class));
        if !class.can_boot() || !self.snapshot.limits_memory() {
            return open;
        }
        let mut queue = self.clone();
        let mut is_granted = || {
            let party = queue.seat_wants(wants.clone());
            queue.grant(&queue.matching, party).is_some()
        };
        (0..open).take_while(|_| is_granted()).count()
    }
}

/// What would be left if every claim ended that can, and every waiter was served that then could be.
struct Standstill<'w, 'a> {
    /// With only the claims that would last.
    snapshot: Snapshot<'a>,
    /// The waiters that would never be granted, in order.
    stuck: Vec<&'w Waiter>,
}

impl<'w, 'a> Standstill<'w, 'a> {
    /// A claim ends by itself, unless it `lasts` or its owner is stuck in the queue. So this supposes that all
    /// the waiters are stuck, and lets go of each one that could be granted once the other claims had ended.
    fn of(
        snapshot: &Snapshot<'a>,
        waiters: impl Iterator<Item = &'w Waiter>,
        lasts: impl Fn(&Claim) -> bool,
        may_pass: impl Fn(&Waiter) -> bool,
    ) -> Self {
        let mut stuck: Vec<_> = waiters.collect();
        stuck.sort_by_key(|waiter| waiter.place());
        stuck.dedup_by_key(|waiter| &waiter.id);
        let beside = |stuck: &[&Waiter]| {
            snapshot.with_claims(|claim| lasts(claim) || stuck.iter().any(|waiter| waiter.caller.owns(claim)))
        };
        loop {
            let lasting = beside(&stuck);
            let mut queue = Queue::empty(&lasting);
            stuck.retain(|&waiter| {
                let is_granted = queue.offer_in_turn(waiter).is_some()
                    || (may_pass(waiter) && queue.offer_past(&queue.held_up_by(waiter), waiter).is_some());
                if !is_granted {
                    queue.seat(waiter.clone());
                }
                !is_granted
            });
            if beside(&stuck).claims.len() == lasting.claims.len() {
                return Self { snapshot: lasting, stuck };
            }
        }
    }

    fn has(&self, waiter: &Waiter) -> bool {
        self.stuck.iter().any(|stuck| stuck.id == waiter.id)
    }

    /// The stuck waiters that are ahead of this one.
    fn ahead_of(&self, waiter: &Waiter) -> Queue<'_, 'a> {
        let mut queue = Queue::empty(&self.snapshot);
        let ahead = self.stuck.iter().filter(|other| other.is_ahead_of(waiter));
        ahead.for_each(|&earlier| queue.seat(earlier.clone()));
        queue
    }
}

/// A wait that can't end: behind the caller's own claims, or behind a holder that is waiting for them.
#[derive(Debug)]
pub struct Deadlock<'a> {
    /// The caller's claims that are part of it.
    pub own: Vec<&'a Claim>,
    /// The claims in its way whose holders are waiting too.
    pub theirs: Vec<&'a Claim>,
}

/// `queue` has the waiters that are ahead of `waiter`.
pub fn deadlock_of<'a>(queue: &Queue<'_, 'a>, waiter: &Waiter) -> Option<Deadlock<'a>> {
    if !waiter.holds {
        return None;
    }
    // A pause ends, and so do memory pressure and parallel tests. Nobody waits for ever on their account.
    let mut snapshot = Snapshot { pauses: &[], test_clones: 0, ..queue.snapshot.clone() };
    snapshot.memory.is_critical = false;
    // Whoever has started a `run --claim` may release the claim after it, so no deadlock is certain before then.
    let holders = || [waiter].into_iter().chain(queue.snapshot.waiting_holders);
    let snapshot =
        &snapshot.with_claims(|claim| holders().all(|it| it.caller.relation(claim) != Relation::Lent));
    let waiters = [waiter].into_iter().chain(snapshot.waiting_holders).chain(queue.reservers(|_| true));
    let standstill = Standstill::of(snapshot, waiters, |_| false, |_| true);
    if !standstill.has(waiter) {
        return None;
    }
    // The wait may be for something else altogether, such as a person's running simulator.
    let without_own = snapshot.with_claims(|claim| !waiter.caller.owns(claim));
    if Standstill::of(&without_own, standstill.stuck.iter().copied(), |_| false, |_| true).has(waiter) {
        return None;
    }

    let (in_the_way, _) = standstill.ahead_of(waiter).in_the_way_of(waiter);
    let (mut own, theirs): (Vec<_>, Vec<_>) =
        in_the_way.into_iter().partition(|claim| waiter.caller.owns(claim));
    if own.is_empty() {
        own.extend(standstill.snapshot.claims.iter().filter(|claim| waiter.caller.owns(claim)));
    }
    Some(Deadlock { own, theirs })
}

/// A claim that was granted while the `take` was in the queue is that of an earlier `take`, and is left
/// alone. Until it has queued, anybody may have been granted the device.
pub fn claim_to_take<'a>(snapshot: &Snapshot<'a>, waiter: &Waiter) -> Option<&'a Claim> {
    let is_on_wanted = |claim: &Claim| {
        snapshot.device_of(claim).is_some_and(|device| waiter.needs.iter().any(|need| need.describes(device)))
    };
    let came_first = |claim: &Claim| !waiter.announced || claim.granted <= waiter.arrived;
    snapshot.claims.iter().copied().find(|claim| waiter.is_take && came_first(claim) && is_on_wanted(claim))
}
