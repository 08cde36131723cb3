//! `provision`: making the simulators that the config lists, and deleting those that it no longer wants.

mod create;
mod failure;
mod prune;
mod report;

pub use prune::Prune;
pub use report::Provisioned;
