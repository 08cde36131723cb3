//! Whether a claim is the caller's own.

use crate::host;
use crate::model::{Agent, Claim, ClaimId, Holder, Liveness, Process};

/// Who makes a tool call, as the client's hook event says.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub session: Option<&'a str>,
    pub subagent: Option<&'a str>,
}

pub struct Owner<'a> {
    caller: Caller<'a>,
    /// The client's process. Only Claude Code says which that is.
    pid: Option<i32>,
    /// The claims of a `simbroker run` or `claim --env` under which the client itself was started.
    inherited: Vec<ClaimId>,
}

impl<'a> Owner<'a> {
    /// `None` if nothing says who is calling, so that any claim could be the caller's.
    pub fn of(caller: Caller<'a>) -> Option<Self> {
        let pid = host::agent_pid();
        (pid.is_some() || caller.session.is_some()).then(|| Self {
            caller,
            pid,
            inherited: inherited_claims(),
        })
    }

    pub fn owns(&self, claim: &Claim) -> bool {
        if self.inherited.contains(&claim.id) {
            return true;
        }
        let (Some(session), Some(maker)) = (self.caller.session, &claim.agent) else {
            return self.owns_by_process(claim);
        };
        if session != maker.session {
            // A claim made with the client's own `--pid` outlasts `/clear` and is never idle. If the next
            // conversation could not release it, it would be held until the client exits.
            return matches!(claim.holder, Holder::Process(holder) if Some(holder.pid) == self.pid);
        }
        let caller = Agent { subagent: self.caller.subagent.map(str::to_owned), ..maker.clone() };
        caller.shares_claims_with(maker)
    }

    /// Where a conversation is unknown, a claim is the caller's if it was made or is held under the client's process.
    fn owns_by_process(&self, claim: &Claim) -> bool {
        if claim.agent_pid.is_some() && claim.agent_pid == self.pid {
            return true;
        }
        let Some(holder) = claim.holder.process() else { return false };
        match host::liveness(holder) {
            Liveness::Alive => {
                let client = self.pid.or_else(client_above_hook);
                host::ancestry(holder).iter().any(|process| Some(process.pid) == client)
            }
            // From inside a sandbox there is no telling whose child it is.
            Liveness::OuterNamespace => claim.agent_pid.is_none(),
            Liveness::Gone | Liveness::InnerNamespace => false,
        }
    }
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

/// `SIMBROKER_CLAIM_ID`, and the same with a number.
fn inherited_claims() -> Vec<ClaimId> {
    let named =
        std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("SIMBROKER_CLAIM_ID"));
    named.filter_map(|(_, id)| id.to_str()?.parse().ok()).collect()
}
