//! Snippets on a claimed simulator.
//!
//! A host app in the simulator asks for work over HTTP. The `Relay` queues the callers' snippets for it,
//! and the [`Supervisor`] holds the claim and keeps the app running.

mod app;
mod http;
mod relay;
mod supervisor;

use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener};
use std::str::FromStr;
use std::time::Instant;

pub use self::app::App;
pub use self::http::{QUEUE_LIMIT, QUEUE_LIMIT_HEADER, code_of};
use self::relay::Relay;
pub use self::supervisor::Supervisor;
use super::Check;
use super::registry::{Registry, SandboxInfo, StartedBy};
use super::snippet::{Details, Snippet, SnippetEnd, SnippetOutcome};
use crate::broker::Broker;
use crate::error::{Code, Result};
use crate::host::{self, env_path};
use crate::model::{Claim, ClaimId, Class, DeviceId, Wait, listed, same_name};

pub struct Sandbox {
    pub(super) listing: SandboxInfo,
    pub(super) check: Check,
    pub(super) relay: Relay,
}

impl Sandbox {
    /// A snippet that has not begun by `start_by` never will.
    pub async fn run(&self, snippet: Snippet, start_by: Instant) -> Result<SnippetOutcome> {
        let SandboxInfo { simulator, simdeck_url, .. } = self.listing.clone();
        let mut report = None;
        if snippet.verify {
            report = Some(self.check.report_by(start_by, &snippet.code, simulator.os_version()).await?);
        }
        let (ending, logs) = match report.as_ref().and_then(|report| SnippetEnd::blocked(&snippet, report)) {
            Some(blocked) => (blocked, Vec::new()),
            None => self.relay.submit(snippet, start_by).await?,
        };
        let details = Details::Ios { logs, simulator: Some(simulator), simdeck_url };
        Ok(SnippetOutcome { ending, details, verify: report })
    }

    pub fn listing(&self) -> SandboxInfo {
        SandboxInfo { host_version: self.relay.host_version(), ..self.listing.clone() }
    }

    pub fn has_closed(&self) -> bool {
        self.relay.has_closed()
    }
}

const DEFAULT_PORT: u16 = 7331;

pub struct SandboxSettings {
    pub started_by: StartedBy,
    /// 0 is any free one.
    pub port: Option<u16>,
    pub device: Option<DeviceId>,
    /// The claim to run on, in place of one of its own.
    pub claim: Option<ClaimId>,
    pub simdeck: bool,
    /// How long to queue for a simulator.
    pub wait: Wait,
}

impl SandboxSettings {
    /// `port` overrides the environment's.
    pub fn from_env(started_by: StartedBy, port: Option<u16>, wait: Wait) -> Result<Self> {
        let port = if port.is_some() { port } else { variable("SDKRUN_IOS_PORT", "a port from 0 to 65535")? };
        Ok(Self {
            started_by,
            port,
            device: variable("SDKRUN_IOS_UDID", "a UDID or a name")?,
            claim: None,
            simdeck: true,
            wait,
        })
    }

