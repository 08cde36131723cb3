//! A stop to new grants, for maintenance.

use std::fmt;

use super::caller::Caller;
use super::claim::Claim;
use super::ids::{ClaimId, Class, Label};
use super::need::Need;

#[derive(Clone, Debug, PartialEq)]
pub struct Pause {
    /// `None` is the whole machine, with any class that is declared later.
    pub class: Option<Class>,
    pub reason: Label,
    /// The claims in what is paused that were live when the pause began. They are kept by id, since a
    /// pause outlasts a reboot and a change of the clock.
    pub earlier_claims: Vec<ClaimId>,
}

impl Pause {
    pub fn covers(&self, class: &Class) -> bool {
        self.class.as_ref().is_none_or(|paused| paused == class)
    }

    pub fn began_after(&self, claim: &Claim) -> bool {
        self.earlier_claims.contains(&claim.id)
    }

    /// Whether a request must wait for the pause to end. A holder from before the pause need not:
    /// it may be unable to finish without another device, and then the machine would never drain.
    /// Nor need a `run --claim`, which takes no device.
    pub fn holds_back<'c>(
        &self,
        needs: &[Need],
        caller: &Caller,
        live: impl IntoIterator<Item = &'c Claim>,
    ) -> bool {
        needs.iter().any(|need| need.claim.is_none() && self.covers(&need.class))
            && !live.into_iter().any(|claim| self.began_after(claim) && caller.owns(claim))
    }
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.class {
            Some(class) => write!(f, "{class} is paused ({})", self.reason),
            None => write!(f, "this machine is paused ({})", self.reason),
        }
    }
}
