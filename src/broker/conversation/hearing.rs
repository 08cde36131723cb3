//! What one event of a conversation does to its claims.

use std::time::Duration;

use super::news::{news_of, request_to_release};
use crate::broker::base::Broker;
use crate::broker::release::LastLook;
use crate::broker::transaction::Transaction;
use crate::error::Result;
use crate::model::{Claim, Conversation, ConversationEvent, EndReason, Holder, Moment, ToolCall};
use crate::store::Tx;

/// A conversation that is resumed later than this is not told what became of its claims.
const REMEMBER_FOR: Duration = Duration::from_hours(30 * 24);

impl Broker {
    /// Takes in an event, and gives what the model should be told in answer.
    pub fn on_hook_event(&self, event: &ConversationEvent) -> Result<Vec<String>> {
        let session = &event.agent.session;
        let is_end = event.moment == Moment::End;
        let own_claims = |db: &Tx| {
            let mut claims = db.claims(&self.machine.now())?;
            claims.retain(|claim| is_of(session, claim));
            Ok(claims)
        };
        if event.can_tell {
            self.look_at_held_devices(&self.store.read(own_claims)?);
        }
        let look = self.last_look(|db| if is_end { own_claims(db) } else { Ok(Vec::new()) })?;

        let (messages, is_followed, unfollowed, owes_chores) = self.transact(|txn| {
            let chores_before = txn.db.chores(txn.now.awake)?.len();
            let mut conversation = txn.db.conversation(session)?.unwrap_or_default();
            let messages = apply(txn, &mut conversation, event, &look)?;
            let is_followed = conversation.is_worth_following();
            let mut unfollowed = Vec::new();
            if is_followed {
                txn.db.save_conversation(session, &conversation, txn.now.wall)?;
            } else {
                txn.db.delete_conversation(session)?;
                unfollowed.push(session.clone());
            }
            if is_end {
                unfollowed.extend(txn.db.prune_conversations(txn.now.wall - REMEMBER_FOR)?);
            }
            Ok((messages, is_followed, unfollowed, txn.db.chores(txn.now.awake)?.len() > chores_before))
        })?;
        // A client gives its hook only a few seconds, which is too little to stop an emulator.
        if owes_chores {
            self.leave_chores_to_gc();
        }
        if is_followed {
            self.create_marker(session)?;
        }
        for session in &unfollowed {
            self.remove_marker(session)?;
        }
        Ok(messages)
    }
}

fn is_of(session: &str, claim: &Claim) -> bool {
    claim.agent.as_ref().is_some_and(|agent| agent.session == session)
}

fn apply(
    txn: &Transaction,
    conversation: &mut Conversation,
    event: &ConversationEvent,
    look: &LastLook,
) -> Result<Vec<String>> {
    let ended_call = conversation.on_hook_event(event, txn.now.awake);
    attribute_printed_claims(txn, event, ended_call)?;
    for (id, followed) in &mut conversation.claims {
        followed.is_being_released |= event.releases.contains(id);
        // After a crash, a resumed conversation must learn that its server's claims went with the server.
        txn.end_if_abandoned(id)?;
    }

    let mut live = txn.live_claims()?;
    // A `run` looks after its own claim, and a claim that is still being handed over is not known to the model.
    live.retain(|claim| {
        is_of(&event.agent.session, claim) && claim.holder.run().is_none() && claim.unconfirmed_by.is_none()
    });
    for claim in &live {
        let idle_since = conversation.idle_since(claim, event, txn.now.awake);
        if event.moment == Moment::End {
            leave_behind(txn, claim, look)?;
        } else {
            txn.db.set_idle_since(&claim.id, idle_since)?;
        }
    }
    if matches!(event.moment, Moment::Stop | Moment::End) {
        // A waiter must work out anew when it may end one of these claims.
        txn.note_change();
    }

    if event.can_tell {
        news_of(txn, conversation, &event.agent, &live)
    } else if event.can_ask {
        Ok(Vec::from_iter(request_to_release(txn, conversation, &live)?))
    } else {
        Ok(Vec::new())
    }
}

/// Some clients tell neither their shell nor their server who is calling. Then the result of the call is
/// the first to show whose a claim is.
fn attribute_printed_claims(
    txn: &Transaction,
    event: &ConversationEvent,
    call: Option<ToolCall>,
) -> Result<()> {
    let is_shell = event.call.as_ref().is_some_and(|call| call.is_shell);
    for id in &event.printed {
        let Ok(claim) = txn.live_claim(id)? else { continue };
        // A shell command can print anything, such as an older claim from a file.
        let is_from_this_call = call.as_ref().map(|call| call.began <= claim.granted);
        let is_callers = match &claim.agent {
            None if is_shell => is_from_this_call == Some(true),
            None => matches!(claim.holder, Holder::Server(_)),
            // Its subagent was at best a guess when it was granted.
            Some(known) => known.session == event.agent.session && is_from_this_call != Some(false),
        };
        if is_callers {
            txn.db.set_agent(id, &event.agent)?;
        }
    }
    Ok(())
}

/// A claim from the shell outlives its conversation, which may be resumed, but goes to whoever needs it.
fn leave_behind(txn: &Transaction, claim: &Claim, look: &LastLook) -> Result<()> {
    if matches!(claim.holder, Holder::Server(_)) {
        return look.end(txn, claim.clone(), EndReason::ConversationEnded, None).map(drop);
    }
    let limit = txn.config().ok().and_then(|config| config.max_idle).unwrap_or_default();
    let past_limit = txn.now.awake - limit;
    txn.db.set_idle_since(&claim.id, Some(claim.idle_since.map_or(past_limit, |since| since.min(past_limit))))
}
