//! Snippets on a claimed simulator.
//!
//! A host app in the simulator asks for work over HTTP. The `Relay` queues the callers' snippets for it,
//! and the [`Supervisor`] holds the claim and keeps the app running.

mod app;
mod claim;
mod http;
mod relay;
mod sandbox;
mod settings;
mod simdeck;
mod supervisor;

pub use self::app::App;
pub use self::http::{QUEUE_LIMIT, QUEUE_LIMIT_HEADER, code_of};
pub use self::sandbox::Sandbox;
pub use self::settings::SandboxSettings;
pub use self::supervisor::Supervisor;
