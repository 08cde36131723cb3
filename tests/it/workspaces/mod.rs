//! A workspace gets its device back.

mod erase;
mod finding;
mod order;
mod same_device;
pub mod scene;
