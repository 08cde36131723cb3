//! What to say when simctl fails.

use crate::broker::failure::tool_failure;
use crate::error::{Code, Error};

/// `task` completes the sentence "can't …".
pub fn failed_to(task: impl AsRef<str>) -> impl FnOnce(anyhow::Error) -> Error {
    move |cause| {
        let error = tool_failure(cause);
        if error.code != Code::Device {
            return error;
        }
        let hint = error
            .hint
            .as_deref()
            .unwrap_or("mend that and run `simbroker provision` again; what is done stays done");
        Code::Device.because(format!("can't {}: {error}", task.as_ref())).hint(hint)
    }
}
