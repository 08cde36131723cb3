//! Writing the claims of a grant, and working out what their caller should be told.

use std::time::Duration;

use serde_json::json;

use super::lease::{Lease, Receipt, Tenure};
use super::{Applicant, Standing, refusal};
use crate::broker::transaction::Transaction;
use crate::broker::view::ClaimView;
use crate::error::Result;
use crate::host::hostname;
use crate::model::{
    Borrower, Claim, ClaimId, Device, DeviceId, EventKind, Holder, Need, Obstacle, Recipient, Relation, Run,
    State, Supply, Waiter, listed, millis,
};
use crate::rule::{Activity, Grant, Load, Snapshot};
use crate::store::NewClaim;

pub struct Granted {
    pub claims: Vec<Claim>,
    /// As they were before the grant.
    pub devices: Vec<Device>,
    pub warnings: Vec<String>,
    pub lease: Lease,
}

/// Lets a `run --claim` use a claim that is somebody else's.
pub fn lend(txn: &Transaction, standing: &mut Standing, claim: &Claim) -> Result<Granted> {
    standing.step_out(txn)?;
    let me = standing.waiter.process;
    let borrower = Some(Borrower { run: Run::Starting(me), last_heartbeat: txn.now.awake });
    txn.db.set_borrower(&claim.id, borrower)?;
    let mut claim = Claim { borrower, ..claim.clone() };
    if claim.is_of_another_worktree(standing.waiter.workspace.as_ref().map(|id| &id.name)) {
        txn.change_device(&claim.class, &claim.device, |device| device.record.note_disturbed())?;
        txn.db.unset_same_device(&claim.id)?;
        claim.same_device = false;
    }
    let lease =
        Lease::new(vec![ClaimView::load(&claim, txn.db, &txn.now)?], Tenure::Borrowed, claim.holder, me);
    Ok(Granted { claims: vec![claim], devices: Vec::new(), warnings: Vec::new(), lease })
}

