//! The one error type: a code for programs, a cause and a next step for people.

use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of failure it is. More may be added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    Storage,
    Internal,
    Usage,
    /// Somebody has it; trying later can help.
    Busy,
    /// Waiting can't help.
    NoMatch,
    ClaimGone,
    Config,
    Device,
    /// An MCP call ran out of time, and its work goes on under a ticket.
    Pending,
    /// The caller gave up, by a signal or a cancellation.
    Interrupted,
}

impl Code {
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Storage | Self::Internal => 1,
            Self::Usage => 2,
            Self::Busy | Self::Pending => 3,
            Self::NoMatch => 4,
            Self::ClaimGone => 5,
            Self::Config => 6,
            Self::Device => 7,
            Self::Interrupted => 130,
        }
    }

    pub fn because(self, message: impl Into<String>) -> Error {
        Error { code: self, message: message.into(), hint: None, details: Vec::new(), fault: None }
    }
}

/// A cause of failure that is outside simbroker, and that a verb may wait for or work around.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Another process has the database's lock, as is usual. Every verb waits its turn.
    Contended,
    /// Another process keeps the database's lock.
    Locked,
    DiskFull,
    /// The `-wal` or the `-shm` was deleted or emptied while it was in use.
    FilesChanged,
    /// The state folder can't be written. Waiting won't help, but it may still be read.
    ReadOnly,
    /// The config has just become empty or missing. Every verb waits a moment for it.
    ConfigBeingSaved,
    /// The config was sound, and now it is wrong or gone.
    ConfigBeingEdited,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Error {
    #[schemars(with = "String")]
    pub code: Code,
    pub message: String,
    pub hint: Option<String>,
    /// The items that the message ends with, which a person is shown a line each.
    #[serde(skip)]
    pub details: Vec<String>,
    #[serde(skip)]
    pub fault: Option<Fault>,
}

impl Error {
    pub fn interrupted() -> Self {
        Code::Interrupted.because("interrupted")
    }

    pub fn fault(self, fault: Fault) -> Self {
        Self { fault: Some(fault), ..self }
    }

    /// Whether the same work may succeed later, with no change to simbroker's setup.
    pub fn may_pass(&self) -> bool {
        self.fault.is_some_and(|fault| fault != Fault::ReadOnly)
    }

    /// Whether it keeps the database from being written, but perhaps not from being read.
    pub fn leaves_readable(&self) -> bool {
        self.code == Code::Storage && self.fault.is_some()
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn with_details(mut self, details: Vec<String>) -> Self {
        self.message += &on_one_line(&details);
        Self { details, ..self }
    }

    /// The message without its details, and those.
    pub fn in_parts(&self) -> (&str, &[String]) {
        match self.message.strip_suffix(&on_one_line(&self.details)) {
            Some(headline) => (headline, &self.details),
            None => (&self.message, &[]),
        }
    }

    /// Gives `code` to a cause that has none. One that began as an `Error` stays as it was.
    pub fn classify(code: Code, cause: anyhow::Error) -> Self {
        cause.downcast().unwrap_or_else(|cause| code.because(format!("{cause:#}")))
    }
}

fn on_one_line(details: &[String]) -> String {
    details.iter().map(|detail| format!("; {detail}")).collect()
}

impl From<anyhow::Error> for Error {
    fn from(cause: anyhow::Error) -> Self {
        Self::classify(Code::Internal, cause)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
