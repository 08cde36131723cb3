//! Who a process is, and what can be known of it.

use serde::{Deserialize, Serialize};

/// One process, never to be confused with a later one that is given its pid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: i32,
    /// In the system's own unit, good only for comparing. Other users' processes may hide it.
    pub start: Option<u64>,
    pub space: PidSpace,
}

/// What `simbroker run` started: its command, and all that came from that command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    /// The `simbroker run` itself, which is no part of the job.
    pub runner: Process,
    pub command: Process,
    /// The session in which the command began. A process that has left it is a daemon, and is spared.
    pub session: Option<i32>,
}

/// Marks the processes of a job. It is made from the identity of its `run`, so anybody who has the job's record knows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobToken(String);

impl JobToken {
    /// A pid alone is not unique, so a runner with no known start time has no token.
    pub fn of(runner: Process) -> Option<Self> {
        Some(Self(format!("{}-{}-{}", runner.pid, runner.start?, runner.space.id)))
    }

    pub fn all_in(list: &str) -> Vec<Self> {
        list.split_whitespace().map(|token| Self(token.to_owned())).collect()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The pid namespace in which a pid has its meaning. The default is the machine's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PidSpace {
    pub id: u64,
    /// When its first process started. A namespace is younger than any that encloses it.
    pub born: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    /// Not proven gone.
    Alive,
    Gone,
    /// The observer is in a private pid namespace, and the process is outside it.
    OuterNamespace,
    /// The process is in a private pid namespace, and the observer is outside it.
    InnerNamespace,
}

/// What the machine says of its processes. It is a trait, so that the rule can be asked about made-up ones.
pub trait ProcessTable {
    fn liveness(&self, process: Process) -> Liveness;
    /// Whether the process is suspended, as by Ctrl-Z.
    fn is_stopped(&self, process: Process) -> bool;
}
