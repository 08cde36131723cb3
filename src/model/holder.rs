//! Who holds a claim, and so what ends it.

use serde::{Deserialize, Serialize};

use super::process::{Job, Process};
use super::time::Awake;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holder {
    /// No process is named, so the claim lasts until its deadline.
    Anonymous,
    /// Named by `--pid`. The claim lasts as long as the process.
    Process(Process),
    /// An MCP server. The claim lasts as long as the server, which may serve many conversations.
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
    /// Its last sign of life. This counts only where its process can't be seen.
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
