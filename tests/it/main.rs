//! The real binary on a real database, from an empty environment. Only the device tools are fakes.

mod support;

mod android;
mod claims;
mod config;
mod crowds;
mod discovery;
mod doctor;
mod faults;
mod history;
mod holders;
mod mcp;
mod queue;
mod run;
mod simulators;
mod torture;
