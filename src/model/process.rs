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

/// The pid namespace in which a pid has its meaning. The default is the machine's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PidSpace {
    pub id: u64,
    /// When its first process started. A namespace is younger than any that encloses it.
    pub born: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// Not proven gone.
    Alive,
    Gone,
    /// The observer is in a private pid namespace, and the process is outside it.
    OutOfSight,
    /// The process is in a private pid namespace, and the observer is outside it.
    Enclosed,
}
