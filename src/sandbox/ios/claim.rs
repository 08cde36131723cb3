//! A sandbox's claim on its simulator.

use std::cell::RefCell;

use anyhow::bail;

use super::settings::SandboxSettings;
use crate::broker::{Broker, ClaimView, Lease, ListingLimit};
use crate::error::{Code, Result};
use crate::host;
use crate::host::CancelCheck;
use crate::model::{Class, Holder, Label, Need, Request};
use crate::sandbox::registry::StartedBy;
use crate::sandbox::snippet::SandboxDevice;

/// What the host app runs on.
const HOST_APP_OS: &str = "16+";

/// Released when dropped. It cancels slow work once the claim has ended or the caller has left.
pub struct HeldClaim<'a> {
    broker: &'a Broker,
    pub view: ClaimView,
    lease: RefCell<Lease>,
}

impl<'a> HeldClaim<'a> {
    /// Claims a simulator for this process, and boots it.
    pub fn take(broker: &'a Broker, settings: &SandboxSettings) -> Result<Self> {
        let needs = vec![Need {
            device: settings.device.clone(),
            os: HOST_APP_OS.parse().ok(),
            ..Need::any(Class::IOS)
        }];
        let label = Label::clipped(&format!("sandbox in {}", host::working_folder()));
        let request = Request {
            holder: Holder::Process(host::me()),
            agent_pid: host::agent_pid(),
            inherited: host::inherited_claims(),
            boot: true,
            wait: settings.wait,
            ..Request::new(needs, label)
        };
        let lease = broker.claim(&request).map_err(|error| match error.code {
            Code::Busy if settings.started_by == StartedBy::Serve => {
                error.hint("queue for a simulator with wait_seconds")
            }
            Code::Busy => error.hint("queue for a simulator with --wait"),
            _ => error,
        })?;
        lease.confirm(broker, None)?;
        Ok(Self { broker, view: lease.claims[0].clone(), lease: lease.into() })
    }

    pub fn simulator(&self) -> Result<SandboxDevice> {
        let devices = self.broker.overview(Some(&Class::IOS), ListingLimit::Short)?.devices;
        let device = devices.into_iter().find(|device| device.id == self.view.udid);
        let (os, version) = device.map_or((None, None), |device| (device.os, device.version));
        let runtime = os.map_or_else(|| "unknown".to_owned(), |os| os.at(version));
        Ok(SandboxDevice { udid: self.view.udid.clone(), name: self.view.device.clone(), runtime })
    }

    pub fn is_live(&self) -> bool {
        self.broker.peek(&self.view.claim_id).is_ok()
    }

    /// Ends the claim as an MCP server's. If that fails, it ends with this process.
    pub fn retire(&self) {
        let _ = self.broker.retire();
    }
}

impl CancelCheck for HeldClaim<'_> {
    fn check(&self) -> anyhow::Result<()> {
        if self.broker.interrupt().is_cancelled() {
            bail!(Code::Interrupted.because("the sandbox was stopped").hint("start it again"));
        }
        // Trouble with the database ends no claim.
        if self.lease.borrow_mut().keep_alive(self.broker).is_ok_and(|ended| !ended.is_empty()) {
            self.broker.peek(&self.view.claim_id).map_err(|gone| gone.hint("start a sandbox again"))?;
        }
        Ok(())
    }
}

impl Drop for HeldClaim<'_> {
    fn drop(&mut self) {
        // If this fails, the claim ends with this process.
        let _ = self.lease.get_mut().finish(self.broker, None);
    }
}
