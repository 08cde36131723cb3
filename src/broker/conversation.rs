//! Following the conversations of coding agents, through the events of their clients' hooks.
//!
//! A conversation is followed from its first request for a device until it has nothing left to be told. For
//! that time it has a row in the database, and a marker file in the state folder. The hook runs for every
//! event of every conversation, and looks for that file so that it needn't open the database. The file is empty,
//! unless the hook could not record its last event.

use std::fs;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::SystemTime;

use super::base::Broker;
use super::sweep::Sightings;
use super::transaction::Transaction;
use super::view::ClaimView;
use crate::error::Result;
use crate::home::{self, Home};
use crate::model::{
    Agent, Claim, ClaimId, Conversation, ConversationEvent, EndReason, Holder, Keep, Moment, Need, Timestamp,
    Told, ToolCall, Waiter, first_few, listed, shorten,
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
        self.release_after(|txn| txn.undo_handover(ids), ids, None).map(drop)
    }

    /// Adds new claims to their conversation. Tells whether that has ended while they were on their way.
    pub(in crate::broker) fn follow(&self, db: &Tx, agent: &Agent, ids: &[ClaimId]) -> Result<bool> {
        let now = self.machine.now();
        let mut conversation = db.conversation(&agent.session)?.unwrap_or_default();
        for id in ids {
            conversation.claims.entry(id.clone()).or_default();
            if let Some(mut claim) = db.claim(id)?.filter(|claim| conversation.has_hooks || claim.is_implicit)
            {
                claim.idle_since = Some(now.awake);
                claim.has_conversation_ended = conversation.has_ended;
                db.save_use(&claim)?;
            }
        }
        db.save_conversation(&agent.session, &conversation, now.wall).map(|()| conversation.has_ended)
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
    pub(super) fn remove_marker(&self, session: &str) -> Result<()> {
        let _ = fs::remove_file(self.home.conversation_marker(session));
        match self.store.read(|db| db.conversation(session))? {
            Some(_) => self.create_marker(session),
            None => Ok(()),
        }
    }
}

/// Leaves word of an event that the hook could not record, in the time of the conversation's marker.
pub fn note_lost_event(home: &Home, agent: &Agent, at: SystemTime) {
    if let Ok(mut marker) = File::options().write(true).open(home.conversation_marker(&agent.session)) {
        let _ = marker.write_all(b"!").and_then(|()| marker.set_modified(at));
    }
}

pub(super) fn lost_event(home: &Home, agent: &Agent) -> Option<Timestamp> {
    let marker = home.conversation_marker(&agent.session).metadata().ok().filter(|file| file.len() > 0)?;
    marker.modified().ok().map(Timestamp::from)
}

impl Broker {
    /// Takes in an event, and gives what the model should be told in answer.
    pub fn on_hook_event(&self, event: &ConversationEvent) -> Result<Vec<String>> {
        let session = &event.agent.session;
        if event.can_tell {
            let mut claims = self.store.read(|db| db.claims(&self.machine.now()))?;
            claims.retain(|claim| is_of(session, claim));
            self.look_at_held_devices(&claims);
        }
        let has_lost_event = lost_event(&self.home, &event.agent).is_some();
        // After a crash, a resumed conversation must learn that its server's claims went with the server.
        let is_abandoned =
            |claim: &Claim, reason: &EndReason| is_of(session, claim) && reason.is_abandonment();
        let (messages, is_followed, mut has_ended_claims) =
            self.sweep_some_and(&mut Sightings::default(), is_abandoned, |txn, swept| {
                let mut conversation = txn.db.conversation(session)?.unwrap_or_default();
                let messages = apply(txn, &mut conversation, event, has_lost_event)?;
                let is_granted = swept.live.iter().any(|claim| is_of(session, claim));
                let is_followed =
                    conversation.is_worth_following() || is_granted || txn.db.has_waiter_of(session)?;
                if is_followed {
                    txn.db.save_conversation(session, &conversation, txn.now.wall)?;
                } else {
                    txn.db.delete_conversation(session)?;
                }
                Ok((messages, is_followed, !swept.ended.is_empty()))
            })?;
        if event.moment == Moment::End {
            has_ended_claims |=
                self.sweep_some_and(&mut Sightings::default(), is_abandoned, |_, swept| {
                    Ok(!swept.ended.is_empty())
                })?;
        }
        // A client gives its hook only a few seconds, which is too little to stop an emulator.
        if has_ended_claims && !self.store.read(|db| db.chores(self.machine.now().awake))?.is_empty() {
            self.leave_chores_to_gc();
        }
        if has_lost_event || !is_followed {
            self.remove_marker(session)?;
        } else {
            self.create_marker(session)?;
        }
        Ok(messages)
    }

