//! The *sweep*: ending the claims that are due, after a look at whether they are in use.
//!
//! The process table takes too long to read with the lock held. So a transaction that finds such a claim changes
//! nothing, and is tried again once the table has been read.

use std::collections::HashMap;
use std::path::Path;

use super::base::Broker;
use super::transaction::{Swept, Transaction};
use crate::error::Result;
use crate::home::Home;
use crate::host::{self, Machine};
use crate::model::{Awake, Claim, ClaimId, Class, EndReason, Invocation, LiveClaim, Liveness, Now, Process};
use crate::rule::{self, UseQuery, Users};
use crate::store::Tx;

/// A claim that would end unless it is in use, with what the database knows that a look needs.
pub struct Doubtful {
    claim: Claim,
    serial: Option<String>,
    in_command_since: Option<Awake>,
}

impl Doubtful {
    pub fn load(claim: &Claim, db: &Tx) -> Result<Self> {
        let serial = db.device(&claim.class, &claim.device)?.and_then(|device| Some(device.port()?.serial()));
        let in_command_since = match &claim.agent {
            Some(agent) => db.conversation(&agent.session)?.and_then(|it| it.in_command_since(agent)),
            None => None,
        };
        Ok(Self { claim: claim.clone(), serial, in_command_since })
    }
}

/// What one look at the process table has shown of one claim.
pub struct Sighting {
    /// `None` if the caller can't see the programs that may be using it.
    pub users: Option<Users>,
    /// The last event of its conversation that the hook could not record. It may have been a use.
    pub lost_event: Option<Now>,
}

#[derive(Default)]
pub struct Sightings(HashMap<ClaimId, Sighting>);

impl Sightings {
    pub fn of(&self, claim: &Claim) -> Option<&Sighting> {
        self.0.get(&claim.id)
    }

    /// Reads the process table, unless there is nothing to look for.
    pub fn look(&mut self, doubtful: &[Doubtful], machine: &dyn Machine, home: &Home) {
        if doubtful.is_empty() {
            return;
        }
        let (programs, now, me) = (machine.programs(), machine.now(), machine.me());
        let as_wall = |time: Awake| now.wall - now.awake.since(time);
        for Doubtful { claim, serial, in_command_since } in doubtful {
            let lost_at = claim.agent.as_ref().and_then(|agent| super::conversation::lost_event(home, agent));
            let is_in_sight = claim.space == me.space || me.space.born < claim.space.born;
            let query = UseQuery {
                claim,
                serial: serial.as_deref(),
                // One of the two is too late if the Mac has slept, and the other if its clock was set back.
                granted_at: claim.created_at.min(as_wall(claim.granted)),
                in_command_since: in_command_since.map(as_wall).or(lost_at),
                means_this_device: &|program, id| claim.class == Class::IOS || shares_ids(program, id),
            };
            let users = programs.as_ref().filter(|_| is_in_sight).map(|all| rule::users(&query, all, me.pid));
            let lost_event =
                lost_at.map(|wall| Now { wall, awake: now.awake - now.wall.since(wall), ..now.clone() });
            self.0.insert(claim.id.clone(), Sighting { users, lost_event });
        }
    }
}

/// Whether an id such as `8081` or `Pixel_8` means to the program what it does here. It does not in an account that
/// has a broker of its own. And one as short as `3` turns up in any command line, so then the account must be known.
fn shares_ids(program: &Invocation, id: &str) -> bool {
    match program.variable("HOME").map(Path::new) {
        Some(home) if host::user_home().is_some_and(|own| own == home) => true,
        home => id.len() > 3 && !home.is_some_and(Home::is_kept_under),
    }
}

impl Sighting {
    pub fn apply_to(&self, claim: &mut Claim, txn: &Transaction) {
        let last_use = claim.idle_since.unwrap_or(claim.granted);
        if let Some(lost) = self.lost_event.as_ref().filter(|lost| claim.is_agents() && lost.awake > last_use)
        {
            claim.note_own_use(lost);
        }
        match &self.users {
            Some(users) => rule::keep(claim, users, txn.config().ok(), &txn.now),
            // What an earlier caller saw still counts.
            None if claim.keeper().is_some_and(|keeper| !txn.is_gone(keeper.process)) => {}
            None => rule::keep(claim, &Users::default(), None, &txn.now),
        }
    }
}

