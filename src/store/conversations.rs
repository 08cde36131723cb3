//! The conversations of coding agents that hold a claim or are asking for one.

use rusqlite::named_params;

use super::columns::Json;
use super::tx::Tx;
use crate::error::Result;
use crate::model::{Agent, ClaimId, Conversation, Timestamp};

impl Tx<'_> {
    /// One that this binary can't understand begins afresh, which leaves its claims not idle.
    pub fn conversation(&self, session: &str) -> Result<Option<Conversation>> {
        let sql = "SELECT state FROM conversations WHERE session = :session";
        self.first(sql, named_params! { ":session": session }, |row| {
            Ok(row.get("state").map(|Json(state)| state).unwrap_or_default())
        })
    }

    /// The conversation in which a tool call with this id is under way.
    pub fn conversation_with_call(&self, id: &str) -> Result<Option<Conversation>> {
        let sql = "SELECT state FROM conversations, json_each(state, '$.calls') AS call
                   WHERE call.value ->> 'id' = :id ORDER BY heard_at DESC";
        let found = self.first(sql, named_params! { ":id": id }, |row| Ok(row.get("state").ok()))?;
        Ok(found.flatten().map(|Json(state)| state))
    }

    pub fn save_conversation(&self, session: &str, state: &Conversation, now: Timestamp) -> Result<()> {
        let sql = "INSERT INTO conversations (session, state, heard_at) VALUES (:session, :state, :now)
                   ON CONFLICT DO UPDATE SET state = :state, heard_at = :now";
        self.execute(sql, named_params! { ":session": session, ":state": Json(state), ":now": now }).map(drop)
    }

    pub fn delete_conversation(&self, session: &str) -> Result<()> {
        let sql = "DELETE FROM conversations WHERE session = :session";
        self.execute(sql, named_params! { ":session": session }).map(drop)
    }

    /// Whether a request of the conversation's is in the queue.
    pub fn has_waiter_of(&self, session: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM waiters WHERE agent ->> 'session' = :session";
        Ok(self.first(sql, named_params! { ":session": session }, |_| Ok(()))?.is_some())
    }

    /// Deletes those with no live claim whose last event was before `time`, and gives their sessions.
    pub fn prune_conversations(&self, time: Timestamp) -> Result<Vec<String>> {
        let sql = "DELETE FROM conversations WHERE heard_at < :time AND NOT EXISTS (
                       SELECT 1 FROM claims WHERE ended_at IS NULL AND agent ->> 'session' = session)
                   RETURNING session";
        self.rows(sql, named_params! { ":time": time }, |row| row.get("session"))
    }

    pub fn set_agent(&self, id: &ClaimId, agent: &Agent) -> Result<()> {
        let sql = "UPDATE claims SET agent = :agent WHERE id = :id AND ended_at IS NULL";
        self.execute(sql, named_params! { ":id": id, ":agent": agent }).map(drop)
    }
}
