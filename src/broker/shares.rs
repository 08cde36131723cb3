//! Who may take what. This is the whole policy of the queue, and it touches nothing.
//!
//! Waiters are seated in order. Each keeps as many free devices as it can use, with their slots,
//! whether or not that is all that it needs. A later waiter may move an earlier one to another
//! device that suits it, but never unseats it. This is bipartite matching by augmenting paths, so
//! several needs are met whenever any assignment meets them.

use std::collections::BTreeMap;

use crate::model::{Class, Device, Need};

#[derive(Clone)]
pub struct Shares<'a> {
    /// Best first.
    free: Vec<&'a Device>,
    /// For each free device, who keeps it.
    seats: Vec<Option<Seat>>,
    /// How many more claims each class has room for.
    slots: BTreeMap<&'a Class, usize>,
    /// The needs of each waiter seated so far.
    parties: Vec<Vec<Need>>,
}

/// A waiter, by the order in which it was seated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Party(usize);

#[derive(Clone, Copy)]
struct Seat {
    party: Party,
    need: usize,
}

impl<'a> Shares<'a> {
    pub fn new(free: Vec<&'a Device>, slots: BTreeMap<&'a Class, usize>) -> Self {
        Self { seats: vec![None; free.len()], free, slots, parties: Vec::new() }
    }

    /// Lets the next waiter keep what it can.
    pub fn seat(&mut self, needs: &[Need]) -> Party {
        let party = Party(self.parties.len());
        self.parties.push(needs.to_vec());
        for (index, need) in needs.iter().enumerate() {
            let has_slot = self.slots.get(&need.class).is_some_and(|&slots| slots > 0);
            if has_slot && self.place(Seat { party, need: index }, &mut vec![false; self.free.len()]) {
                self.slots.get_mut(&need.class).into_iter().for_each(|slots| *slots -= 1);
            }
        }
        party
    }

    /// Finds `seat` the best empty device, or else one whose keeper can move.
    fn place(&mut self, seat: Seat, tried: &mut [bool]) -> bool {
        let suits =
            |shares: &Self, at: usize| shares.parties[seat.party.0][seat.need].accepts(shares.free[at]);
        let empty = (0..self.free.len()).find(|&at| self.seats[at].is_none() && suits(self, at));
        let found = empty.or_else(|| {
            (0..self.free.len()).find(|&at| match self.seats[at] {
                Some(keeper) if !tried[at] && suits(self, at) => {
                    tried[at] = true;
                    self.place(keeper, tried)
                }
                _ => false,
            })
        });
        found.inspect(|&at| self.seats[at] = Some(seat)).is_some()
    }

    /// The device that the party keeps for each of its needs.
    pub fn kept(&self, party: Party) -> Vec<Option<&'a Device>> {
        let mut kept = vec![None; self.parties[party.0].len()];
        for (seat, device) in self.seats.iter().zip(&self.free) {
            if let Some(seat) = seat.filter(|seat| seat.party == party) {
                kept[seat.need] = Some(*device);
            }
        }
        kept
    }

    /// The party's devices, if it has one for every need.
    pub fn grant(&self, party: Party) -> Option<Vec<&'a Device>> {
        self.kept(party).into_iter().collect()
    }

    /// Whether one more slot in `class`, and `device` with it, would meet another of the party's needs.
    pub fn would_gain(&self, party: Party, class: &Class, device: Option<&Device>) -> bool {
        let mut shares: Shares = self.clone();
        shares.free.extend(device);
        shares.seats.resize(shares.free.len(), None);
        shares.can_place_another(party, |other| other == class)
    }

    /// Whether what is open now would meet another of the party's needs.
    pub fn has_room_for(&self, party: Party) -> bool {
        self.clone().can_place_another(party, |class| self.slots(class) > 0)
    }

    fn can_place_another(mut self, party: Party, has_slot: impl Fn(&Class) -> bool) -> bool {
        self.kept(party).into_iter().enumerate().any(|(need, kept)| {
            let mut tried = vec![false; self.free.len()];
            kept.is_none()
                && has_slot(&self.parties[party.0][need].class)
                && self.place(Seat { party, need }, &mut tried)
        })
    }

    /// Frees what the party keeps, for one request that may pass it.
    pub fn unseat(&mut self, party: Party) {
        for (seat, device) in self.seats.iter_mut().zip(&self.free) {
            if seat.take_if(|seat| seat.party == party).is_some() {
                self.slots.get_mut(&device.class).into_iter().for_each(|slots| *slots += 1);
            }
        }
    }

    pub fn slots(&self, class: &Class) -> usize {
        self.slots.get(class).copied().unwrap_or(0)
    }

    /// How many more devices of the class could be kept.
    pub fn room(&self, class: &Class) -> usize {
        let empty = self
            .free
            .iter()
            .zip(&self.seats)
            .filter(|(device, seat)| device.class == *class && seat.is_none());
        empty.take(self.slots(class)).count()
    }

    /// Whether no further waiter could keep anything.
    pub fn is_spent(&self) -> bool {
        self.slots.keys().all(|class| self.room(class) == 0)
    }
}
