//! A lease on one device, and who holds it.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::caller::{Agent, Origin};
use super::ids::{BootId, ClaimId, Class, DeviceId, Label, WaiterId, Workspace};
use super::process::{Job, JobToken, PidSpace, Process};
use super::time::{Awake, Now, Timestamp, Ttl};

#[derive(Clone, Debug)]
pub struct Claim {
    pub id: ClaimId,
    pub device: DeviceId,
    pub device_name: String,
    pub model: Option<String>,
    pub class: Class,
    /// False for a `take` of a device that a person had running already.
    pub takes_slot: bool,
    pub label: Label,
    pub hostname: String,
    pub holder: Holder,
    /// The process that was granted the claim and has yet to hand it over. Until then the claim ends with it too.
    pub unconfirmed_by: Option<Process>,
    pub borrower: Option<Borrower>,
    pub agent: Option<Agent>,
    /// The process of the coding agent under which it was made.
    pub agent_pid: Option<i32>,
    /// Its agent's last use of it. `None` if such uses can't be seen, so that it is never idle.
    pub idle_since: Option<Awake>,
    pub has_conversation_ended: bool,
    pub kept: Option<Kept>,
    /// A stand-in made it for an agent that had not asked for a device.
    pub is_implicit: bool,
    /// The innermost job from which it was asked for.
    pub job: Option<JobToken>,
    pub stands_for: Option<StandsFor>,
    /// Where it was asked for. A caller in a younger pid namespace can't see the programs that use it.
    pub space: PidSpace,
    pub workspace: Option<Workspace>,
    /// The git branch that the workspace was on.
    pub branch: Option<Label>,
    /// Whether the device's data is as the workspace's last claim left it.
    pub same_device: bool,
    /// Shared by the claims that were granted together. Format 1 did not record it.
    pub request: Option<WaiterId>,
    /// Its request's place in the queue, if it was granted by passing earlier waiters.
    pub passed_rank: Option<Awake>,
    /// The run of the machine in which it was granted.
    pub boot: Option<BootId>,
    pub ttl: Ttl,
    pub granted: Awake,
    pub deadline: Awake,
    pub created_at: Timestamp,
    pub renewed_at: Timestamp,
    /// The deadline by the wall clock, if the machine stays awake.
    pub expires_at: Timestamp,
    pub waited: Duration,
    pub in_the_way: Vec<Obstacle>,
    /// Whether the device was running when it was granted.
    pub warm: bool,
    pub ending: Option<Ending>,
    /// That of the command of a `run`, as a shell would report it.
    pub exit_status: Option<u8>,
}

/// The model that a job or a conversation has asked for, and has been given this claim's simulator for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StandsFor {
    pub user: String,
    pub model: String,
}

/// What has been seen of the programs that kept a claim which would otherwise have ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    /// `None` once the last of them has gone.
    pub by: Option<Keeper>,
    /// Since when nothing but drivers has kept it.
    pub since: Awake,
    pub last_seen: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Keeper {
    pub process: Process,
    pub program: String,
    /// Otherwise it is a command of the claim's agent.
    pub is_driver: bool,
}

impl fmt::Display for Keeper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (pid {})", self.program, self.process.pid)
    }
}

/// A claim that has not been ended, with what the clocks say of it.
pub struct LiveClaim {
    pub claim: Claim,
    /// The machine has restarted since it was granted.
    pub was_rebooted: bool,
    /// Its deadline and the grace have passed.
    pub is_past_grace: bool,
}

impl Claim {
    /// A key proves nothing, since a script may give one to `claim` and not to each `run --claim`.
    pub fn is_of_another_worktree(&self, than: Option<&Workspace>) -> bool {
        let folders =
            self.workspace.as_ref().and_then(Workspace::folder).zip(than.and_then(Workspace::folder));
        folders.is_some_and(|(its, other)| its != other)
    }