impl Broker {
    /// Like `transact`, but it first ends the claims that are due.
    pub(super) fn sweep_and<T>(&self, change: impl FnOnce(&Transaction, Swept) -> Result<T>) -> Result<T> {
        self.sweep_some_and(&mut Sightings::default(), |_, _| true, change)
    }

    /// The same, but it ends only those that `may_end` for that reason, and it adds to what has been `seen`.
    pub(super) fn sweep_some_and<T>(
        &self,
        seen: &mut Sightings,
        may_end: impl Fn(&Claim, &EndReason) -> bool,
        change: impl FnOnce(&Transaction, Swept) -> Result<T>,
    ) -> Result<T> {
        let mut change = Some(change);
        loop {
            let outcome = self.transact(|txn| match txn.sweep(seen, &may_end)? {
                Ok(swept) => change.take().map(|change| change(txn, swept)).transpose().map(Ok),
                Err(doubtful) => Ok(Err(doubtful)),
            })?;
            match outcome {
                Ok(value) => return Ok(value.expect("the loop ends with the first sweep that is done")),
                Err(doubtful) => seen.look(&doubtful, &*self.machine, &self.home),
            }
        }
    }
}

/// The claims that are due to end, as a reader with no lock finds them.
#[derive(Default)]
pub struct DueClaims {
    over: Vec<ClaimId>,
    doubtful: Vec<Doubtful>,
}

impl DueClaims {
    pub fn among(claims: &[LiveClaim], db: &Tx, machine: &dyn Machine) -> Result<Self> {
        let (mut due, now) = (Self::default(), machine.now().awake);
        for live in claims {
            rule::due(live, machine, now).map_or(Ok(()), |reason| due.add(&live.claim, &reason, db))?;
        }
        Ok(due)
    }

    pub fn of(claims: &[Claim], reason: &EndReason, db: &Tx) -> Result<Self> {
        let mut due = Self::default();
        claims.iter().try_for_each(|claim| due.add(claim, reason, db)).map(|()| due)
    }

    fn add(&mut self, claim: &Claim, reason: &EndReason, db: &Tx) -> Result<()> {
        if rule::goes_by_use(claim, reason) {
            self.doubtful.push(Doubtful::load(claim, db)?);
        } else {
            self.over.push(claim.id.clone());
        }
        Ok(())
    }

    /// Those that the next sweep will end. Call it outside the transaction.
    pub fn unused(mut self, machine: &dyn Machine, home: &Home) -> Vec<ClaimId> {
        let mut seen = Sightings::default();
        seen.look(&self.doubtful, machine, home);
        let is_alive = |process: Process| machine.liveness(process) != Liveness::Gone;
        let is_used = |claim: &Claim| match seen.of(claim).and_then(|seen| seen.users.as_ref()) {
            Some(users) => *users != Users::default(),
            None => claim.keeper().is_some_and(|keeper| is_alive(keeper.process)),
        };
        self.over.extend(self.doubtful.iter().filter(|it| !is_used(&it.claim)).map(|it| it.claim.id.clone()));
        self.over
    }
}

impl Broker {
    pub(super) fn may_have_driver(&self, claim: &Claim) -> Result<bool> {
        let mut seen = Sightings::default();
        seen.look(&[self.store.read(|db| Doubtful::load(claim, db))?], &*self.machine, &self.home);
        Ok(seen.of(claim).and_then(|seen| seen.users.as_ref()).is_none_or(|users| users.driver.is_some()))
    }

    /// The claims that a sweep would end now. It ends none, so it needs no lock.
    pub(super) fn lapsed_claims(&self) -> Result<Vec<ClaimId>> {
        let due = self.look_only(|txn| DueClaims::among(&txn.unended_claims()?, txn.db, txn.machine))?;
        Ok(due.unused(&*self.machine, &self.home))
    }
}
