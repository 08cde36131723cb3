//! The command line. It parses and prints, and leaves all policy to the broker.

mod claim;
mod demo;
mod guard;
mod help;
mod history;
mod list;
mod output;
mod pool;
mod release;
mod run;
#[cfg(feature = "sandbox")]
mod sandbox;
mod self_test;
mod setup;
mod stand_in;
mod stats;
mod terminal;
mod watch;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::output::Output;
use self::terminal::Terminal;
use crate::broker::Broker;
use crate::error::{Code, Error, Result};
use crate::home::Home;
use crate::host::Interrupt;
use crate::store::Store;

/// Lease iOS simulators and Android emulators, so that no two jobs share one
#[derive(Parser)]
#[command(version, after_help = HELP_FOOTER)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print JSON, also for errors
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    /// Print no progress and no warnings
    #[arg(long, short, global = true, display_order = 101)]
    quiet: bool,
}

const HELP_FOOTER: &str = "\
Examples:
  simbroker demo                      See it work, on any machine
  simbroker run -- ./ui-tests {udid}  Test on a simulator of its own
  simbroker list                      Who holds what

Exit status:
  0 done                  3 busy: try later               6 config
  1 storage or internal   4 no match: waiting can't help  7 device
  2 usage                 5 claim gone";

// Deferred, so that a command's start doesn't pay for building the arguments of all the others.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Wait for a device, boot it, run a command, and release it
    Run(run::RunArgs),
    /// Claim a device, and hold it until you release it
    Claim(claim::ClaimArgs),
    /// Move a claim's deadline
    Renew(release::RenewArgs),
    /// Give devices back
    Release(release::ReleaseArgs),
    /// Succeed if a claim is still live
    Check(release::CheckArgs),
    /// End somebody else's claim
    Revoke(release::RevokeArgs),
    /// Claim a device now, ahead of the queue and from whoever holds it
    Take(claim::TakeArgs),
    /// Show what is free, who holds what, and who is waiting
    List(list::ListArgs),
    /// Show every device
    Devices(list::DevicesArgs),
    /// Show devices, holders, the queue and the last hour, live
    #[command(after_help = watch::HELP)]
    Watch,
    /// Show past claims, and waits that gave up
    History(history::HistoryArgs),
    /// Show utilisation, waits and refusals per class
    Stats(stats::StatsArgs),
    /// End claims that are due, and stop or delete unused devices
    Gc(pool::GcArgs),
    /// Create the simulators that config.json lists
    Provision(pool::ProvisionArgs),
    /// Take a device out of the pool
    Disable(pool::DisableArgs),
    /// Put a disabled device back in the pool
    Enable(pool::EnableArgs),
    /// Stop granting devices for a while. Waiting jobs go on waiting
    Pause(pool::PauseArgs),
    /// Grant devices again after a pause
    Resume(pool::ResumeArgs),
    /// Check the state folder, the config and the device tools
    Doctor(setup::DoctorArgs),
    /// Serve the Model Context Protocol on stdin and stdout
    #[command(after_help = "Example:\n  claude mcp add --scope user simbroker -- simbroker mcp")]
    Mcp,
    /// Set up coding agents to claim their devices
    Setup(setup::SetupArgs),
    /// The agents' hook: guard others' devices, and note idle agents
    #[command(after_help = guard::HELP)]
    Guard,
    /// Run JavaScript against the live iOS or macOS SDK
    #[cfg(feature = "sandbox")]
    #[command(subcommand)]
    Sandbox(sandbox::SandboxCommand),
    /// Show simbroker at work, with make-believe devices
    Demo,
    /// Print a shell's completion script
    Completions(help::CompletionsArgs),
    /// Write the man pages
    Man(help::ManArgs),
    /// Print the version
    Version,
}

/// Runs the command that this process's arguments name.
pub fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    terminal::start_log();
    if guard::is_called(&arguments) {
        return guard::run();
    } else if stand_in::is_called(&arguments) {
        return stand_in::run(&arguments);
    }
    let cli = match parse(&arguments) {
        Ok(cli) => cli,
        Err(error) => {
            let for_people = help::for_people(Cli::command()).try_get_matches_from(&arguments);
            return misuse(&for_people.err().unwrap_or(error), &arguments);
        }
    };
    terminal::set_quiet(cli.quiet);
    let out = Output { json: cli.json };
    let format = FailureFormat {
        out,
        is_run: matches!(cli.command, Command::Run(_)),
        is_env: matches!(&cli.command, Command::Claim(args) | Command::Take(claim::TakeArgs { claim: args, .. }) if args.env),
    };
    let interrupt = match Interrupt::new() {
        Ok(interrupt) => interrupt,
        Err(cause) => return format.fail(&cause.into()),
    };
    let context = Context { out, interrupt };
    dispatch(cli.command, &context).unwrap_or_else(|error| {
        let status = format.fail(&error);
        let signal = context.interrupt.signal().filter(|_| error.code == Code::Interrupted);
        signal.map_or(status, run::status_of_signal)
    })
}