    /// Adds the claim that the caller has named, or else the first simulator of the job that it is in.
    pub fn with_claim<'b>(
        mut self,
        named: Option<ClaimId>,
        broker: impl Fn() -> Result<&'b Broker>,
    ) -> Result<Self> {
        self.claim = named;
        if self.claim.is_none() {
            // As for `run`, the variable is not meant if it names a claim of another class.
            self.claim = variable("SIMBROKER_USE_CLAIM", "the id of your claim")?;
            if let Some(id) = &self.claim
                && broker()?.class_of(id)?.is_some_and(|class| class != Class::IOS)
            {
                self.claim = None;
            }
        }
        let numbered = (1..).map_while(|number| text_variable(&format!("SIMBROKER_CLAIM_ID_{number}")));
        for id in
            text_variable("SIMBROKER_CLAIM_ID").into_iter().chain(numbered).filter_map(|id| id.parse().ok())
        {
            if self.claim.is_none()
                && let Some((claim, _)) = broker()?.look_up(&id)?
            {
                // `claim --env` sets these variables too, and starts no job.
                let is_of_job = claim.holder.run().is_some() || is_lent_to_this_job(&claim);
                let fits = claim.class == Class::IOS && self.allows(&claim.device, &claim.device_name);
                self.claim = (is_of_job && fits && claim.ending.is_none()).then_some(id);
            }
        }
        Ok(self)
    }

    fn allows(&self, udid: &DeviceId, name: &str) -> bool {
        self.device
            .as_ref()
            .is_none_or(|device| [udid.as_str(), name].iter().any(|it| same_name(it, device.as_str())))
    }

    /// The running sandbox that these settings mean. One that an agent or a single run started is
    /// theirs, so only `sandbox run` can choose it, and only by its port.
    pub fn find_running(&self, registry: &Registry) -> Result<Option<SandboxInfo>> {
        let fits = |SandboxInfo { simulator, claim_id, .. }: &SandboxInfo| {
            self.allows(&simulator.udid, &simulator.name)
                && self.claim.as_ref().is_none_or(|id| id == claim_id)
        };
        let mut found = registry.running();
        found.retain(|listing| match (self.started_by, self.port) {
            (_, None | Some(0)) => listing.started_by == StartedBy::Ios && fits(listing),
            (asker, Some(port)) => {
                listing.port == port && (asker == StartedBy::Run || listing.started_by == StartedBy::Ios)
            }
        });
        if let Some(SandboxInfo { port, simulator, .. }) = found.iter().find(|listing| !fits(listing)) {
            let wanted = if self.claim.is_some() { "your claim" } else { "the one in SDKRUN_IOS_UDID" };
            let cause = format!("the sandbox on port {port} is on {}, and not on {wanted}", simulator.name);
            return Err(Code::Usage
                .because(cause)
                .hint("leave out --port and SDKRUN_IOS_PORT, or name another port"));
        }
        if found.len() > 1 {
            let ports = listed(found.iter().map(|it| format!("{} ({})", it.port, it.simulator.name)));
            let cause = format!("{} sandboxes are running, on the ports {ports}", found.len());
            return Err(Code::Usage.because(cause).hint("choose one with --port"));
        }
        Ok(found.pop())
    }

    pub(super) fn listen(&self) -> Result<TcpListener> {
        let port = match self.started_by {
            StartedBy::Ios => self.port.unwrap_or(DEFAULT_PORT),
            StartedBy::Run => self.port.unwrap_or(0),
            // What a person sends to the usual port must never reach an agent's simulator.
            StartedBy::Serve => 0,
        };
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        match bind(port) {
            Err(cause) if cause.kind() == ErrorKind::AddrInUse && self.port.is_none() => bind(0),
            bound => bound,
        }
        .map_err(|cause| {
            Code::Usage
                .because(format!("can't listen on 127.0.0.1:{port}: {cause}"))
                .hint("choose another with --port or SDKRUN_IOS_PORT; 0 takes any free one")
        })
    }
}

/// Whether this process is in the job of a `run --claim` on `claim`.
fn is_lent_to_this_job(claim: &Claim) -> bool {
    claim.borrower.is_some_and(|borrower| host::ancestry(host::me()).contains(&borrower.run.runner()))
}

/// An empty variable counts as unset.
pub(super) fn text_variable(name: &str) -> Option<String> {
    env_path(name).map(|value| value.to_string_lossy().into_owned())
}

fn variable<T: FromStr>(name: &str, expected: &str) -> Result<Option<T>> {
    let parse = |text: String| {
        text.parse().map_err(|_| {
            Code::Usage
                .because(format!("{name} is \"{text}\""))
                .hint(format!("set it to {expected}, or unset it"))
        })
    };
    text_variable(name).map(parse).transpose()
}
