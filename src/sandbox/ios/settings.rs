//! How a sandbox is set up: from the command line, and from the environment.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener};
use std::str::FromStr;

use crate::error::{Code, Result};
use crate::host::env_path;
use crate::model::{DeviceId, Wait, listed, same_name};
use crate::sandbox::registry::{Registry, SandboxInfo, StartedBy};
use crate::sandbox::snippet::SandboxDevice;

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
