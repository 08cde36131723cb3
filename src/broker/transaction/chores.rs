//! Which chores are owed, and taking one on.

use super::base::Transaction;
use crate::error::Result;
use crate::model::{Chore, ChoreKind, ChoreState, ChoreToken};

impl Transaction<'_> {
    /// Oldest first. One whose worker has died is owed again, and so is one whose stuck tool has.
    /// So is one that others wait for, if its worker is suspended: its token shuts it out when it resumes.
    pub fn chores(&self) -> Result<Vec<Chore>> {
        let mut chores = self.db.chores(self.now.awake)?;
        for chore in &mut chores {
            let awaited = match chore.state {
                ChoreState::Underway { worker, .. } => Some(worker),
                // A job can outlive its command, so only time says when to try that again.
                ChoreState::Stalled { .. } if chore.job.is_none() => chore.tool,
                ChoreState::Stalled { .. } | ChoreState::Owed => None,
            };
            let is_suspended = !matches!(chore.kind, ChoreKind::Boot | ChoreKind::Erase)
                && chore.worker().is_some_and(|worker| self.machine.is_stopped(worker));
            if is_suspended || awaited.is_some_and(|process| self.is_gone(process)) {
                chore.state = ChoreState::Owed;
            }
        }
        Ok(chores)
    }

    /// The state of a chore that this process begins now.
    fn underway(&self, kind: ChoreKind) -> ChoreState {
        ChoreState::Underway { worker: self.machine.me(), until: self.now.awake + kind.allowance() }
    }

    /// Makes this process the chore's worker. The new token shuts out any earlier one.
    pub fn take_chore(&self, chore: &Chore) -> Result<Chore> {
        let taken = Chore { token: ChoreToken::random(), state: self.underway(chore.kind), ..chore.clone() };
        self.db.update_chore(&chore.token, &taken)?;
        Ok(taken)
    }

    /// Records a chore that this process begins now.
    pub fn begin_chore(&self, chore: Chore) -> Result<Chore> {
        let chore = Chore { state: self.underway(chore.kind), ..chore };
        self.db.insert_chore(&chore).map(|()| chore)
    }

    /// Takes the oldest `wanted` chore that can start.
    pub fn take_next_chore(&self, wanted: impl Fn(&Chore) -> bool) -> Result<Option<Chore>> {
        let chores = self.chores()?;
        let next = chores.iter().find(|chore| wanted(chore) && chore.can_start(&chores));
        next.map(|chore| self.take_chore(chore)).transpose()
    }
}
