//! `simbroker sandbox run`

use serde_json::{Value, json};

use super::SnippetArgs;
use crate::cli::Context;
use crate::cli::output::{Output, Page};
use crate::cli::terminal::Terminal;
use crate::error::Result;
use crate::home::Home;
use crate::sandbox::ios::{Keeper, Settings};
use crate::sandbox::registry::{Registry, Starter};
use crate::sandbox::{Check, Sdk, Snippet, Timeout, client, macos};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    snippet: SnippetArgs,
    /// The port of the sandbox to use or to start [default: $SDKRUN_IOS_PORT, else the running one's]
    #[arg(long)]
    port: Option<u16>,
    /// For ios: first dismiss what is presented, and empty the stage
    #[arg(long)]
    reset: bool,
    /// How long the snippet may run, at most 10m [default: 15s]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Timeout>,
    /// For macos: keep Cocoa's run loop going while the module runs, and for this long after
    #[arg(long, value_name = "MS", default_value_t = 0, value_parser = clap::value_parser!(u32).range(..=600_000))]
    pump_events_ms: u32,
    /// Skip the static check
    #[arg(long)]
    no_verify: bool,
    /// Run the snippet whatever the check finds
    #[arg(long)]
    force: bool,
}

const EXAMPLES: &str = "\
The result is always JSON. The exit status is 1 when it is not ok.

Examples:
  echo 'return UIDevice.currentDevice.systemVersion' | simbroker sandbox run -
  simbroker sandbox run --platform macos --timeout 1m snippet.mjs";

/// Tells whether the snippet succeeded.
pub fn run(args: &Args, home: &Home, context: &Context) -> Result<bool> {
    let &Args { reset, timeout, pump_events_ms, force, .. } = args;
    let (platform, code) = (args.snippet.platform, args.snippet.read()?);
    let snippet = Snippet { platform, code, reset, timeout, pump_events_ms, verify: !args.no_verify, force };
    let outcome = match platform {
        Sdk::Ios => on_ios(snippet, args.port, home, context)?,
        Sdk::Macos => {
            let interrupts = [&context.interrupt];
            let run = macos::Run::prepare(snippet, &Check::new(home, platform), home, &interrupts)?;
            context.interrupt.cancel_on_signals();
            json!(run.execute(&interrupts)?)
        }
    };
    Output { json: true }.show(&outcome, |_| Page::default())?;
    Ok(outcome["ok"] == true)
}

fn on_ios(snippet: Snippet, port: Option<u16>, home: &Home, context: &Context) -> Result<Value> {
    let settings = Settings::from_env(Starter::Run, port)?;
    if let Some(running) = settings.find_running(&Registry::of(home))? {
        return client::run(running.port, &snippet);
    }
    // Nobody else needs to find this one, so it leaves the default port free.
    let settings = Settings { port: settings.port.or(Some(0)), ..settings };
    let broker = context.interruptible_broker()?;
    let mut keeper = Keeper::start(broker, home, &settings, &Terminal::default())?;
    let port = keeper.sandbox.listing.port;
    let call = std::thread::spawn(move || client::run(port, &snippet));
    keeper.tend(|| call.is_finished())?;
    call.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
