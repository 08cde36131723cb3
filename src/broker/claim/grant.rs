//! Writing the claims of a grant, and working out what their caller should be told.

use std::time::Duration;

use serde_json::json;

use super::applicant::Applicant;
use super::refusal;
use crate::broker::transaction::Transaction;
use crate::broker::view::ClaimView;
use crate::error::Result;
use crate::host::hostname;
use crate::model::{Claim, ClaimId, Device, EventKind, Holder, Need, State, listed, millis};
use crate::rule::{self, Activity, Grant, Load, Snapshot};
use crate::store::NewClaim;

pub struct Granted {
    /// They end with this process until they are confirmed.
    pub claims: Vec<Claim>,
    pub views: Vec<ClaimView>,
    pub warnings: Vec<String>,
}

pub fn grant(
    txn: &Transaction,
    snapshot: &Snapshot,
    applicant: &mut Applicant,
    offer: &Grant,
) -> Result<Granted> {
    if std::mem::take(&mut applicant.is_queued) {
        txn.dequeue(&applicant.waiter)?;
    }
    // The first waiter must hear of a new holder to watch.
    txn.note_change();

    let mut granted = Granted { claims: Vec::new(), views: Vec::new(), warnings: Vec::new() };
    if applicant.request.is_take {
        for lost in applicant
            .waiter
            .in_the_way
            .iter()
            .filter(|it| offer.devices.iter().any(|device| device.id == it.udid))
        {
            let claim = txn.db.claim(&lost.claim_id)?;
            let holder = claim.map_or_else(|| lost.label.to_string(), |claim| claim.origin().name());
            granted.warnings.push(format!("took it from \"{holder}\""));
        }
    }
    granted.warnings.extend(overcrowding(snapshot, &offer.devices));
    for (need, &device) in applicant.waiter.needs.iter().zip(&offer.devices) {
        let claim = new_claim(txn, applicant, need, device, offer.passes_others)?;
        let new = NewClaim { claim: &claim, request: &applicant.waiter, wait: applicant.request.wait };
        txn.db.insert_claim(&new, snapshot.config.capacity(&device.class))?;
        let waiter = applicant.waiter.announced.then_some(&applicant.waiter.id);
        let detail = json!({ "label": claim.label, "warm": claim.warm, "waited_ms": millis(claim.waited), "waiter": waiter });
        txn.record(&EventKind::Claimed.of_claim(&claim, detail))?;

        granted.warnings.extend(second_device(snapshot, applicant, need, device));
        if granted.claims.iter().all(|earlier| earlier.class != claim.class) {
            granted.warnings.extend(note_workspaces_device(txn, snapshot, &claim, need, &offer.devices)?);
        }
        if need.erase && device.class.can_boot() && rule::is_personal(device, snapshot.config) {
            granted
                .warnings
                .push(format!("erasing {device}, which a person has used: no other free device fits"));
        }

        let is_listing_fresh = !applicant.stale_classes.contains(&device.class);
        if is_listing_fresh {
            txn.db.confirm_listed(&device.class, txn.now.wall)?;
        }
        let mut device = device.clone();
        device.begin_claim(claim.workspace.clone(), is_listing_fresh, txn.now.wall);
        txn.db.update_device(&device)?;
        granted.views.push(ClaimView::of(&claim, Some(&device), &txn.now));
        granted.claims.push(claim);
    }
    Ok(granted)
}

fn new_claim(
    txn: &Transaction,
    applicant: &Applicant,
    need: &Need,
    device: &Device,
    passes_others: bool,
) -> Result<Claim> {
    let (request, waiter, now) = (applicant.request, &applicant.waiter, &txn.now);
    let ttl = request.ttl.unwrap_or(txn.config()?.default_ttl);
    let is_erased = need.erase && device.class.can_boot();
    Ok(Claim {
        id: ClaimId::random(),
        device: device.id.clone(),
        device_name: device.name.clone(),
        class: device.class.clone(),
        label: request.label.clone(),
        hostname: hostname(),
        holder: request.holder,
        unconfirmed_by: Some(waiter.process),
        borrower: None,
        agent: request.agent.clone(),
        agent_pid: request.agent_pid,
        idle_since: None,
        workspace: request.workspace.clone(),
        branch: applicant.branch.clone(),
        same_device: !is_erased && request.workspace.as_ref().is_some_and(|it| device.is_as_left_by(it)),
        request: Some(waiter.id.clone()),
        passed_rank: passes_others.then_some(waiter.rank),
        boot: now.boot.clone(),
        ttl,
        granted: now.awake,
        deadline: now.awake + ttl.duration(),
        created_at: now.wall,
        renewed_at: now.wall,
        expires_at: now.wall + ttl.duration(),
        waited: if waiter.announced { now.awake.since(waiter.arrived) } else { Duration::ZERO },
        in_the_way: waiter.in_the_way.clone(),
        warm: matches!(device.status.state, State::Booted | State::Booting) && !need.erase,
        ending: None,
    })
}

