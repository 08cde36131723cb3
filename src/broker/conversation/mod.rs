//! Following the conversations of coding agents, through the events of their clients' hooks.
//!
//! A conversation is followed from its first request for a device until it has nothing left to be told. For
//! that time it has a row in the database, and an empty file in the state folder. The hook runs for every
//! event of every conversation, and looks for that file so that it needn't open the database.

mod following;
mod hearing;
mod news;

pub use news::news_of_claim;
