//! Beginning and ceasing to follow a conversation, and finding out who in it is calling.

use std::fs::{self, File};
use std::path::PathBuf;

use crate::broker::base::Broker;
use crate::error::Result;
use crate::home;
use crate::model::{Agent, ClaimId, EndReason, ToolCall};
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
    pub(super) fn remove_marker(&self, session: &str) -> Result<()> {
        let _ = fs::remove_file(self.home.conversation_marker(session));
        match self.store.read(|db| db.conversation(session))? {
            Some(_) => self.create_marker(session),
            None => Ok(()),
        }
    }
}