pub fn grant(
    txn: &Transaction,
    snapshot: &Snapshot,
    applicant: &Applicant,
    standing: &mut Standing,
    offer: &Grant,
) -> Result<Granted> {
    standing.step_out(txn)?;
    // The first waiter has a new holder to watch.
    txn.note_change();

    let waiter = &standing.waiter;
    let (mut claims, mut views, mut receipts, mut warnings) =
        (Vec::<Claim>::new(), Vec::new(), Vec::new(), Vec::new());
    let was_taken =
        |lost: &&Obstacle| waiter.is_take && offer.devices.iter().any(|device| device.id == lost.udid);
    for lost in waiter.in_the_way.iter().filter(was_taken) {
        let holder =
            txn.db.claim(&lost.claim_id)?.map_or_else(|| lost.label.to_string(), |it| it.origin().name());
        warnings.push(format!("took it from \"{holder}\""));
    }
    warnings.extend(overcrowding(snapshot, &offer.devices));
    for (need, &device) in waiter.needs.iter().zip(&offer.devices) {
        let claim = new_claim(txn, applicant, waiter, need, device, offer)?;
        let new = NewClaim { claim: &claim, request: waiter, wait: applicant.request.wait };
        txn.db.insert_claim(&new, snapshot.config.capacity(&device.class))?;
        let queued_as = waiter.announced.then_some(&waiter.id);
        let detail = json!({ "label": claim.label, "warm": claim.warm, "waited_ms": millis(claim.waited), "waiter": queued_as });
        txn.record(&EventKind::Claimed.of_claim(&claim, detail))?;

        let may_not_know =
            matches!(claim.holder, Holder::Run(_)) || (claim.agent.is_some() && !claim.is_implicit);
        warnings.extend(second_device(snapshot, waiter, need, device).filter(|_| may_not_know));
        warnings.extend(whose_device(standing, need, device));
        if snapshot.listened_on.contains(&device.id) {
            warnings
                .push(format!("something is listening on port {} already, and no other is free", device.id));
        }
        let recipient =
            Recipient { workspace: waiter.workspace.clone(), need: need.to_string(), is_as_left: true };
        let mut is_new_to_workspace = false;
        if claims.iter().all(|earlier| earlier.class != claim.class)
            && let Some(workspace) = &claim.workspace
        {
            let last = txn.db.last_device(workspace, &claim.class)?;
            is_new_to_workspace =
                last.as_ref().is_none_or(|(id, _)| offer.devices.iter().all(|it| it.id != *id));
            let last = last.filter(|_| is_new_to_workspace);
            let changed = || different_device(snapshot, &claim, need, &recipient, last?);
            warnings.extend(changed_model(snapshot, &recipient, device).or_else(changed));
        }

        let is_listing_fresh = !applicant.seen.stale_classes.contains(&device.class);
        if is_listing_fresh {
            txn.db.confirm_listed(&device.class, txn.now.wall)?;
        }
        let mut claimed = device.clone();
        claimed.begin_claim(is_listing_fresh, txn.now.wall);
        // Whatever comes of the request, it may boot or wipe the device before the hand-over.
        if is_erased(need) || !device.record.is_as_left_by(recipient.workspace.as_ref()) {
            claimed.record.note_disturbed();
        }
        let is_on_record = claimed.record.recipient.as_ref() == Some(&recipient)
            && claimed.record.stamps.while_down.is_none();
        let is_ours = device.record.creator.is_some() || snapshot.config.is_provisioned(device);
        let becomes_personal = waiter.is_take && device.class.can_boot() && !is_ours;
        // If the person who takes their own device boots it by hand, that boot is theirs.
        if becomes_personal && !applicant.request.boot && !device.is_ours() {
            claimed.ownership.end_claim(None);
        }
        txn.db.save_device(&claimed, Some(device))?;
        txn.expect_idle(&device.class);
        receipts.push(Receipt { recipient, is_on_record, is_new_to_workspace, becomes_personal });
        views.push(ClaimView::of(&claim, Some(&claimed), &txn.now));
        claims.push(claim);
    }
    let lease = Lease::new(views, Tenure::Own(receipts), applicant.request.holder, waiter.process);
    Ok(Granted { claims, devices: offer.devices.iter().copied().cloned().collect(), warnings, lease })
}

fn is_erased(need: &Need) -> bool {
    need.erase && need.class.can_boot()
}

fn new_claim(
    txn: &Transaction,
    applicant: &Applicant,
    waiter: &Waiter,
    need: &Need,
    device: &Device,
    offer: &Grant,
) -> Result<Claim> {
    let (request, now) = (&applicant.request, &txn.now);
    let ttl = request.ttl.unwrap_or(txn.config()?.default_ttl);
    Ok(Claim {
        id: ClaimId::random(),
        device: device.id.clone(),
        device_name: device.name.clone(),
        model: device.model().map(str::to_owned),
        class: device.class.clone(),
        takes_slot: offer.takes_slots,
        label: request.label.clone(),
        hostname: hostname(),
        holder: request.holder,
        unconfirmed_by: Some(waiter.process),
        borrower: None,
        agent: request.agent.clone(),
        agent_pid: request.agent_pid,
        idle_since: None,
        has_conversation_ended: false,
        kept: None,
        is_implicit: request.is_implicit,
        job: request.job.clone(),
        stands_for: None,
        space: waiter.process.space,
        workspace: request.workspace.clone(),
        branch: applicant.branch.clone(),
        same_device: !is_erased(need)
            && waiter.workspace.is_some()
            && device.record.is_as_left_by(waiter.workspace.as_ref()),
        request: Some(waiter.id.clone()),
        passed_rank: offer.passes_others.then_some(waiter.rank),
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
        exit_status: None,
    })
}

