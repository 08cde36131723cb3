//! The last look at the machine before an idle claim is ended.

use super::base::Broker;
use crate::model::Claim;

impl Broker {
    /// Whether a program still names the claim's device. It reads the process table, so it takes no lock.
    pub(super) fn is_in_use(&self, claim: &Claim) -> bool {
        self.machine.is_named_by_a_program(claim.device.as_str())
    }
}
