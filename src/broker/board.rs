//! Who holds what, as one turn sees it, and how the free devices divide among the waiters.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::shares::{Party, Shares};
use super::turn::Transaction;
use crate::config::Config;
use crate::error::Result;
use crate::model::{
    Awake, Chore, Claim, Class, Device, DeviceId, Need, Process, State, Trouble, Waiter, WaiterId,
};

pub struct Board<'a> {
    pub config: &'a Config,
    pub claims: Vec<Claim>,
    pub chores: Vec<Chore>,
    /// Every device of the classes in play, in the pool or not.
    pub devices: Vec<Device>,
    classes: BTreeSet<Class>,
    now: Awake,
}

/// The waiters seated so far, in order.
pub struct Queue<'a> {
    board: &'a Board<'a>,
    pub shares: Shares<'a>,
    seated: Vec<(Waiter, Party)>,
}

impl<'a> Board<'a> {
    /// The board for the classes that `waiters` need.
    pub fn load(
        turn: &Transaction,
        config: &'a Config,
        claims: Vec<Claim>,
        waiters: &[Waiter],
    ) -> Result<Self> {
        let classes = waiters.iter().flat_map(|waiter| &waiter.needs).map(|need| need.class.clone());
        Self::of_classes(turn, config, claims, classes)
    }

    pub fn of_classes(
        turn: &Transaction,
        config: &'a Config,
        claims: Vec<Claim>,
        classes: impl IntoIterator<Item = Class>,
    ) -> Result<Self> {
        let classes: BTreeSet<_> = classes.into_iter().collect();
        let mut devices = Vec::new();
        for class in &classes {
            devices.append(&mut turn.tx.devices(class)?);
        }
        Ok(Self { config, claims, chores: turn.tx.chores()?, devices, classes, now: turn.now.awake })
    }

    pub fn classes(&self) -> impl Iterator<Item = &Class> {
        self.classes.iter()
    }

    pub fn of_class<'b>(&'b self, class: &Class) -> impl Iterator<Item = &'b Device> {
        self.devices.iter().filter(move |device| device.class == *class && !device.has_vanished)
    }

    pub fn device_of(&self, claim: &Claim) -> Option<&Device> {
        self.of_class(&claim.class).find(|device| device.id == claim.device)
    }

    pub fn claim_on(&self, device: &DeviceId) -> Option<&Claim> {
        self.claims.iter().find(|claim| claim.device == *device)
    }

    pub fn chore_on(&self, device: &DeviceId) -> Option<&Chore> {
        self.chores.iter().find(|chore| chore.device == *device)
    }

    pub fn held(&self, class: &Class) -> usize {
        self.claims.iter().filter(|claim| claim.class == *class).count()
    }

    /// The devices that nobody holds but that have a chore. Each takes up a slot.
    pub fn in_housekeeping(&self, class: &Class) -> BTreeSet<&DeviceId> {
        let chores = self
            .chores
            .iter()
            .filter(|chore| chore.class == *class && self.claim_on(&chore.device).is_none());
        chores.map(|chore| &chore.device).collect()
    }

    /// The running devices that nobody holds and that have no chore.
    pub fn idle(&self, class: &Class) -> impl Iterator<Item = &Device> {
        let is_idle =
            |device: &&Device| self.claim_on(&device.id).is_none() && self.chore_on(&device.id).is_none();
        self.devices
            .iter()
            .filter(move |device| device.class == *class && device.is_running())
            .filter(is_idle)
    }

    fn is_stalled(&self, device: &DeviceId) -> bool {
        self.chore_on(device).is_some_and(|chore| chore.is_stalled(self.now))
    }

    /// Housekeeping ends by itself, so a device that is in it counts as free.
    pub fn is_free(&self, device: &Device) -> bool {
        let hangs_on_its_way_down =
            device.trouble == Some(Trouble::StopFailed) && device.status.state == State::ShuttingDown;
        self.claim_on(&device.id).is_none() && !self.is_stalled(&device.id) && !hangs_on_its_way_down
    }

    /// What is free now, before any waiter has had its share.
    pub fn queue(&self) -> Queue<'_> {
        let stalled =
            |class: &Class| self.in_housekeeping(class).into_iter().filter(|id| self.is_stalled(id)).count();
        let shares = self.shares(|device| self.is_free(device), |class| self.held(class) + stalled(class));
        Queue { board: self, shares, seated: Vec::new() }
    }

    /// Whether the needs could be met if only `lasting` were held, and every device were down.
    pub fn could_ever_meet(&self, needs: &[Need], lasting: &[&Claim]) -> bool {
        let is_free = |device: &Device| lasting.iter().all(|claim| claim.device != device.id);
        let mut shares =
            self.shares(is_free, |class| lasting.iter().filter(|claim| claim.class == *class).count());
        let party =
            shares.seat(&needs.iter().map(|need| Need { erase: false, ..need.clone() }).collect::<Vec<_>>());
        shares.grant(party).is_some()
    }

    fn shares(&self, is_free: impl Fn(&Device) -> bool, taken: impl Fn(&Class) -> usize) -> Shares<'_> {
        let slots = |class: &Class| self.config.capacity(class).saturating_sub(taken(class));
        let mut free: Vec<_> =
            self.devices.iter().filter(|device| self.config.in_pool(device) && is_free(device)).collect();
        free.sort_by_cached_key(|device| self.choice_order(device));
        Shares::new(free, self.classes.iter().map(|class| (class, slots(class))).collect())
    }

    /// Lower is better. Ties keep the order of ids.
    fn choice_order(&self, device: &Device) -> impl Ord + use<> {
        let named = self.config.preference(device);
        let is_somebodys = device.is_started_outside() && named.is_none();
        let is_leaving = self.chore_on(&device.id).is_some() || device.status.state == State::ShuttingDown;
        let as_declared = self.config.declared(&device.class).iter().position(|id| *id == device.id);
        let last_resorts = (is_somebodys, device.trouble.is_some(), is_leaving);
        (last_resorts, !device.is_running(), named, Reverse(device.version), as_declared)
    }

    /// The waiters that could be granted all that they need.
    pub fn ready_waiters(&self, turn: &Transaction) -> Result<Vec<WaiterId>> {
        let mut queue = self.queue();
        let mut ready = Vec::new();
        // Once nothing is left, only a waiter that may pass another can still be ready.
        while !queue.shares.is_spent() || queue.keeps_in_vain() {
            let Some(waiter) = queue.next(turn)? else { break };
            if queue.offer_to(&waiter).is_some() {
                ready.push(waiter.id.clone());
            }
            queue.seat(waiter);
        }
        Ok(ready)
    }
}

