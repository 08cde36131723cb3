//! Seeded runs of the real broker on a real database, in a make-believe world. Processes are killed
//! between any two of their steps, and the promises are checked after each.
//!
//! `steps` says what can happen, `play` and `requests` make it happen to the `state` of one run, and
//! `oracle` checks the promises. The `world` has the clocks, processes and devices, and a `view` of it
//! stands in for the machine and the device tools.

mod oracle;
mod play;
mod requests;
mod state;
mod steps;
mod view;
mod world;
