//! Finding out, with no lock, what an attempt will need: the devices, the models, and the length of the queue.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Applicant, refusal};
use crate::broker::base::Broker;
use crate::broker::discover::{Freshness, LIMIT_WITH_CACHE, ListingLimit};
use crate::config::{Budget, Config};
use crate::error::{Error, Result};
use crate::model::{Class, WorkspaceId};
use crate::platform::ios;
use crate::workspace;

#[derive(Default)]
pub struct Observation {
    /// How many waiters were ahead of it.
    pub ahead: usize,
    /// How long claims like the one that it wants have lasted, if there have been enough of them.
    pub typical_hold: Option<Duration>,
    /// The classes whose devices could not be listed just now.
    pub stale_classes: Vec<Class>,
    pub gone_workspaces: Vec<WorkspaceId>,
    pub second_opinion: SecondOpinion,
    pub test_clones: usize,
}

/// Files and caches can't show everything, such as a runtime that has been added. So before a request is told
/// that nothing fits, the tools are asked once more.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum SecondOpinion {
    #[default]
    NotSought,
    Due,
    Given,
}

impl Observation {
    pub fn position(&self) -> usize {
        self.ahead + 1
    }
}

impl Broker {
    /// Gives the refusal if one of the request's classes can't exist.
    pub(super) fn observe(&self, applicant: &mut Applicant) -> Result<Option<Error>> {
        let pipe = self.home.wake_pipes().join(applicant.waiter().id.as_str());
        self.deadline.keep_place(pipe, applicant.seen.position());
        if !applicant.standing.is_paused && applicant.request.borrows.is_none() {
            let looked = self.look_at_classes(applicant);
            // The device tools may be broken during a pause, as while Xcode is replaced. That fails no
            // request that the pause holds back.
            if !matches!(looked, Ok(None)) {
                if !self.is_held_back(applicant)? {
                    return looked;
                }
                applicant.standing.is_paused = true;
            }
        }
        self.look_at_queue(applicant).map(|()| None)
    }

    fn is_held_back(&self, applicant: &Applicant) -> Result<bool> {
        let (config, now, needs) = (self.config()?, self.machine.now(), &applicant.request.needs);
        let (pauses, claims) = self.store.read(|db| Ok((db.pauses()?, db.claims(&now)?)))?;
        let caller = applicant.caller_among(&claims, &*self.machine);
        Ok(needs.iter().all(|need| config.has_class(&need.class))
            && pauses.iter().any(|pause| pause.holds_back(applicant.waiter(), &caller, &claims)))
    }

    fn look_at_classes(&self, applicant: &mut Applicant) -> Result<Option<Error>> {
        let config = &self.config()?;
        let mut classes: BTreeSet<_> =
            applicant.request.needs.iter().map(|need| need.class.clone()).collect();
        if let Err(unknown) = refusal::check_classes(config, &classes) {
            return Ok(Some(unknown));
        }
        classes.retain(|class| config.capacity(class) > 0);

        let wait = applicant.request.wait.0;
        let is_in_a_hurry = !wait.is_zero() && wait < LIMIT_WITH_CACHE;
        let mut stale_classes = Vec::new();
        for class in &classes {
            // A tool that has hung once must not hold up every later try by as long.
            let has_hung = applicant.seen.stale_classes.contains(class);
            let limit = if has_hung || is_in_a_hurry { ListingLimit::Short } else { ListingLimit::Normal };
            match self.refresh(config, class, limit, &self.keeping_place(applicant))? {
                Freshness::Fresh => {}
                Freshness::Cached => stale_classes.push(class.clone()),
                Freshness::NotInstalled(refusal) => return Ok(Some(refusal)),
            }
        }
        applicant.seen.stale_classes = stale_classes;
        self.choose_models(config, applicant)?;
        if config.memory.budget != Budget::Off && classes.iter().any(Class::can_boot) {
            self.look_at_memory(config, &classes, applicant);
        }
        Ok(None)
    }

    /// What runs in the other class takes memory too. Its tools' faults are not this request's.
    fn look_at_memory(&self, config: &Config, own: &BTreeSet<Class>, applicant: &mut Applicant) {
        applicant.seen.test_clones = ios::running_test_clones().len();
        for other in Class::BOOTABLE.iter().filter(|class| !own.contains(class)) {
            // With no config, a claim of a simulator must not start adb's server, nor the reverse.
            let looked = match config.memory.budget {
                Budget::Default => self.note_running_without_tool(other),
                _ => {
                    self.refresh(config, other, ListingLimit::Short, &self.keeping_place(applicant)).map(drop)
                }
            };
            if let Err(error) = looked {
                tracing::debug!("the memory of {other} devices is counted from their last listing: {error}");
            }
        }
    }

    fn look_at_queue(&self, applicant: &mut Applicant) -> Result<()> {
        let (waiter, now) = (applicant.waiter(), self.machine.now().awake);
        let may_wait = !applicant.time_left(now).is_zero();
        let (mut workspaces, ahead) = self.store.read(|db| {
            let ahead = if may_wait && db.has_waiters()? { db.count_ahead_of(waiter, now)? } else { 0 };
            Ok((db.workspaces_with_devices()?, ahead))
        })?;
        workspaces.retain(|(id, _)| Some(id) != waiter.workspace.as_ref());
        (applicant.seen.gone_workspaces, applicant.seen.ahead) = (workspace::gone_among(workspaces), ahead);
        // Behind others it will most likely have to wait, so this saves a transaction.
        if ahead > 0 && applicant.pipe.is_none() {
            self.get_ready_to_queue(applicant)?;
        }
        Ok(())
    }

    pub(super) fn get_ready_to_queue(&self, applicant: &mut Applicant) -> Result<()> {
        applicant.pipe = Some(self.create_wake_pipe(&applicant.waiter().id)?);
        // With conditions, the queue ahead says little of when its turn comes.
        if let [need] = &applicant.request.needs[..]
            && !need.has_conditions()
        {
            applicant.seen.typical_hold = self.store.read(|db| db.typical_hold(&need.class))?;
        }
        Ok(())
    }

    /// Makes the next look ask the tools, unless they have been asked since the request came.
    pub(super) fn distrust_listings(&self, applicant: &mut Applicant) -> Result<()> {
        applicant.seen.second_opinion = SecondOpinion::Due;
        self.store.write(|db| {
            for class in
                applicant.request.needs.iter().map(|need| &need.class).filter(|class| class.can_boot())
            {
                let is_recent =
                    db.listed(class)?.is_some_and(|listed| listed.asked >= applicant.waiter().arrived);
                if !is_recent && !applicant.seen.stale_classes.contains(class) {
                    db.distrust_listing(class)?;
                }
            }
            Ok(())
        })
    }
}