    pub fn origin(&self) -> Origin<'_> {
        Origin { label: &self.label, workspace: self.workspace.as_ref(), branch: self.branch.as_ref() }
    }

    pub fn age(&self, now: &Now) -> Duration {
        now.awake.since(self.granted)
    }

    /// Moves the deadline to `span` from now.
    pub fn extend(&mut self, span: Duration, now: &Now) {
        self.deadline = now.awake + span;
        self.expires_at = now.wall + span;
    }

    pub fn renew(&mut self, ttl: Ttl, now: &Now) {
        self.extend(ttl.duration(), now);
        self.renewed_at = now.wall;
    }

    /// Whether a renewal by its own TTL would bring the deadline forward.
    pub fn is_deadline_far_off(&self, now: Awake) -> bool {
        self.deadline > now + self.ttl.duration()
    }

    /// The `run` that holds it, and the `run --claim` that is using it.
    pub fn runs(&self) -> impl Iterator<Item = Run> + use<> {
        self.holder.run().into_iter().chain(self.borrower.map(|borrower| borrower.run))
    }

    /// Whether the job's `run` holds it, or has borrowed it.
    pub fn is_used_by(&self, job: &JobToken) -> bool {
        self.runs().any(|run| JobToken::of(run.runner()).as_ref() == Some(job))
    }

    /// Whether an agent's use of its device renews it. A claim of `run`, or one with `--pid`, needs no such help.
    pub fn is_agents(&self) -> bool {
        self.agent.is_some() && matches!(self.holder, Holder::Anonymous | Holder::Server(_))
    }

    /// Since when it has been idle, unless it is in use or never can be idle.
    pub fn idle_from(&self) -> Option<Awake> {
        let is_in_use = self.borrower.is_some() || self.unconfirmed_by.is_some() || self.keeper().is_some();
        self.idle_since.filter(|_| self.is_agents() && !is_in_use)
    }

    pub fn keeper(&self) -> Option<&Keeper> {
        self.kept.as_ref()?.by.as_ref()
    }

    /// The last moment at which somebody is known to have had a right to its device.
    pub fn attended_until(&self) -> Timestamp {
        self.kept.as_ref().map_or(self.expires_at, |kept| kept.last_seen.max(self.expires_at))
    }

    /// Notes a use of its device, which renews it but never brings its deadline forward.
    pub fn note_use(&mut self, now: &Now) {
        self.idle_since = self.idle_since.map(|_| now.awake);
        if !self.is_deadline_far_off(now.awake) {
            self.renew(self.ttl, now);
        }
    }

    /// Notes a use by its holder, who is evidently still there.
    pub fn note_own_use(&mut self, now: &Now) {
        self.note_use(now);
        self.kept = None;
        self.has_conversation_ended &= self.ends_with_conversation();
    }

    pub fn ends_with_conversation(&self) -> bool {
        matches!(self.holder, Holder::Server(_)) || self.is_implicit
    }
}

/// A claim that kept somebody waiting.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Obstacle {
    pub claim_id: ClaimId,
    pub udid: DeviceId,
    pub label: Label,
}

impl From<&Claim> for Obstacle {
    fn from(claim: &Claim) -> Self {
        Self { claim_id: claim.id.clone(), udid: claim.device.clone(), label: claim.label.clone() }
    }
}

#[derive(Clone, Debug)]
pub struct Ending {
    pub at: Timestamp,
    pub reason: EndReason,
    /// The revoker's reason, or what the boot said.
    pub note: Option<String>,
    pub held: Duration,
}

/// Completes "the claim ended because…", with the word that the history has for it.
impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (explanation, word) = (self.reason.explanation(), self.reason.to_string());
        f.write_str(explanation)?;
        if !explanation.contains(&word) {
            write!(f, " ({word})")?;
        }
        match &self.note {
            Some(note) => write!(f, ": {note}"),
            None => Ok(()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Display, EnumString, Serialize)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum EndReason {
    Released,
    Expired,
    HolderDied,
    Rebooted,
    BootFailed,
    ServerExit,
    Revoked,
    Idle,
    ConversationEnded,
}

impl EndReason {
    /// Whether the holder left at some unknown time before the claim was ended.
    pub fn is_unattended(&self) -> bool {
        matches!(self, Self::Expired | Self::HolderDied)
    }

    /// Whether a use that comes late could not have prevented it.
    pub fn is_abandonment(&self) -> bool {
        !matches!(self, Self::Expired | Self::Idle)
    }

    /// Completes "the claim ended because…".
    pub fn explanation(&self) -> &'static str {
        match self {
            Self::Released => "it was released",
            Self::Expired => "it expired",
            Self::HolderDied => "its holder died",
            Self::Rebooted => "the machine rebooted",
            Self::BootFailed => "its device failed to boot",
            Self::ServerExit => "its MCP server exited",
            Self::Revoked => "it was revoked",
            Self::Idle => "its agent was idle while somebody needed the device",
            Self::ConversationEnded => "its conversation ended",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holder {
    /// No process is named, so the claim lasts until its deadline.
    Anonymous,
    /// Named by `--pid`. The claim lasts as long as the process.
    Process(Process),
    /// An MCP server, or an agent's client. The claim lasts as long as that, and as its conversation.
    Server(Process),
    Run(Run),
}

/// A `simbroker run`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Run {
    /// It is waiting or booting, and has yet to start its command.
    Starting(Process),
    Started(Job),
}

/// A `simbroker run --claim`, which uses a claim that somebody else holds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Borrower {
    pub run: Run,
    /// Its last heartbeat. This counts only where its process can't be seen.
    #[serde(rename = "heard")]
    pub last_heartbeat: Awake,
}

impl Holder {
    /// The process that callers are shown as the claim's `pid`.
    pub fn process(self) -> Option<Process> {
        match self {
            Self::Anonymous => None,
            Self::Process(process) | Self::Server(process) | Self::Run(Run::Starting(process)) => {
                Some(process)
            }
            Self::Run(Run::Started(job)) => Some(job.command),
        }
    }

    pub fn run(self) -> Option<Run> {
        match self {
            Self::Run(run) => Some(run),
            _ => None,
        }
    }
}

impl Run {
    /// The `simbroker run` process itself.
    pub fn runner(self) -> Process {
        match self {
            Self::Starting(runner) => runner,
            Self::Started(job) => job.runner,
        }
    }

    pub fn job(self) -> Option<Job> {
        match self {
            Self::Starting(_) => None,
            Self::Started(job) => Some(job),
        }
    }
}
