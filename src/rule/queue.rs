//! How the free devices, slots and memory divide among the waiters, and who may pass whom.

use std::rc::Rc;

use super::capacity::Load;
use super::matching::{Matching, Party};
use super::order::{Candidate, Scope, Wants, Withheld};
use super::snapshot::Snapshot;
use crate::model::{Claim, Class, Device, Need, Waiter};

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
    /// The devices that earlier waiters keep.
    pub kept_ahead: Vec<&'a Device>,
}

impl<'s, 'a> Queue<'s, 'a> {
    pub fn empty(snapshot: &'s Snapshot<'a>) -> Self {
        let lasting = Load::lasting(snapshot);
        let matching = Matching::new(snapshot, lasting.clone());
        let empty_machine = matching.candidates().iter().any(Candidate::is_set_aside).then(|| {
            let nothing_held = snapshot.keeping(|_| false);
            Matching::new(&nothing_held, Load::of_claims(&nothing_held))
        });
        Self { snapshot, lasting, matching, empty_machine, seated: Vec::new() }
    }

    /// Seats `waiters`, and reads no more of them once the rest could keep nothing. Those that a
    /// pause holds back keep nothing.
    pub fn of(snapshot: &'s Snapshot<'a>, mut waiters: impl Iterator<Item = Waiter>) -> Self {
        let mut queue = Self::empty(snapshot);
        while queue.has_anything_left()
            && let Some(waiter) = waiters.next()
        {
            if snapshot.pause_against(&waiter).is_none() {
                queue.seat(waiter);
            }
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
        let party = self.seat_wants(Wants::of(&waiter));
        self.seated.push((Rc::new(waiter), party));
    }

    fn seat_wants(&mut self, wants: Wants) -> Party {
        let wants = self.widened(wants);
        if self.snapshot.config.memory.budget.is_none() {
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

    /// The party's devices, if it keeps one for every need and there is memory for them.
    fn grant(&self, matching: &Matching<'a>, party: Party) -> Option<Vec<&'a Device>> {
        matching.complete(party).filter(|_| !self.lacks_memory(matching, party))
    }

    /// Whether what the party keeps would take the machine above its budget, after what earlier waiters keep.
    fn lacks_memory(&self, matching: &Matching<'a>, party: Party) -> bool {
        let takes_memory = |device: &&Device| device.class.can_boot();
        let own: Vec<_> = matching.kept(party).into_iter().flatten().filter(takes_memory).collect();
        let ahead: Vec<_> = matching.kept_ahead_of(party).filter(takes_memory).collect();
        let mut load = self.lasting.clone();
        for device in own.iter().chain(&ahead) {
            load.add_device(self.snapshot, device);
        }
        if !load.is_over_budget() {
            return false;
        }
        // A device that already runs needs no more room, unless an earlier waiter needs it stopped.
        let is_room_wanted = ahead.iter().any(|device| !device.is_running());
        let needs_no_room =
            own.iter().all(|device| device.is_running() && !(device.is_ours() && is_room_wanted));
        // Otherwise a person's own simulators could shut everybody else out for good.
        let is_alone = ahead.is_empty() && !self.snapshot.claims.iter().any(|claim| claim.class.can_boot());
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
        let nothing_held = self.snapshot.keeping(|_| false);
        let needs_empty_machine = |earlier: Party| {
            let kept: Vec<_> = matching.kept(earlier).into_iter().flatten().collect();
            let mut load = Load::lasting(&nothing_held);
            kept.iter().for_each(|device| load.add_device(&nothing_held, device));
            load.is_over_budget() && kept.iter().any(|device| device.class.can_boot() && !device.is_running())
        };
        self.seated.iter().any(|(waiter, earlier)| {
            *earlier < party
                && oldest.is_none_or(|granted| granted > waiter.arrived)
                && needs_empty_machine(*earlier)
        })
    }

    /// What `waiter` may take if it comes next.
    pub fn offer_to(&self, waiter: &Waiter) -> Option<Offer<'a>> {
        if self.snapshot.pause_against(waiter).is_some() {
            return None;
        }
        if let Some(offer) = self.clone().take(waiter) {
            return Some(offer);
        }
        let claims = self.snapshot.claims.iter().filter(|claim| waiter.caller.owns(claim));
        let own: Vec<_> = claims.collect();
        let mut queue = self.clone();
        let mut passes_others = false;
        for (earlier, party) in &self.seated {
            let is_blocked_by_own =
                own.iter().any(|claim| !earlier.was_passed_by(claim) && self.blocks(*party, claim));
            // One that waits for what a passed waiter keeps is, in the end, waiting for this request too.
            let waits_behind_passed = passes_others
                && (queue.matching.has_room_for(*party) || self.lacks_memory(&self.matching, *party));
            if is_blocked_by_own || waits_behind_passed {
                queue.matching.unseat(*party);
                passes_others = true;
            }
        }
        if !passes_others {
            return None;
        }
        queue.take(waiter).map(|offer| Offer { passes_others, ..offer })
    }

    fn take(mut self, waiter: &Waiter) -> Option<Offer<'a>> {
        let party = self.seat_wants(Wants::of(waiter));
        let devices = self.grant(&self.matching, party)?;
        Some(Offer {
            devices,
            passes_others: false,
            kept_ahead: self.matching.kept_ahead_of(party).collect(),
        })
    }

    /// Whether the end of `claim` would bring the party nearer to a grant.
    fn blocks(&self, party: Party, claim: &Claim) -> bool {
        self.matching.would_gain(party, claim)
            || (claim.class.can_boot() && self.lacks_memory(&self.matching, party))
    }

    /// The claims that stand between `waiter` and a grant, oldest first, and whether it lacks memory.
    pub fn in_the_way_of(&self, waiter: &Waiter) -> (Vec<&'a Claim>, bool) {
        let mut queue = self.clone();
        let party = queue.seat_wants(Wants::of(waiter));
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

    /// The seated waiters that keep a device which is `wanted`.
    pub fn keepers(&self, wanted: impl Fn(&Device) -> bool) -> impl Iterator<Item = &Waiter> {
        let keeps = move |party| self.matching.kept(party).into_iter().flatten().any(&wanted);
        self.seated.iter().filter(move |(_, party)| keeps(*party)).map(|(waiter, _)| &**waiter)
    }

    /// The seated waiters that keep all that they need, and only have to come and take it.
    pub fn served(&self) -> impl Iterator<Item = (&Waiter, Vec<&'a Device>)> {
        self.seated
            .iter()
            .filter_map(|(waiter, party)| Some((&**waiter, self.grant(&self.matching, *party)?)))
    }

    /// The waiters that could be granted now, by their turn or by passing others.
    pub fn ready(&self) -> Vec<Waiter> {
        let mut ready: Vec<_> = self.served().map(|(waiter, _)| waiter.clone()).collect();
        let keeps_in_vain =
            self.keepers(|_| true).any(|keeper| ready.iter().all(|waiter| waiter.id != keeper.id));
        if keeps_in_vain {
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
        if !class.can_boot() || self.snapshot.config.memory.budget.is_none() {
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