    /// What has happened to the agent's claims since its hook or this last told it.
    pub fn news_for(&self, agent: &Agent) -> Result<Vec<String>> {
        self.transact(|txn| {
            let Some(mut conversation) = txn.db.conversation(&agent.session)? else { return Ok(Vec::new()) };
            let mut live = txn.live_claims()?;
            live.retain(|claim| is_of(&agent.session, claim));
            let news = news_of(txn, &mut conversation, agent, &live)?;
            txn.db.save_conversation(&agent.session, &conversation, txn.now.wall).map(|()| news)
        })
    }
}

fn is_of(session: &str, claim: &Claim) -> bool {
    claim.agent.as_ref().is_some_and(|agent| agent.session == session)
}

/// If an earlier event `was_lost`, it may have been a use of any claim.
fn apply(
    txn: &Transaction,
    conversation: &mut Conversation,
    event: &ConversationEvent,
    was_lost: bool,
) -> Result<Vec<String>> {
    let ended_call = conversation.on_hook_event(event, txn.now.awake);
    attribute_printed_claims(txn, event, ended_call.as_ref())?;
    for (id, followed) in conversation.claims.iter_mut().filter(|(id, _)| event.releases.contains(id)) {
        followed.is_being_released |= txn.live_claim(id)?.is_err();
    }

    let mut live = txn.live_claims()?;
    // A `run` looks after its own claim, and a claim that is still being handed over is not known to the model.
    live.retain(|claim| {
        is_of(&event.agent.session, claim) && claim.holder.run().is_none() && claim.unconfirmed_by.is_none()
    });
    for claim in &mut live {
        conversation.claims.entry(claim.id.clone()).or_default();
        let before = (claim.idle_since, claim.has_conversation_ended);
        // Nothing reports the end of a test that a command has started, so the command's own end stands for it.
        let was_used_in_call =
            ended_call.as_ref().is_some_and(|call| claim.idle_since.is_some_and(|used| used >= call.began));
        let is_resumed = claim.has_conversation_ended && !claim.ends_with_conversation();
        if event.uses.contains(&claim.id) || was_used_in_call || was_lost || is_resumed {
            claim.note_own_use(&txn.now);
        }
        claim.idle_since.get_or_insert(txn.now.awake);
        claim.has_conversation_ended |= conversation.has_ended;
        if before != (claim.idle_since, claim.has_conversation_ended) {
            txn.db.save_use(claim)?;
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
    call: Option<&ToolCall>,
) -> Result<()> {
    let is_shell = event.call.as_ref().is_some_and(|call| call.is_shell);
    for id in &event.printed {
        let Ok(claim) = txn.live_claim(id)? else { continue };
        // A shell command can print anything, such as an older claim from a file.
        let is_from_this_call = call.map(|call| call.began <= claim.granted);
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

// What the model is told of its claims. Each thing is said once.

const MAX_REASON_WIDTH: usize = 200;

/// What has happened to the claims of `listener` since it was last told.
fn news_of(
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
        // The agent never knew of an implicit claim, and its next command makes another.
        if is_own_release || (claim.is_implicit && claim.ending.is_some()) {
            continue;
        }
        // The parent is told of every claim, and a subagent only of those that it made.
        let is_for_listener = listener.subagent.is_none()
            || claim.agent.as_ref().is_some_and(|maker| maker.subagent == listener.subagent);
        if is_for_listener && !claim.is_implicit {
            let view = ClaimView::load(&claim, txn.db, &txn.now)?;
            let has_device_again = live.iter().any(|newer| newer.device == claim.device);
            news.extend(news_of_claim(&claim, &view, has_device_again, &mut followed.told));
        }
        if !is_for_listener || claim.ending.is_none() {
            conversation.claims.insert(id, followed);
        }
    }
    let (mut news, rest) = first_few(news);
    news.extend(rest.map(|rest| format!("({rest}: `simbroker list` shows what you still hold.)")));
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
        let ending = shorten(&ending.to_string(), MAX_REASON_WIDTH, Keep::Start);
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
    let (wanted, _) = first_few(wanted);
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
