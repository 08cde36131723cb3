//! `simbroker sandbox`

mod claims;
mod commands;
mod download;
mod examples;
mod guards;
mod jobs;
mod lifetime;
mod macos;
mod mcp;
mod outcome;
