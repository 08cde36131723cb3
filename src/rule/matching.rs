//! Seating requests on free devices, within each class's slots.
//!
//! Each request in turn reserves as many devices as it can use. It may move an earlier request to
//! another device that suits that one, but never unseats it. This is bipartite matching by
//! augmenting paths, so several needs are met whenever any assignment meets them.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::capacity::Load;
use super::order::{Candidate, Wants};
use super::snapshot::Snapshot;
use crate::model::{Claim, Class, Device, Need};

/// It is cheap to clone, which is how "what if" is asked.
#[derive(Clone)]
pub struct Matching<'a> {
    candidates: Rc<[Candidate<'a>]>,
    /// A held candidate that is supposed to be free.
    supposed_free: Option<usize>,
    /// Who reserves each candidate, by its index.
    seats: BTreeMap<usize, Seat>,
    /// What was taken to begin with, and the seats. Only its slots count here.
    load: Load<'a>,
    parties: Vec<Rc<Wants>>,
}

/// A request, by the order in which it was seated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Party(usize);

/// One need of one party.
#[derive(Clone, Copy)]
struct Seat {
    party: Party,
    need: usize,
}

impl<'a> Matching<'a> {
    pub fn new(snapshot: &Snapshot<'a>, taken: Load<'a>) -> Self {
        let candidates = Candidate::all(snapshot).into();
        Self { candidates, supposed_free: None, seats: BTreeMap::new(), load: taken, parties: Vec::new() }
    }

    pub fn candidates(&self) -> &[Candidate<'a>] {
        &self.candidates
    }

    pub fn wants(&self, party: Party) -> &Wants {
        &self.parties[party.0]
    }

    /// Lets the next request reserve what it can.
    pub fn seat(&mut self, wants: Wants) -> Party {
        let (party, wants) = (Party(self.parties.len()), Rc::new(wants));
        self.parties.push(Rc::clone(&wants));
        for (index, need) in wants.needs.iter().enumerate() {
            if self.load.free_slots(&need.class) > 0
                && let Some(at) = self.place(Seat { party, need: index }, &mut BTreeSet::new())
            {
                self.load.add(&self.candidates[at].device.class);
            }
        }
        party
    }

    /// Frees what the party reserves, for one request that passes it.
    pub fn unseat(&mut self, party: Party) {
        for (at, _) in self.seats.extract_if(.., |_, seat| seat.party == party) {
            self.load.remove(&self.candidates[at].device.class);
        }
    }

    /// Gives `seat` its best empty device, or else one whose reserver can move. `tried` has the
    /// devices that this search has asked a reserver to leave.
    fn place(&mut self, seat: Seat, tried: &mut BTreeSet<usize>) -> Option<usize> {
        let (wants, candidates) = (Rc::clone(&self.parties[seat.party.0]), Rc::clone(&self.candidates));
        let need = &wants.needs[seat.need];
        let preference = |&at: &usize| wants.preference(need, &candidates[at]);
        let suitable =
            (0..candidates.len()).filter(|&at| self.is_free(at) && wants.accepts(need, &candidates[at]));
        let (mut reserved, empty): (Vec<_>, Vec<_>) = suitable.partition(|at| self.seats.contains_key(at));
        let best_empty = empty.into_iter().min_by_key(preference);

        // With an empty device to be had, a reserver is moved only to give a workspace its own device back.
        if let Some(empty) = best_empty {
            let is_reservers_own = |at: &usize| self.wants(self.seats[at].party).is_own(&candidates[*at]);
            reserved.retain(|at| {
                wants.is_own(&candidates[*at]) && !is_reservers_own(at) && preference(at) < preference(&empty)
            });
        }
        reserved.sort_by_key(preference);
        let vacated =
            reserved.into_iter().find(|&at| tried.insert(at) && self.place(self.seats[&at], tried).is_some());
        let at = vacated.or(best_empty)?;
        self.seats.insert(at, seat);
        Some(at)
    }

    fn is_free(&self, at: usize) -> bool {
        !self.candidates[at].is_held || self.supposed_free == Some(at)
    }

    /// The device that the party reserves for each of its needs.
    pub fn reserved(&self, party: Party) -> Vec<Option<&'a Device>> {
        let mut reserved = vec![None; self.wants(party).needs.len()];
        for (&at, seat) in self.seats.iter().filter(|(_, seat)| seat.party == party) {
            reserved[seat.need] = Some(self.candidates[at].device);
        }
        reserved
    }

    /// The party's devices, if it reserves one for every need.
    pub fn complete(&self, party: Party) -> Option<Vec<&'a Device>> {
        self.reserved(party).into_iter().collect()
    }

    /// The devices that are reserved by the parties seated before this one.
    pub fn reserved_ahead_of(&self, party: Party) -> impl Iterator<Item = &'a Device> {
        let ahead = self.seats.iter().filter(move |(_, seat)| seat.party < party);
        ahead.map(|(&at, _)| self.candidates[at].device)
    }

    /// Whether the end of `claim`, which frees a slot and a device, would meet another of the party's needs.
    pub fn would_gain(&self, party: Party, claim: &Claim) -> bool {
        let mut matching = self.clone();
        matching.supposed_free =
            self.candidates.iter().position(|candidate| candidate.device.id == claim.device);
        matching.can_meet_another(party, |class| {
            *class == claim.class && (claim.takes_slot || self.load.free_slots(class) > 0)
        })
    }

    /// Whether what is open now would meet another of the party's needs.
    pub fn has_room_for(&self, party: Party) -> bool {
        self.clone().can_meet_another(party, |class| self.load.free_slots(class) > 0)
    }

    fn can_meet_another(mut self, party: Party, has_slot: impl Fn(&Class) -> bool) -> bool {
        self.reserved(party).into_iter().enumerate().any(|(need, reserved)| {
            reserved.is_none()
                && has_slot(&self.wants(party).needs[need].class)
                && self.place(Seat { party, need }, &mut BTreeSet::new()).is_some()
        })
    }

    /// The free devices that nobody reserves and that `need` could have, as many as there are slots for.
    pub fn open_to(&self, wants: &Wants, need: &Need) -> usize {
        let open = self.empty(&need.class).filter(|candidate| wants.accepts(need, candidate));
        open.take(self.load.free_slots(&need.class)).count()
    }

    /// Whether a further request could reserve anything in the class.
    pub fn has_anything_left(&self, class: &Class) -> bool {
        self.load.free_slots(class) > 0 && self.empty(class).next().is_some()
    }

    fn empty(&self, class: &Class) -> impl Iterator<Item = &Candidate<'a>> {
        let empty = (0..self.candidates.len()).filter(|at| self.is_free(*at) && !self.seats.contains_key(at));
        empty.map(|at| &self.candidates[at]).filter(move |candidate| candidate.device.class == *class)
    }
}