/// A warning for a device that is not the request's own to use as it likes.
fn whose_device(standing: &Standing, need: &Need, device: &Device) -> Option<String> {
    if device.is_started_outside() {
        return Some(format!("{} was started outside a claim, so somebody may be using it", device.name));
    }
    if need.device.is_none() && need.names_a_device() && device.record.creator.is_none() {
        return Some(format!("no model has that name, so this is your own {device}"));
    }
    let is_spare =
        need.supply != Supply::Undecided && !need.names_a_device() && device.record.made().is_none();
    let why = standing.cannot_make.as_ref().filter(|_| is_spare)?;
    Some(format!("{why}; {device} serves instead, since no person has used it"))
}

/// A warning for a workspace whose need now resolves to another model or OS, as after an upgrade of Xcode.
/// Only the first claim of the new device gets it.
fn changed_model(snapshot: &Snapshot, recipient: &Recipient, new: &Device) -> Option<String> {
    let was_for_same_need = |device: &&Device| {
        let is_same = |last: &Recipient| last.workspace == recipient.workspace && last.need == recipient.need;
        device.class == new.class
            && device.record.made().is_some()
            && device.record.recipient.as_ref().is_some_and(is_same)
    };
    let old =
        snapshot.devices.iter().filter(was_for_same_need).max_by_key(|device| device.record.claimed_at)?;
    let kind =
        |device: &Device| Some((device.model()?.to_owned(), device.os?, device.version?.without_patch()));
    let ((old_model, old_os, old_version), (model, os, version)) = (kind(old)?, kind(new)?);
    let is_first_claim = new.record.made().is_some() && new.record.recipient.is_none();
    let pin = json!({ new.class.as_str(): { "name": old_model, "os": old_version } });
    (is_first_claim && (&old_model, old_version) != (&model, version)).then(|| {
        format!(
            "this workspace now gets {model} on {os} {version}, a new device with none of your data. To stay on \
             {old_model} on {old_os} {old_version}, put {pin} in .simbroker.json"
        )
    })
}

/// A warning for a workspace that does not get the device that it had `last`.
fn different_device(
    snapshot: &Snapshot,
    claim: &Claim,
    need: &Need,
    recipient: &Recipient,
    (last_id, last_name): (DeviceId, String),
) -> Option<String> {
    let holder = snapshot.claim_on(&last_id);
    // A workspace that uses several devices, side by side or by name, expects to get each of them.
    let uses_several =
        need.has_conditions() || holder.is_some_and(|holder| holder.workspace == claim.workspace);
    let last = snapshot.devices.iter().find(|device| device.id == last_id);
    let last_made = last.and_then(|it| it.record.made());
    let was_for_earlier_worktree = last_made.is_some_and(|made| made.workspace != recipient.workspace);
    let was_chosen = need.names_a_device() && last_made.is_some();
    // Each model and OS has a device of its own, as whoever asks for a matrix knows. An agent's script may not.
    let is_for_other_need = |last: &Recipient| last.need != recipient.need;
    let asks_for_another = !claim.is_implicit
        && last_made.is_some()
        && last.is_some_and(|it| it.record.recipient.as_ref().is_some_and(is_for_other_need));
    if asks_for_another || (claim.same_device && uses_several) || was_for_earlier_worktree || was_chosen {
        return None;
    }
    let held =
        holder.map_or_else(String::new, |holder| format!(", which \"{}\" holds now", holder.origin().name()));
    let advice = match (claim.class.can_boot(), claim.same_device) {
        (true, true) => ". This one has your data as you left it earlier",
        (true, false) => ". Your data is not on this one",
        (false, _) => "",
    };
    Some(format!(
        "{} is a different device: this workspace last had {last_name}{held}{advice}",
        claim.device_name
    ))
}

/// A warning for a `run` or an agent that takes a device although its caller holds one that would do.
fn second_device(snapshot: &Snapshot, waiter: &Waiter, need: &Need, granted: &Device) -> Option<String> {
    let fits = |claim: &Claim| snapshot.device_of(claim).is_some_and(|device| need.describes(device));
    let is_at_hand = |claim| matches!(waiter.caller.relation(claim), Relation::Own | Relation::Enclosing);
    let own = snapshot.claims.iter().find(|claim| is_at_hand(claim) && fits(claim))?;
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
    let (excess, outside) = match snapshot.budget() {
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
