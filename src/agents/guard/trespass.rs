//! `guard`: whether an agent is about to drive a device that somebody else holds. It only reads.

use super::Target;
use crate::broker::{ClaimView, Holdings};
use crate::error::Result;
use crate::home::Home;
use crate::host;
use crate::model::{Claim, ClaimId, Class, Device, Liveness, same_name};
use crate::platform::ios;

pub struct Agent {
    pub pid: i32,
    /// The claims of a `simbroker run` or `claim --env` under which the agent itself was started.
    pub inherited: Vec<ClaimId>,
}

pub struct Trespass {
    pub target: Target,
    /// Other people's claims on what the target could mean.
    pub theirs: Vec<ClaimView>,
    /// The agent's claims in the same class, which it probably meant.
    pub own: Vec<ClaimView>,
}

/// The first of `targets` that could be somebody else's device.
pub fn find_trespass(home: &Home, agent: &Agent, targets: &[Target]) -> Result<Option<Trespass>> {
    let Holdings { held, devices } = Holdings::read(home)?;
    let (own, others): (Vec<_>, Vec<_>) = held.iter().partition(|holding| agent.may_own(&holding.claim));
    for target in targets {
        let theirs = others.iter().filter(|holding| could_mean(target, &holding.claim, &devices));
        let theirs: Vec<_> = theirs.map(|holding| holding.view.clone()).collect();
        if let Some(first) = theirs.first() {
            let own =
                own.iter().map(|holding| holding.view.clone()).filter(|claim| claim.class == first.class);
            return Ok(Some(Trespass { target: target.clone(), own: own.collect(), theirs }));
        }
    }
    Ok(None)
}

impl Agent {
    fn may_own(&self, claim: &Claim) -> bool {
        let is_under_agent = |holder| match host::liveness(holder) {
            Liveness::Alive => host::ancestry(holder).iter().any(|process| process.pid == self.pid),
            // From inside a sandbox there is no telling whose child it is.
            Liveness::OuterNamespace => claim.agent_pid.is_none(),
            Liveness::Gone | Liveness::InnerNamespace => false,
        };
        claim.agent_pid == Some(self.pid)
            || self.inherited.contains(&claim.id)
            || claim.holder.is_some_and(is_under_agent)
    }
}

fn could_mean(target: &Target, claim: &Claim, devices: &[Device]) -> bool {
    let is_simulator = claim.class == Class::IOS;
    let has_id = |id: &str| same_name(claim.device.as_str(), id);
    let last_seen = || devices.iter().find(|device| device.id == claim.device);
    match target {
        Target::Avd(name) => claim.class == Class::ANDROID && has_id(name.as_str()),
        Target::Id(id) if claim.class == Class::ANDROID => {
            last_seen().is_some_and(|emulator| answers_to(emulator, id.as_str()))
        }
        Target::Id(id) => has_id(id.as_str()),
        _ if !is_simulator => false,
        Target::AllSimulators => true,
        Target::Simulator(id_or_name) => last_seen().is_some_and(|device| device.is_called(id_or_name)),
        // A holder may have booted it since it was last listed.
        Target::BootedSimulator => match ios::is_up_on_disk(&claim.device) {
            Some(is_up) => is_up,
            None => last_seen().is_some_and(|device| device.is_running()),
        },
        Target::Destination { name, os } => {
            let mut fitting = Vec::from_iter(devices.iter().filter(|device| device.class == Class::IOS));
            fitting
                .retain(|device| device.is_called(name) && os.is_none_or(|os| os.contains(device.version)));
            let newest = fitting.iter().map(|device| device.version).max();
            fitting.iter().any(|device| device.id == claim.device && Some(device.version) == newest)
        }
    }
}

/// Once an emulator has exited, its serial may go to any other.
fn answers_to(emulator: &Device, serial: &str) -> bool {
    emulator.status.boot.as_ref().is_some_and(|boot| {
        boot.port.is_some_and(|port| port.serial() == serial)
            && boot.process.is_none_or(|process| host::liveness(process) != Liveness::Gone)
    })
}
