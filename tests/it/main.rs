//! The real binary on a real database, from an empty environment. Only the device tools are fakes.

mod support;

mod aiming;
mod android;
#[cfg(target_os = "linux")]
mod as_macos;
mod ci_guide;
mod claims;
mod clients;
mod config;
mod conversations;
mod crowds;
mod deadlock;
mod discovery;
mod docs;
mod doctor;
mod faults;
mod formats;
mod grants;
mod guard;
mod history;
mod holders;
mod made;
mod manual;
mod mcp;
mod mobile_clis;
#[cfg(target_os = "linux")]
mod nomad;
mod output;
mod pause;
mod pool;
mod queue;
mod real_world;
mod run;
#[cfg(feature = "sandbox")]
mod sandbox;
mod self_test;
mod setup;
mod simulators;
mod ssh;
mod state_folder;
mod stats;
mod take;
mod torture;
mod uninstall;
mod upkeep;
mod watch;
mod workspaces;
