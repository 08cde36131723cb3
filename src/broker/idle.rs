//! The last look at the machine before an idle claim is ended.

use super::base::Broker;
use crate::model::Claim;

impl Broker {
    /// Whether a program still names the claim's device. It reads the process table, so it takes no lock.
    ///
    /// Whoever started that program, the device counts as in use. An orphan or another MCP server's child
    /// can't be traced to a conversation, and a wait does less harm than taking a device from under a test.
    pub(super) fn is_in_use(&self, claim: &Claim) -> bool {
        let Ok(device) = self.store.read(|db| db.device(&claim.class, &claim.device)) else { return true };
        let mut names = vec![claim.device.to_string(), claim.device_name.clone()];
        names.extend(device.and_then(|device| device.serial()));
        names.dedup();
        names.iter().any(|name| self.machine.is_named_by_a_program(name))
    }
}