impl<'a> Queue<'a> {
    /// Seats those ahead of `waiter`, or everybody, until nothing is left to keep.
    pub fn seat_ahead_of(&mut self, turn: &Transaction, waiter: Option<&Waiter>) -> Result<()> {
        while !self.shares.is_spent() {
            match self.next(turn)? {
                Some(next) if waiter.is_none_or(|waiter| next.is_ahead_of(waiter)) => self.seat(next),
                _ => break,
            }
        }
        Ok(())
    }

    /// The devices that `waiter` may take if it comes next, in the order of its needs.
    pub fn offer_to(&self, waiter: &Waiter) -> Option<Vec<&'a Device>> {
        if self.shares.is_spent() && !self.board.claims.iter().any(|claim| claim.is_held_by(&waiter.kin)) {
            return None;
        }
        let mut shares = self.shares.clone();
        // Waiting would never end behind one whom its own claim blocks, or one whom that waiter blocks in turn.
        let mut has_passed = false;
        for &(_, party) in &self.seated {
            if self.is_blocked_by(party, &waiter.kin) || (has_passed && shares.has_room_for(party)) {
                shares.unseat(party);
                has_passed = true;
            }
        }
        let party = shares.seat(&waiter.needs);
        shares.grant(party)
    }

    /// The claims that stand between `needs` and a grant, oldest first.
    pub fn in_the_way(&self, needs: &[Need]) -> Vec<&'a Claim> {
        let mut shares = self.shares.clone();
        let party = shares.seat(needs);
        self.board.claims.iter().filter(|claim| self.blocks(&shares, party, claim)).collect()
    }

    /// The seated waiters that keep something in the classes of `needs`.
    pub fn keepers(&self, needs: &[Need]) -> impl Iterator<Item = &Waiter> {
        let is_wanted = |device: &Device| needs.iter().any(|need| need.class == device.class);
        let keeps = move |party| self.shares.kept(party).into_iter().flatten().any(is_wanted);
        self.seated.iter().filter(move |(_, party)| keeps(*party)).map(|(waiter, _)| waiter)
    }

    /// How many seated waiters have all that they need, and only have to come and take it.
    pub fn ready(&self) -> usize {
        self.seated.iter().filter(|(_, party)| self.shares.grant(*party).is_some()).count()
    }

    fn keeps_in_vain(&self) -> bool {
        self.seated.iter().any(|(_, party)| {
            let kept = self.shares.kept(*party);
            kept.iter().any(Option::is_some) && kept.iter().any(Option::is_none)
        })
    }

    fn is_blocked_by(&self, party: Party, holders: &[Process]) -> bool {
        let mut theirs = self.board.claims.iter().filter(|claim| claim.is_held_by(holders));
        theirs.any(|claim| self.blocks(&self.shares, party, claim))
    }

    /// Whether the end of `claim` would bring the party nearer to a grant.
    fn blocks(&self, shares: &Shares, party: Party, claim: &Claim) -> bool {
        let device = self.board.device_of(claim).filter(|device| self.board.config.in_pool(device));
        shares.would_gain(party, &claim.class, device)
    }

    fn seat(&mut self, waiter: Waiter) {
        let party = self.shares.seat(&waiter.needs);
        self.seated.push((waiter, party));
    }

    /// The next live, attentive waiter. Dead ones met on the way leave the queue.
    fn next(&self, turn: &Transaction) -> Result<Option<Waiter>> {
        loop {
            match turn.tx.next_waiter(self.seated.last().map(|(waiter, _)| waiter), turn.now.awake)? {
                Some(waiter) if turn.is_gone(waiter.process) => turn.give_up(&waiter, "died")?,
                next => return Ok(next),
            }
        }
    }
}
