//! The hook that keeps an agent's tool calls off other people's devices.

mod basics;
mod commands;
mod helpers;
mod owners;
mod servers;
mod shared;
mod size;
