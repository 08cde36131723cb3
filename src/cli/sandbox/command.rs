//! The subcommands of `simbroker sandbox`.

use std::process::ExitCode;

use super::{ios, run, status, verify};
use crate::cli::context::Context;
use crate::error::Result;
use crate::home::Home;
use crate::sandbox::server;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Claim a simulator, and run snippets on it over HTTP until stopped
    Ios(ios::Args),
    /// Run one snippet, in the running sandbox or in one started for it
    Run(run::Args),
    /// Check a snippet against the SDK's declarations, without running it
    Verify(verify::Args),
    /// Serve the sandbox's own MCP tools on stdin and stdout
    #[command(after_help = "Example:\n  claude mcp add sandbox -- simbroker sandbox serve")]
    Serve,
    /// Show the running sandboxes
    #[command(after_help = "Example:\n  simbroker sandbox status --json")]
    Status,
}

pub fn dispatch(command: Command, context: &Context) -> Result<ExitCode> {
    let home = Home::locate()?;
    let is_ok = match command {
        Command::Run(args) => run::run(&args, &home, context)?,
        Command::Verify(args) => verify::run(&args, &home, context)?,
        Command::Ios(args) => ios::run(&args, &home, context).map(|()| true)?,
        Command::Serve => server::serve(home).map(|()| true)?,
        Command::Status => status::run(&home, context).map(|()| true)?,
    };
    Ok(if is_ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
