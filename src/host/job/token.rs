//! The mark that a job's processes inherit in their environment.

use std::process::Command;

use crate::host::entry::Invocation;
use crate::model::Process;

/// It lists the tokens of all enclosing jobs, with spaces between them.
const VARIABLE: &str = "SIMBROKER_JOB";

/// It is made from the identity of the job's `run`, so anybody who has the job's record knows it.
#[derive(Clone, Debug)]
pub struct Token(String);

impl Token {
    /// A pid alone is not unique, so a runner with no known start time has no token.
    pub fn of(runner: Process) -> Option<Self> {
        Some(Self(format!("{}-{}-{}", runner.pid, runner.start?, runner.space.id)))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn give_to(&self, command: &mut Command) {
        match std::env::var(VARIABLE) {
            Ok(enclosing) => command.env(VARIABLE, format!("{enclosing} {}", self.0)),
            Err(_) => command.env(VARIABLE, &self.0),
        };
    }

    pub fn is_in(&self, invocation: &Invocation) -> bool {
        invocation.variable(VARIABLE).is_some_and(|tokens| tokens.split(' ').any(|token| token == self.0))
    }
}
