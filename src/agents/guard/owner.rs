//! Whether a claim is the caller's own.

use crate::host;
use crate::model::{Agent, Caller, Claim, Holder, Liveness, Process, Relation};

/// Who makes a tool call, by the conversation that the client's hook event names. `None` if nothing says
/// who is calling, so that any claim could be the caller's.
pub fn caller_of(agent: Option<Agent>) -> Option<Caller> {
    let agent_pid = host::agent_pid();
    let is_known = agent_pid.is_some() || agent.is_some();
    is_known.then(|| Caller {
        own_holders: Vec::new(),
        agent,
        agent_pid,
        inherited: host::inherited_claims(),
    })
}

pub fn is_callers(claim: &Claim, caller: &Caller) -> bool {
    let is_own = |&holder: &Process| {
        if caller.agent.is_some() && claim.agent.is_some() {
            return matches!(claim.holder, Holder::Process(_)) && Some(holder.pid) == caller.agent_pid;
        }
        // Where a conversation is unknown, a claim is the caller's if it is held under the client's process.
        match host::liveness(holder) {
            Liveness::Alive => {
                let client = caller.agent_pid.or_else(client_above_hook);
                host::ancestry(holder).iter().any(|process| Some(process.pid) == client)
            }
            // From inside a sandbox there is no telling whose child it is.
            Liveness::OuterNamespace => claim.agent_pid.is_none(),
            Liveness::Gone | Liveness::InnerNamespace => false,
        }
    };
    // Looking at processes is slow, so it comes last.
    caller.relation(claim) != Relation::Other
        || claim.holder.process().filter(is_own).is_some_and(|holder| {
            Caller { own_holders: vec![holder], ..caller.clone() }.relation(claim) != Relation::Other
        })
}

/// The pid of the process that started this hook, directly or through a shell's `-c`.
fn client_above_hook() -> Option<i32> {
    let runs_hook = |process: Process| {
        let arguments = host::invocation(process).map(|it| it.arguments).unwrap_or_default();
        arguments.iter().any(|word| word == "-c" || word == "-lc")
            && arguments.last().is_some_and(|script| script.contains("simbroker") && script.contains("guard"))
    };
    host::ancestry(host::me()).into_iter().skip(1).find(|process| !runs_hook(*process)).map(|it| it.pid)
}
