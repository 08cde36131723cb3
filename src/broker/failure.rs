//! Whose fault it is when a platform fails.

use crate::error::{Code, Error};
use crate::platform::{CutOff, NotInstalled};

pub enum Failure {
    /// The device would not do it.
    Device(Error),
    /// This process can't reach the devices. Another could do the work.
    CutOff(Error),
    NotInstalled(Error),
    /// One of the broker's own errors, such as an interruption, that the platform only passed on.
    Broker(Error),
}

impl Failure {
    pub fn of(cause: anyhow::Error) -> Self {
        if let Some(error) = CutOff::find(&cause) {
            return Self::CutOff(error);
        }
        if let Some(NotInstalled(refusal)) = cause.downcast_ref() {
            return Self::NotInstalled(Error { code: Code::Device, ..refusal.clone() });
        }
        match Error::classify(Code::Device, cause) {
            error if error.code == Code::Device => Self::Device(error),
            error => Self::Broker(error),
        }
    }
}

/// The error to report, where it doesn't matter whose fault it is.
pub fn tool_failure(cause: anyhow::Error) -> Error {
    let (Failure::Device(error)
    | Failure::CutOff(error)
    | Failure::NotInstalled(error)
    | Failure::Broker(error)) = Failure::of(cause);
    error
}
