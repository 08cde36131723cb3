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
use super::snippet::{Details, SandboxDevice, Snippet, SnippetEnd, SnippetOutcome};
use crate::error::{Code, Result};
use crate::host::env_path;
use crate::model::{DeviceId, Wait, listed, same_name};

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
            simdeck: true,
            wait,
        })
    }

    /// The running sandbox that these settings mean. One that an agent or a single run started is
    /// theirs, so only `sandbox run` can choose it, and only by its port.
    pub fn find_running(&self, registry: &Registry) -> Result<Option<SandboxInfo>> {
        let is_on_device = |SandboxDevice { udid, name, .. }: &SandboxDevice| {
            let called = [udid.as_str(), name];
            self.device.as_ref().is_none_or(|device| called.iter().any(|it| same_name(it, device.as_str())))
        };
        let mut found = registry.running();
        found.retain(|listing| match (self.started_by, self.port) {
            (StartedBy::Run, Some(port)) => listing.port == port,
            _ if listing.started_by != StartedBy::Ios => false,
            (_, None | Some(0)) => is_on_device(&listing.simulator),
            (_, Some(port)) => listing.port == port,
        });
        if found.len() > 1 {
            let ports = listed(found.iter().map(|it| format!("{} ({})", it.port, it.simulator.name)));
            let cause = format!("{} sandboxes are running, on the ports {ports}", found.len());
            return Err(Code::Usage.because(cause).hint("choose one with --port"));
        }
        Ok(found.pop())
    }

    pub(super) fn listen(&self) -> Result<TcpListener> {
        let port = self.port.unwrap_or(DEFAULT_PORT);
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        // Every agent's server inherits the same variable, and none of them needs the port.
        let any_will_do = self.port.is_none() || self.started_by == StartedBy::Serve;
        match bind(port) {
            Err(cause) if cause.kind() == ErrorKind::AddrInUse && any_will_do => bind(0),
            bound => bound,
        }
        .map_err(|cause| {
            Code::Usage
                .because(format!("can't listen on 127.0.0.1:{port}: {cause}"))
                .hint("choose another with --port or SDKRUN_IOS_PORT; 0 takes any free one")
        })
    }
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
