//! Whether a `run` works on a claim that its caller already has, by `--claim` or `SIMBROKER_USE_CLAIM`.

use crate::broker::Broker;
use crate::error::{Code, Result};
use crate::model::{ClaimId, Request};

pub const VARIABLE: &str = "SIMBROKER_USE_CLAIM";

/// The claim to run on, if any. `has_conditions` tells whether the caller said which device it wants.
pub fn claim_to_borrow(
    option: Option<ClaimId>,
    request: &Request,
    has_conditions: bool,
    broker: &Broker,
) -> Result<Option<ClaimId>> {
    let (id, source) = match option {
        Some(id) => (id, "--claim"),
        None => {
            let Some(id) = from_environment()? else { return Ok(None) };
            // The variable reaches every `run` in a script. One that wants only another class, such as
            // a port beside the caller's simulator, makes a claim of its own.
            if has_conditions
                && let Some(class) = broker.class_of(&id)?
                && request.needs.iter().all(|need| need.class != class)
            {
                return Ok(None);
            }
            (id, VARIABLE)
        }
    };
    if request.needs.len() > 1 {
        let cause = format!("{source} names one device, and this run asks for {}", request.needs.len());
        let hint = format!("drop {source}, or get the other devices from a `simbroker run` around this one");
        return Err(Code::Usage.because(cause).hint(hint));
    }
    // To erase would destroy the holder's work, and not to would give the job a device that it takes for clean.
    if request.needs.iter().any(|need| need.erase) {
        let cause = format!("--erase can't go with {source}: it would wipe a device that is in use");
        return Err(Code::Usage.because(cause).hint(format!("drop {source}, or erase when you claim")));
    }
    Ok(Some(id))
}

fn from_environment() -> Result<Option<ClaimId>> {
    let Some(id) = std::env::var_os(VARIABLE).filter(|id| !id.is_empty()) else { return Ok(None) };
    let bad = |cause| {
        Code::Usage
            .because(format!("{VARIABLE}: {cause}"))
            .hint("unset it, or set it to the id of your claim")
    };
    id.to_string_lossy().parse().map(Some).map_err(bad)
}
