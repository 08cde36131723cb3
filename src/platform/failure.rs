//! Failures that are no device's fault. The broker finds them by downcasting a platform's error.

use std::fmt;

use crate::error::{Code, Error};
use crate::host;

/// The platform's tools are not installed. It holds the refusal for a claim that needs them.
#[derive(Debug)]
pub struct NotInstalled(pub Error);

/// This process can't reach the devices, though another may: it is in an agent's sandbox, or has run out
/// of descriptors or processes.
#[derive(Debug)]
pub struct CutOff(pub Error);

impl CutOff {
    /// `blocked` completes the sentence "an agent's sandbox …".
    pub fn new(message: impl Into<String>, blocked: &str) -> Self {
        Self(Code::Device.because(message).hint(format!(
            "an agent's sandbox {blocked}: use the MCP server, or exclude simbroker from the sandbox. \
             Elsewhere, try again"
        )))
    }

    /// The error to report, if `cause` is of this kind.
    pub fn find(cause: &anyhow::Error) -> Option<Error> {
        if let Some(Self(error)) = cause.downcast_ref() {
            return Some(error.clone());
        }
        cause.chain().filter_map(|link| link.downcast_ref()).any(host::is_shortage).then(|| {
            Code::Device.because(format!("{cause:#}")).hint(
                "simbroker has run out of open files, processes or memory, and the device is not at fault. \
                 Try again with less running at once, or raise the limit with `ulimit`",
            )
        })
    }
}

impl fmt::Display for NotInstalled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for CutOff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for NotInstalled {}
impl std::error::Error for CutOff {}
