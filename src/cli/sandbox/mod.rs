//! `simbroker sandbox`

mod ios;
mod run;
mod status;
mod verify;

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::process::ExitCode;

use super::Context;
use crate::error::{Code, Result};
use crate::home::Home;
use crate::sandbox::{MAX_CODE_BYTES, Sdk, Source, server};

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

pub fn run(command: Command, context: &Context) -> Result<ExitCode> {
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

// The arguments that `run` and `verify` share.
#[derive(clap::Args)]
struct SnippetArgs {
    /// The snippet's file, or - for stdin
    file: PathBuf,
    /// For ios, a snippet is the body of an async function; for macos, an ES module
    #[arg(long, value_enum, default_value_t)]
    platform: Sdk,
}

impl SnippetArgs {
    fn read(&self) -> Result<Source> {
        let mut bytes = Vec::new();
        let mut read = |input: &mut dyn Read| input.take(MAX_CODE_BYTES as u64 + 1).read_to_end(&mut bytes);
        let read = if self.file.as_os_str() == "-" {
            read(&mut io::stdin())
        } else {
            File::open(&self.file).and_then(|mut file| read(&mut file))
        };
        read.map_err(|cause| {
            Code::Usage
                .because(format!("can't read {}: {cause}", self.file.display()))
                .hint("name a file, or - for stdin")
        })?;
        Source::from_utf8(bytes)
    }
}
