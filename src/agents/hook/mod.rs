//! The hook that a client runs for every event of a conversation.
//!
//! Before a tool call it asks the guard. And if the conversation holds a claim or asks for one, it passes the
//! event on to the broker, and the broker's news to the model. For any other conversation it opens no database.

mod answer;
mod event;
mod respond;
mod tool_call;

pub use respond::respond;
