//! The options and commands that advice names. Each front door has its own word for them.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// It is displayed in the words of this process's front door, as in `format!("wait with {WAIT}")`.
pub struct Term {
    command_line: &'static str,
    mcp: &'static str,
}

pub const CLASS: Term = Term { command_line: "--class", mcp: "class" };
pub const DEVICE: Term = Term { command_line: "--device", mcp: "device" };
pub const ERASE: Term = Term { command_line: "--erase", mcp: "erase" };
pub const NAME: Term = Term { command_line: "--name", mcp: "name" };
pub const NEED: Term = Term { command_line: "--need", mcp: "need" };
pub const OS: Term = Term { command_line: "--os", mcp: "os" };
pub const WAIT: Term = Term { command_line: "--wait", mcp: "wait_seconds" };
pub const LIST_CLAIMS: Term = Term { command_line: "`simbroker list`", mcp: "list_simulators" };
pub const LIST_DEVICES: Term = Term { command_line: "`simbroker devices`", mcp: "list_simulators" };

/// A process has one front door for its whole life.
static IS_MCP_SERVER: AtomicBool = AtomicBool::new(false);

pub fn use_mcp_terms() {
    IS_MCP_SERVER.store(true, Relaxed);
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if IS_MCP_SERVER.load(Relaxed) { self.mcp } else { self.command_line })
    }
}
