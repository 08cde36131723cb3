//! The claims of a `run`: naming their devices, watching them while the job runs, and giving them back.

use std::time::{Duration, Instant};

use crate::broker::{Broker, ClaimView, Handover, Reporter};
use crate::cli::terminal::{Terminal, clear_live_line};
use crate::error::Code;
use crate::host;
use crate::model::{EndReason, PidSpace};

/// How often `run` looks whether its claims have been ended.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
const MIN_RENEWAL_INTERVAL: Duration = Duration::from_millis(50);

pub fn describe(claims: &[ClaimView]) -> String {
    let name = |claim: &ClaimView| match claim.serial.as_deref().unwrap_or(claim.udid.as_str()) {
        id if id == claim.device => format!("{} {id}", claim.class),
        id => format!("{} ({id})", claim.device),
    };
    format!("running on {}", claims.iter().map(name).collect::<Vec<_>>().join(", "))
}

pub struct ClaimWatch<'a> {
    claims: &'a [ClaimView],
    broker: &'a Broker,
    renewal_interval: Option<Duration>,
    renewed: Instant,
}

impl<'a> ClaimWatch<'a> {
    pub fn new(claims: &'a [ClaimView], broker: &'a Broker) -> Self {
        // From outside a private pid namespace, a claim is judged by its deadline. Any other is safe while
        // its holder lives.
        let needs_renewal = host::me().space != PidSpace::default();
        let shortest_ttl = claims.iter().map(|claim| claim.ttl).min().filter(|_| needs_renewal);
        let renewal_interval = shortest_ttl.map(|ttl| (ttl / 4).max(MIN_RENEWAL_INTERVAL));
        Self { claims, broker, renewal_interval, renewed: Instant::now() }
    }

    /// How often `are_all_live` is to be called.
    pub fn interval(&self) -> Duration {
        self.renewal_interval.unwrap_or(LOOK_INTERVAL).min(LOOK_INTERVAL)
    }

    /// Renews the claims when that is due. A database that can't be read is no reason to end a job.
    pub fn are_all_live(&mut self) -> bool {
        let is_due = self.renewal_interval.is_some_and(|interval| self.renewed.elapsed() >= interval);
        let (began, mut has_failed) = (Instant::now(), false);
        for ClaimView { claim_id, .. } in self.claims {
            match if is_due { self.broker.keep_alive(claim_id) } else { self.broker.peek(claim_id) } {
                Ok(()) => {}
                Err(error) if error.code == Code::ClaimGone => return false,
                Err(error) => {
                    tracing::debug!("can't look at claim {claim_id}: {error}");
                    has_failed = true;
                }
            }
        }
        if is_due && !has_failed {
            self.renewed = began;
        }
        true
    }
}

/// The command's status stands, whatever happens here: with the command gone, its claims end anyway.
pub fn give_back(handover: &Handover, broker: &Broker) {
    let ids: Vec<_> = handover.views.iter().map(|claim| claim.claim_id.clone()).collect();
    match broker.release(&ids) {
        Ok(released) => {
            for claim in released.into_iter().filter_map(|released| released.claim) {
                if let Some(ending) = claim.ending.filter(|ending| ending.reason == EndReason::Revoked) {
                    let why = ending.note.map_or_else(String::new, |note| format!(": {note}"));
                    Terminal::default().warn(&format!("the claim on {} was revoked{why}", claim.device_name));
                }
            }
        }
        Err(error) => Terminal::default().warn(&format!("can't release: {error}")),
    }
    clear_live_line();
}
