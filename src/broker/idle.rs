//! The last look at the machine before an idle claim is ended.

use super::base::Broker;
use crate::host;
use crate::model::Claim;

impl Broker {
    /// Whether the claim's agent is in a command, or a program names it or its device. It reads the process table, so it takes no lock.
    ///
    /// Whoever started such a program, the device counts as in use. An orphan or another MCP server's child
    /// can't be traced to a conversation, and a wait does less harm than taking a device from under a test.
    pub(super) fn is_in_use(&self, claim: &Claim) -> bool {
        let Ok(device) = self.store.read(|db| db.device(&claim.class, &claim.device)) else { return true };
        let mut names = vec![claim.id.to_string(), claim.device.to_string(), claim.device_name.clone()];
        names.extend(device.and_then(|device| device.serial()));
        names.dedup();
        names.iter().any(|name| self.machine.is_named_by_a_program(name)) || self.is_in_a_command(claim)
    }

    /// An interrupted command and a very long one both send no event. Only the long one still has processes.
    fn is_in_a_command(&self, claim: &Claim) -> bool {
        let Some(agent) = &claim.agent else { return false };
        let Ok(conversation) = self.store.read(|db| db.conversation(&agent.session)) else { return true };
        let Some(began) = conversation.and_then(|it| it.in_call_since(&claim.id)) else { return false };
        let now = self.machine.now();
        host::has_program_since(&agent.session, now.wall - now.awake.since(began))
    }
}
