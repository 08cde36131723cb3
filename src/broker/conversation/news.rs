//! What the model is told of its claims. Each thing is said once.

use crate::broker::transaction::Transaction;
use crate::broker::view::ClaimView;
use crate::error::Result;
use crate::model::{Agent, Claim, Conversation, EndReason, Need, Told, Waiter, listed};

/// What has happened to the claims of `listener` since it was last told.
pub fn news_of(
    txn: &Transaction,
    conversation: &mut Conversation,
    listener: &Agent,
    live: &[Claim],
) -> Result<Vec<String>> {
    let mut news = Vec::new();
    for (id, mut followed) in std::mem::take(&mut conversation.claims) {
        let Some(claim) = txn.db.claim(&id)? else { continue };
        let is_own_release = followed.is_being_released
            && claim.ending.as_ref().is_some_and(|ending| ending.reason == EndReason::Released);
        if is_own_release {
            continue;
        }
        // The parent is told of every claim, and a subagent only of those that it made.
        let is_for_listener = listener.subagent.is_none()
            || claim.agent.as_ref().is_some_and(|maker| maker.subagent == listener.subagent);
        if is_for_listener {
            let view = ClaimView::load(&claim, txn.db, &txn.now)?;
            let has_device_again = live.iter().any(|newer| newer.device == claim.device);
            news.extend(news_of_claim(&claim, &view, has_device_again, &mut followed.told));
        }
        if !is_for_listener || claim.ending.is_none() {
            conversation.claims.insert(id, followed);
        }
    }
    Ok(news)
}

/// What the agent has yet to be told of a claim, by a hook or by the MCP server. The end is the last
/// news, after which the caller forgets the claim.
pub fn news_of_claim(
    claim: &Claim,
    view: &ClaimView,
    has_device_again: bool,
    told: &mut Told,
) -> Vec<String> {
    let id = &claim.id;
    if let Some(ending) = &claim.ending {
        let advice =
            if has_device_again { "" } else { " Stop using that device. If you need one, claim again." };
        return vec![format!("Your claim {id} on {} has ended, because {ending}.{advice}", device_of(claim))];
    }
    let mut news = Vec::new();
    let (loss, has_expired) = (view.loss_notice(), view.overdue && view.expires);
    if told.loss != loss {
        news.extend(loss.clone());
    }
    if has_expired && !told.of_expiry {
        news.push(format!(
            "Your claim {id} on {} has expired. Before you use that device again, run \
             `simbroker renew {id}`, and claim again if that fails.",
            view.device
        ));
    }
    (told.loss, told.of_expiry) = (loss, has_expired);
    news
}

/// Asks for the claims that somebody is waiting for, and that have not been asked for before.
pub fn request_to_release(
    txn: &Transaction,
    conversation: &mut Conversation,
    live: &[Claim],
) -> Result<Option<String>> {
    let waiters: Vec<Waiter> = txn.read_queue(None, |waiters| waiters.collect())?;
    let mut wanted = Vec::new();
    for claim in live.iter().filter(|claim| claim.borrower.is_none()) {
        let device = txn.db.device(&claim.class, &claim.device)?;
        let would_do =
            |need: &Need| need.class == claim.class && device.as_ref().is_some_and(|it| need.describes(it));
        let waits_for_it = |waiter: &&Waiter| {
            let is_in_its_way = waiter.in_the_way.iter().any(|obstacle| obstacle.claim_id == claim.id);
            !waiter.caller.owns(claim) && (is_in_its_way || waiter.needs.iter().any(would_do))
        };
        let labels = listed(
            waiters.iter().filter(waits_for_it).map(|waiter| format!("\"{}\"", waiter.origin().name())),
        );
        let followed = conversation.claims.entry(claim.id.clone()).or_default();
        if !labels.is_empty() && !std::mem::replace(&mut followed.told.to_release, true) {
            wanted.push(format!(
                "You hold {} as claim {}. Waiting for it: {labels}.",
                device_of(claim),
                claim.id
            ));
        }
    }
    let request = "If you are done with a device, release it now, with release_simulator or \
                   `simbroker release CLAIM_ID`. If you still need it, keep it and end your turn.";
    Ok((!wanted.is_empty()).then(|| format!("{} {request}", wanted.join(" "))))
}

fn device_of(claim: &Claim) -> String {
    if claim.device_name == claim.device.as_str() {
        return claim.device_name.clone();
    }
    format!("{} ({})", claim.device_name, claim.device)
}
