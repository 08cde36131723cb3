//! `simbroker sandbox run`

use serde_json::{Value, json};

use super::input::SnippetArgs;
use crate::cli::context::Context;
use crate::cli::output::{Output, Page};
use crate::cli::terminal::Terminal;
use crate::error::Result;
use crate::home::Home;
use crate::model::Wait;
use crate::sandbox::ios::{SandboxSettings, Supervisor};
use crate::sandbox::registry::{Registry, StartedBy};
use crate::sandbox::{Check, Sdk, Snippet, SnippetOutcome, Timeout, client, macos};

#[derive(clap::Args)]
#[command(after_help = RUN_EXAMPLES)]
pub struct SandboxRunArgs {
    #[command(flatten)]
    snippet: SnippetArgs,
    /// The port of the sandbox to use or to start [default: $SDKRUN_IOS_PORT, else the running one's]
    #[arg(long)]
    port: Option<u16>,
    /// Queue for a simulator: for 30s, for a duration, or "forever"
    #[arg(long, value_name = "DURATION", num_args = 0..=1, default_missing_value = "30s")]
    wait: Option<Wait>,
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

const RUN_EXAMPLES: &str = "\
The result is always JSON. The exit status is 1 when it is not ok.

Examples:
  echo 'return UIDevice.currentDevice.systemVersion' | simbroker sandbox run -
  simbroker sandbox run --platform macos --timeout 1m snippet.mjs";

/// Tells whether the snippet succeeded.
pub fn run(args: &SandboxRunArgs, home: &Home, context: &Context) -> Result<bool> {
    let &SandboxRunArgs { reset, timeout, pump_events_ms, force, .. } = args;
    let (platform, code) = (args.snippet.platform, args.snippet.read()?);
    let snippet = Snippet {
        platform,
        code,
        reset,
        timeout,
        pump_events_ms,
        verify: !args.no_verify,
        force,
        wait_seconds: 0.0,
    };
    let outcome = match platform {
        Sdk::Ios => on_ios(snippet, args, home, context)?,
        Sdk::Macos => {
            let interrupts = [&context.interrupt];
            let run = macos::NodeRun::prepare(snippet, &Check::new(home, platform), home, &interrupts)?;
            context.interrupt.cancel_on_signals();
            json!(run.execute(&interrupts)?)
        }
    };
    Output { json: true }.show(&outcome, |_| Page::default())?;
    Ok(outcome["ok"] == true)
}

fn on_ios(snippet: Snippet, args: &SandboxRunArgs, home: &Home, context: &Context) -> Result<Value> {
    let settings = SandboxSettings::from_env(StartedBy::Run, args.port, args.wait.unwrap_or(Wait::NO))?;
    if let Some(running) = settings.find_running(&Registry::of(home))? {
        return client::run(running.port, &snippet, None);
    }
    let check = Check::new(home, Sdk::Ios);
    if snippet.verify
        && let Some(blocked) = SnippetOutcome::blocked(&snippet, check.report(&snippet.code, None)?)
    {
        return Ok(json!(blocked));
    }
    // Nobody else needs to find this one, so it leaves the default port free.
    let settings = SandboxSettings { port: settings.port.or(Some(0)), ..settings };
    let broker = context.interruptible_broker()?;
    let mut supervisor = Supervisor::start(broker, home, &settings, check, &Terminal::default())?;
    let port = supervisor.sandbox.listing().port;
    let call = std::thread::spawn(move || client::run(port, &snippet, None));
    supervisor.supervise(|| call.is_finished())?;
    call.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
