//! What the model is told of its claims. Each thing is said once.

use crate::broker::transaction::Transaction;
use crate::broker::view::ClaimView;
use crate::error::Result;
use crate::model::{Agent, Claim, Conversation, EndReason, Followed, Need, Waiter, listed};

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
        // The parent hears of every claim, and a subagent only of those that it made.
        let is_for_listener = listener.subagent.is_none()
            || claim.agent.as_ref().is_some_and(|maker| maker.subagent == listener.subagent);
        match &claim.ending {
            _ if !is_for_listener => {}
            None => news.extend(news_of_live(&ClaimView::load(&claim, txn.db, &txn.now)?, &mut followed)),
            Some(ending) => {
                let mut text =
                    format!("Your claim {id} on {} has ended, because {ending}.", device_of(&claim));
                if live.iter().all(|newer| newer.device != claim.device) {
                    text += " Stop using that device. If you need one, claim again.";
                }
                news.push(text);
                continue;
            }
        }
        conversation.claims.insert(id, followed);
    }
    Ok(news)
}

fn news_of_live(claim: &ClaimView, followed: &mut Followed) -> Vec<String> {
    let mut news = Vec::new();
    let (loss, is_overdue) = (claim.loss_notice(), claim.overdue && claim.expires);
    if followed.told_loss != loss {
        followed.told_loss.clone_from(&loss);
        news.extend(loss);
    }
    if !std::mem::replace(&mut followed.was_told_of_deadline, is_overdue) && is_overdue {
        let ClaimView { claim_id, device, .. } = claim;
        news.push(format!(
            "Your claim {claim_id} on {device} has expired. Before you use that device again, run \
             `simbroker renew {claim_id}`, and claim again if that fails."
        ));
    }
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
        if !labels.is_empty() && !std::mem::replace(&mut followed.was_asked_to_release, true) {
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