/// Remembers the workspace's device in the claim's class. Gives a warning if that has changed.
fn note_workspaces_device(
    txn: &Transaction,
    snapshot: &Snapshot,
    claim: &Claim,
    need: &Need,
    granted: &[&Device],
) -> Result<Option<String>> {
    let Some(workspace) = &claim.workspace else { return Ok(None) };
    let last = txn.db.last_device(workspace, &claim.class)?;
    if last.as_ref().is_some_and(|(id, _)| granted.iter().any(|device| device.id == *id)) {
        return Ok(None);
    }
    txn.db.set_last_device(workspace, claim)?;
    let Some((last_id, last_name)) = last else { return Ok(None) };

    let holder = snapshot.claim_on(&last_id);
    // A workspace that uses several devices, side by side or by name, expects to get each of them.
    let uses_several =
        need.has_conditions() || holder.is_some_and(|holder| holder.workspace == claim.workspace);
    if claim.same_device && uses_several {
        return Ok(None);
    }
    let held =
        holder.map_or_else(String::new, |holder| format!(", which \"{}\" holds now", holder.origin().name()));
    let advice = match (claim.class.can_boot(), claim.same_device) {
        (true, true) => ". This one has your app as you left it earlier",
        (true, false) => ". Install your app again",
        (false, _) => "",
    };
    Ok(Some(format!(
        "{} is a different device: this workspace last had {last_name}{held}{advice}",
        claim.device_name
    )))
}

/// A warning for a `run` that takes a device although its caller holds one that would do.
fn second_device(
    snapshot: &Snapshot,
    applicant: &Applicant,
    need: &Need,
    granted: &Device,
) -> Option<String> {
    if !matches!(applicant.request.holder, Holder::Run(_)) {
        return None;
    }
    let fits = |claim: &Claim| snapshot.device_of(claim).is_some_and(|device| need.describes(device));
    let own = snapshot.claims.iter().find(|claim| applicant.waiter.caller.owns(claim) && fits(claim))?;
    Some(format!(
        "taking a second device, {}, although you already hold {}. To run on that one, {}",
        granted.name,
        own.device_name,
        refusal::how_to_run_on(own)
    ))
}

/// A warning when devices that were started outside claims take the machine past its limits.
fn overcrowding(snapshot: &Snapshot, granted: &[&Device]) -> Option<String> {
    let is_granted = |device: &Device| granted.iter().any(|it| it.id == device.id);
    let outside =
        snapshot.devices.iter().filter(|it| snapshot.activity(it) == Activity::Outside && !is_granted(it));
    // A device that is running already adds nothing.
    let cold: Vec<_> =
        granted.iter().filter(|device| device.class.can_boot() && !device.is_running()).collect();
    let mut load = Load::present(snapshot);
    for device in &cold {
        load.add(&device.class);
    }
    let (excess, outside) = match snapshot.config.memory.budget {
        Some(budget) if load.is_over_budget() && !cold.is_empty() => (
            format!("devices now take {} of memory, past the budget of {budget}", load.memory()),
            listed(outside),
        ),
        Some(_) => return None,
        None => {
            let class = &cold.iter().find(|device| load.is_over_capacity(&device.class))?.class;
            let (total, capacity) = (load.slots(class), snapshot.config.capacity(class));
            let excess =
                format!("{total} {class} devices are now held or running, past the capacity of {capacity}");
            (excess, listed(outside.filter(|device| device.class == *class)))
        }
    };
    (!outside.is_empty()).then(|| format!("{excess}; started outside a claim: {outside}"))
}
