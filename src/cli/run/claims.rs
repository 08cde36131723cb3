//! The claims of a `run`: naming their devices, and giving them back.

use crate::broker::{Broker, ClaimView, Lease, Reporter};
use crate::cli::live_line;
use crate::cli::terminal::Terminal;
use crate::model::EndReason;

pub fn running_on(claims: &[ClaimView]) -> String {
    let name = |claim: &ClaimView| match claim.serial.as_deref().unwrap_or(claim.udid.as_str()) {
        id if id == claim.device => format!("{} {id}", claim.class),
        id => match &claim.kind {
            Some(kind) => format!("{} ({kind}, {id})", claim.device),
            None => format!("{} ({id})", claim.device),
        },
    };
    format!("running on {}", claims.iter().map(name).collect::<Vec<_>>().join(", "))
}

/// The command's status stands, whatever happens here: with the command gone, its claims end anyway.
pub fn give_back(lease: &Lease, note: Option<String>, broker: &Broker) {
    match lease.finish(broker, note) {
        Ok(ended) => {
            for claim in ended {
                let Some(ending) = claim.ending else { continue };
                let device = claim.device_name;
                if ending.reason == EndReason::Revoked {
                    let why = ending.note.map_or_else(String::new, |note| format!(": {note}"));
                    Terminal::default().warn(&format!("the claim on {device} was revoked{why}"));
                } else if lease.is_borrowed() || ending.reason != EndReason::Released {
                    Terminal::default().warn(&format!("the claim on {device} ended because {ending}"));
                }
            }
        }
        Err(error) => Terminal::default()
            .warn(&format!("can't release: {error}. The next command will find the device free")),
    }
    live_line::clear_live_line();
}
