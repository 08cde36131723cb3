//! A sandbox's claim on its simulator.

use std::cell::Cell;
use std::time::Instant;

use anyhow::bail;

use crate::broker::{Broker, ClaimView, ListingLimit};
use crate::error::{Code, Result};
use crate::host::{self, CancelCheck};
use crate::model::{Class, DeviceId, Holder, Label, Need, Request, Version};
use crate::sandbox::Simulator;

/// What the host app runs on.
const HOST_APP_OS: &str = "16+";

/// Released when dropped. It cancels slow work once the claim has ended or the caller has left.
pub struct Lease<'a> {
    broker: &'a Broker,
    pub claim: ClaimView,
    renewed: Cell<Instant>,
}

impl<'a> Lease<'a> {
    /// Claims a simulator for this process, and boots it.
    pub fn take(broker: &'a Broker, device: Option<DeviceId>) -> Result<Self> {
        let needs = vec![Need { device, os: HOST_APP_OS.parse().ok(), ..Need::any(Class::IOS) }];
        let label = Label::clipped(&format!("sandbox in {}", host::working_folder()));
        let request = Request {
            holder: Holder::Process(host::me()),
            agent_pid: host::agent_pid(),
            boot: true,
            ..Request::new(needs, label)
        };
        let mut handover = broker.claim(&request).map_err(|error| match error.code {
            Code::Busy => error.hint("try again when a simulator is free; a sandbox does not queue"),
            _ => error,
        })?;
        broker.confirm(&handover, None).inspect_err(|_| broker.withdraw(&handover))?;
        Ok(Self { broker, claim: handover.views.remove(0), renewed: Instant::now().into() })
    }

    pub fn describe(&self) -> Result<(Simulator, Option<Version>)> {
        let devices = self.broker.overview(Some(&Class::IOS), ListingLimit::Short)?.devices;
        let device = devices.into_iter().find(|device| device.id == self.claim.udid);
        let (os, version) = device.map_or((None, None), |device| (device.os, device.version));
        let runtime = os.map_or_else(|| "unknown".to_owned(), |os| os.at(version));
        Ok((Simulator { udid: self.claim.udid.clone(), name: self.claim.device.clone(), runtime }, version))
    }

    pub fn is_live(&self) -> bool {
        self.broker.peek(&self.claim.claim_id).is_ok()
    }

    /// Ends the claim as an MCP server's. If that fails, it ends with this process.
    pub fn retire(&self) {
        let _ = self.broker.retire();
    }
}

impl CancelCheck for Lease<'_> {
    fn check(&self) -> anyhow::Result<()> {
        if self.broker.interrupt().is_cancelled() {
            bail!(Code::Interrupted.because("the sandbox was stopped").hint("start it again"));
        }
        let standing = if self.renewed.get().elapsed() >= self.claim.ttl / 3 {
            self.renewed.set(Instant::now());
            self.broker.keep_alive(&self.claim.claim_id)
        } else {
            self.broker.peek(&self.claim.claim_id)
        };
        match standing {
            Err(gone) if gone.code == Code::ClaimGone => bail!(gone.hint("start a sandbox again")),
            // Trouble with the database ends no claim.
            _ => Ok(()),
        }
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        // If this fails, the claim ends with this process.
        let _ = self.broker.release(std::slice::from_ref(&self.claim.claim_id));
    }
}
