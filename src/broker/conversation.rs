//! Following the conversations of coding agents, through the events of their clients' hooks.
//!
//! A conversation is followed from its first request for a device until it has nothing left to be told. For
//! that time it has a row in the database, and an empty file in the state folder. The hook runs for every
//! event of every conversation, and looks for that file so that it needn't open the database.

use std::fs;
use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use super::base::Broker;
use super::release::LastLook;
use super::transaction::Transaction;
use super::view::ClaimView;
use crate::error::Result;
use crate::home;
use crate::model::{
    Agent, Claim, ClaimId, Conversation, ConversationEvent, EndReason, Holder, Moment, Need, Told, ToolCall,
    Waiter, listed,
};
use crate::store::Tx;

impl Broker {
    /// The tool call with this id, if its hook has reported it.
    pub fn tool_call(&self, id: &str) -> Result<Option<ToolCall>> {
        let conversation = self.store.read(|db| db.conversation_with_call(id))?;
        Ok(conversation.and_then(|conversation| conversation.call(id).cloned()))
    }

    /// Where an agent that is calling `claim_simulator` works, if its hook has reported that.
    pub fn claiming_folder(&self, agent: &Agent) -> Result<Option<PathBuf>> {
        let conversation = self.store.read(|db| db.conversation(&agent.session))?;
        Ok(conversation.and_then(|conversation| conversation.claiming_folder(agent)))
    }

    /// Adds the subagent where the environment names none, as in Claude Code, and the hooks leave no doubt.
    pub fn with_subagent(&self, mut agent: Agent) -> Result<Agent> {
        if agent.subagent.is_none() {
            let conversation = self.store.read(|db| db.conversation(&agent.session))?;
            agent.subagent = conversation.and_then(|conversation| conversation.claiming_subagent());
        }
        Ok(agent)
    }

    /// Notes that a conversation is releasing these claims itself, so that it isn't told of their end.
    pub fn expect_release(&self, session: &str, ids: &[ClaimId]) -> Result<()> {
        if !self.home.conversation_marker(session).exists() {
            return Ok(());
        }
        self.store.write(|db| {
            let Some(mut conversation) = db.conversation(session)? else { return Ok(()) };
            for (id, followed) in &mut conversation.claims {
                followed.is_being_released |= ids.contains(id);
            }
            db.save_conversation(session, &conversation, self.now())
        })
    }

    /// Releases claims that never reached their agent, which therefore isn't told of their end.
    pub fn release_unseen(&self, ids: &[ClaimId]) -> Result<()> {
        let Some(first) = ids.first() else { return Ok(()) };
        if let Some(agent) = self.store.read(|db| db.claim(first))?.and_then(|claim| claim.agent) {
            self.expect_release(&agent.session, ids)?;
        }
        self.end_claims_after(|txn| txn.undo_handover(ids), ids, EndReason::Released, None).map(drop)
    }

    /// Adds new claims to their conversation. They count as in use, even if the turn ended during the wait.
    pub(in crate::broker) fn follow(&self, db: &Tx, agent: &Agent, ids: &[ClaimId]) -> Result<()> {
        let now = self.machine.now();
        let mut conversation = db.conversation(&agent.session)?.unwrap_or_default();
        for id in ids {
            conversation.claims.entry(id.clone()).or_default();
            db.set_idle_since(id, conversation.idle_without_events(now.awake))?;
        }
        db.save_conversation(&agent.session, &conversation, now.wall)
    }

    /// Call it after the commit that saved the conversation. See [`Self::remove_marker`].
    pub(in crate::broker) fn create_marker(&self, session: &str) -> Result<()> {
        let marker = self.home.conversation_marker(session);
        if marker.exists() {
            return Ok(());
        }
        marker.parent().map(home::create_private).transpose()?;
        File::create(&marker).map(drop).map_err(|cause| home::failure("create", &marker, &cause))
    }

    /// Another process may have saved the conversation again, and found the marker still there. So look
    /// once more after removing it.
    fn remove_marker(&self, session: &str) -> Result<()> {
        let _ = fs::remove_file(self.home.conversation_marker(session));
        match self.store.read(|db| db.conversation(session))? {
            Some(_) => self.create_marker(session),
            None => Ok(()),
        }
    }
}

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

// What the model is told of its claims. Each thing is said once.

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
fn request_to_release(
    txn: &Transaction,
    conversation: &mut Conversation,
    live: &[Claim],
) -> Result<Option<String>> {
    let waiters: Vec<Waiter> = txn.read_queue(None, |waiters| waiters.collect())?;
    let mut wanted = Vec::new();
    for claim in live.iter().filter(|claim| claim.borrower.is_none()) {
        let device = txn.db.device(&claim.class, &claim.device)?;
        let would_do =
            |need: &Need| need.claim.is_none() && device.as_ref().is_some_and(|it| need.describes(it));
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
