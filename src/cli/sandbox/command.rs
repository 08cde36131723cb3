//! The subcommands of `simbroker sandbox`.

use std::process::ExitCode;

use super::{ios, run, status, verify};
use crate::cli::context::Context;
use crate::error::Result;
use crate::home::Home;
use crate::sandbox::server;

#[derive(clap::Subcommand)]
pub enum SandboxCommand {
    /// Claim a simulator, and run snippets on it over HTTP until stopped
    Ios(ios::IosArgs),
    /// Run one snippet, in the running sandbox or in one started for it
    Run(run::SandboxRunArgs),
    /// Check a snippet against the SDK's declarations, without running it
    Verify(verify::VerifyArgs),
    /// Serve the sandbox's own MCP tools on stdin and stdout
    #[command(after_help = "Example:\n  claude mcp add sandbox -- simbroker sandbox serve")]
    Serve,
    /// Show the running sandboxes
    #[command(after_help = "Example:\n  simbroker sandbox status --json")]
    Status,
}

pub fn dispatch(command: SandboxCommand, context: &Context) -> Result<ExitCode> {
    let home = Home::locate()?;
    let is_ok = match command {
        SandboxCommand::Run(args) => run::run(&args, &home, context)?,
        SandboxCommand::Verify(args) => verify::verify(&args, &home, context)?,
        SandboxCommand::Ios(args) => ios::serve_ios(&args, &home, context).map(|()| true)?,
        SandboxCommand::Serve => server::serve(home).map(|()| true)?,
        SandboxCommand::Status => status::status(&home, context).map(|()| true)?,
    };
    Ok(if is_ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
