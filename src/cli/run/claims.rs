//! The claims of a `run`: naming their devices, watching them while the job runs, and giving them back.

use std::time::{Duration, Instant};

use crate::broker::{Broker, ClaimView, Handover, Reporter};
use crate::cli::live_line;
use crate::cli::terminal::Terminal;
use crate::host;
use crate::model::{EndReason, PidSpace};

/// How often `run` looks whether its claims have been ended.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
const MIN_RENEWAL_INTERVAL: Duration = Duration::from_millis(50);
const MAX_RENEWAL_INTERVAL: Duration = Duration::from_secs(3);

pub fn describe(claims: &[ClaimView]) -> String {
    let name = |claim: &ClaimView| match claim.serial.as_deref().unwrap_or(claim.udid.as_str()) {
        id if id == claim.device => format!("{} {id}", claim.class),
        id => match &claim.kind {
            Some(kind) => format!("{} ({kind}, {id})", claim.device),
            None => format!("{} ({id})", claim.device),
        },
    };
    format!("running on {}", claims.iter().map(name).collect::<Vec<_>>().join(", "))
}

pub struct ClaimWatch<'a> {
    handover: &'a Handover,
    broker: &'a Broker,
    renewal_interval: Option<Duration>,
    renewed: Instant,
}

impl<'a> ClaimWatch<'a> {
    pub fn new(handover: &'a Handover, broker: &'a Broker) -> Self {
        // A claim is safe while its `run` lives, except from those who can't tell that it does: processes
        // outside a private pid namespace. A borrowed claim would be shown to its holder as overdue.
        let needs_renewal = handover.is_borrowed || host::me().space != PidSpace::default();
        let shortest_ttl = handover.views.iter().map(|claim| claim.ttl).min().filter(|_| needs_renewal);
        let renewal_interval =
            shortest_ttl.map(|ttl| (ttl / 4).clamp(MIN_RENEWAL_INTERVAL, MAX_RENEWAL_INTERVAL));
        Self { handover, broker, renewal_interval, renewed: Instant::now() }
    }

    /// How often `may_go_on` is to be called.
    pub fn interval(&self) -> Duration {
        self.renewal_interval.unwrap_or(LOOK_INTERVAL).min(LOOK_INTERVAL)
    }

    /// Renews the claims when that is due. A database that can't be read is no reason to end a job.
    pub fn may_go_on(&mut self) -> bool {
        if self.renewal_interval.is_some_and(|interval| self.renewed.elapsed() >= interval) {
            self.renewed = Instant::now();
            for id in self.handover.ids() {
                if let Err(error) = self.broker.keep_alive(&id) {
                    tracing::debug!("can't renew claim {id}: {error}");
                }
            }
        }
        let must_end = self.broker.must_end_job(self.handover);
        !must_end.inspect_err(|error| tracing::debug!("can't look at the claims: {error}")).unwrap_or(false)
    }
}

/// The command's status stands, whatever happens here: with the command gone, its claims end anyway.
pub fn give_back(handover: &Handover, note: Option<String>, broker: &Broker) {
    match broker.finish_run(handover, note) {
        Ok(ended) => {
            for claim in ended {
                let Some(ending) = claim.ending else { continue };
                let device = claim.device_name;
                if ending.reason == EndReason::Revoked {
                    let why = ending.note.map_or_else(String::new, |note| format!(": {note}"));
                    Terminal::default().warn(&format!("the claim on {device} was revoked{why}"));
                } else if handover.is_borrowed || ending.reason != EndReason::Released {
                    Terminal::default().warn(&format!("the claim on {device} ended because {ending}"));
                }
            }
        }
        Err(error) => Terminal::default()
            .warn(&format!("can't release: {error}. The next command will find the device free")),
    }
    live_line::clear();
}
