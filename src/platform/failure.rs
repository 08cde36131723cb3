//! Failures that are no device's fault. The broker finds them by downcasting a platform's error.

use std::fmt;

use crate::error::{Code, Error};

/// The platform's tools are not installed. It holds the refusal for a claim that needs them.
#[derive(Debug)]
pub struct NotInstalled(pub Error);

/// An agent's sandbox keeps this process from the devices. A process outside it can still reach them.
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