fn parse(arguments: &[OsString]) -> Result<Cli, clap::Error> {
    // Freeing clap's description of every command would take a quarter as long as the whole parse.
    let command = Box::leak(Box::new(Cli::command()));
    Cli::from_arg_matches_mut(&mut command.try_get_matches_from_mut(arguments)?)
}

fn dispatch(command: Command, context: &Context) -> Result<ExitCode> {
    match command {
        Command::Run(args) => return run::run(args, context),
        Command::Guard => return Ok(guard::run()),
        #[cfg(feature = "sandbox")]
        Command::Sandbox(command) => return sandbox::dispatch(command, context),
        Command::Claim(args) => claim::claim(args, context),
        Command::Renew(args) => release::renew(args, context),
        Command::Release(args) => release::release(args, context),
        Command::Check(args) => release::check(args, context),
        Command::Revoke(args) => release::revoke(args, context),
        Command::Take(args) => claim::take(args, context),
        Command::List(args) => list::list(&args, context),
        Command::Devices(args) => list::devices(&args, context),
        Command::Watch => watch::run(context),
        Command::History(args) => history::run(args, context),
        Command::Stats(args) => stats::run(&args, context),
        Command::Gc(args) => pool::gc(&args, context),
        Command::Provision(args) => pool::provision(&args, context),
        Command::Disable(args) => pool::disable(args, context),
        Command::Enable(args) => pool::enable(&args, context),
        Command::Pause(args) => pool::pause(args, context),
        Command::Resume(args) => pool::resume(&args, context),
        Command::Doctor(args) => setup::doctor(&args, context),
        Command::Mcp => crate::mcp::serve(),
        Command::Setup(args) => setup::setup(args, context),
        Command::Completions(args) => help::completions(&args, help::for_people(Cli::command()), context),
        Command::Man(args) => help::man(&args, help::for_people(Cli::command()), context),
        Command::Demo => demo::run(context),
        Command::Version => help::version(context),
    }
    .map(|()| ExitCode::SUCCESS)
}

/// How the caller expects to learn of a failure.
struct FailureFormat {
    out: Output,
    /// Other statuses are the command's own.
    is_run: bool,
    is_env: bool,
}

impl FailureFormat {
    fn fail(&self, error: &Error) -> ExitCode {
        self.out.error(error);
        self.status(error.code)
    }

    fn status(&self, code: Code) -> ExitCode {
        if self.is_env {
            let _ = output::print(&claim::env_refusal(code));
        }
        ExitCode::from(if self.is_run { run::OWN_FAILURE } else { code.exit_status() })
    }
}

/// Arguments that don't parse still show which form of failure their caller is ready for.
fn misuse(error: &clap::Error, arguments: &[OsString]) -> ExitCode {
    if !error.use_stderr() {
        let _ = error.print();
        return ExitCode::SUCCESS;
    }
    let own = || arguments.iter().skip(1).take_while(|argument| *argument != "--");
    let command = own().find(|argument| !argument.as_encoded_bytes().starts_with(b"-"));
    let format = FailureFormat {
        out: Output { json: own().any(|argument| argument == "--json") },
        is_run: command.is_some_and(|command| command == "run"),
        is_env: own().any(|argument| argument == "--env"),
    };
    format.out.usage_error(error);
    format.status(Code::Usage)
}

pub struct Context {
    pub out: Output,
    pub interrupt: Interrupt,
}

impl Context {
    pub fn broker(&self) -> Result<&'static Broker> {
        self.broker_on(Store::open)
    }

    /// For a command that has something to show even if the database can only be read.
    pub fn reading_broker(&self) -> Result<&'static Broker> {
        self.broker_on(|home| Store::open(home).map(Store::or_read_only))
    }

    /// It is never dropped: the command's exit closes the database sooner than SQLite would.
    fn broker_on(&self, open: impl FnOnce(&Home) -> Result<Store>) -> Result<&'static Broker> {
        let home = Home::locate()?;
        let store = open(&home)?;
        Ok(Box::leak(Box::new(Broker::new(home, store, Terminal::default(), self.interrupt.clone()))))
    }

    /// For a command that has something to put in order before it dies of a signal.
    pub fn interruptible_broker(&self) -> Result<&'static Broker> {
        self.broker().inspect(|_| self.interrupt.cancel_on_signals())
    }
}
