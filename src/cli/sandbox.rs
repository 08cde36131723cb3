//! `simbroker sandbox`

use std::fs::File;
use std::io;
use std::io::Read;
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::{Value, json};

use super::Context;
use super::output::{BAD, DIM, GOOD, Output, Page, WARNING};
use super::terminal::Terminal;
use crate::error::{Code, Result};
use crate::home::Home;
use crate::model::{ClaimId, Keep, Wait, shorten};
use crate::sandbox::ios::{SandboxSettings, Supervisor};
use crate::sandbox::registry::{Registry, SandboxInfo, StartedBy};
use crate::sandbox::{
    Check, MAX_CODE_BYTES, OsVersion, Report, Sdk, Severity, Snippet, SnippetOutcome, SourceCode, Timeout,
    macos, registry, server,
};

#[derive(clap::Subcommand)]
pub enum SandboxCommand {
    /// Claim a simulator, and run snippets on it over HTTP until stopped
    Ios(IosArgs),
    /// Run one snippet, in the running sandbox or in one started for it
    Run(SandboxRunArgs),
    /// Check a snippet against the SDK's declarations, without running it
    Verify(VerifyArgs),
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
        SandboxCommand::Run(args) => run(&args, &home, context)?,
        SandboxCommand::Verify(args) => verify(&args, &home, context)?,
        SandboxCommand::Ios(args) => serve_ios(&args, &home, context).map(|()| true)?,
        SandboxCommand::Serve => server::serve(home).map(|()| true)?,
        SandboxCommand::Status => status(&home, context).map(|()| true)?,
    };
    Ok(if is_ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

#[derive(clap::Args)]
pub struct SnippetArgs {
    /// The snippet's file, or - for stdin
    file: PathBuf,
    /// For ios, a snippet is the body of an async function; for macos, an ES module
    #[arg(long, value_enum, default_value_t)]
    pub platform: Sdk,
}

impl SnippetArgs {
    pub fn read(&self) -> Result<SourceCode> {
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
        SourceCode::from_utf8(bytes)
    }
}

#[derive(clap::Args, Default)]
struct SimulatorArgs {
    /// Queue for a simulator: for 30s, for a duration, or "forever"
    #[arg(long, value_name = "DURATION", num_args = 0..=1, default_missing_value = "30s")]
    wait: Option<Wait>,
    /// Use a claim that you already have, and leave it live [default: $SIMBROKER_USE_CLAIM, or the enclosing run's]
    #[arg(long, value_name = "CLAIM_ID")]
    claim: Option<ClaimId>,
}

impl SimulatorArgs {
    fn settings(
        &self,
        started_by: StartedBy,
        port: Option<u16>,
        context: &Context,
    ) -> Result<SandboxSettings> {
        let settings = SandboxSettings::from_env(started_by, port, self.wait.unwrap_or(Wait::NO))?;
        settings.with_claim(self.claim.clone(), || context.broker())
    }
}

#[derive(clap::Args)]
#[command(after_help = RUN_EXAMPLES)]
pub struct SandboxRunArgs {
    #[command(flatten)]
    snippet: SnippetArgs,
    /// The port of the sandbox to use or to start [default: $SDKRUN_IOS_PORT, else the running one's]
    #[arg(long)]
    port: Option<u16>,
    #[command(flatten)]
    simulator: SimulatorArgs,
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
    let settings = args.simulator.settings(StartedBy::Run, args.port, context)?;
    if let Some(running) = settings.find_running(&Registry::of(home))? {
        return registry::run_on_port(running.port, &snippet, None);
    }
    let check = Check::new(home, Sdk::Ios);
    if snippet.verify
        && let Some(blocked) = SnippetOutcome::blocked(&snippet, check.report(&snippet.code, None)?)
    {
        return Ok(json!(blocked));
    }
    let broker = context.interruptible_broker()?;
    let mut supervisor = Supervisor::start(broker, home, &settings, check, &Terminal::default())?;
    let port = supervisor.sandbox.listing().port;
    let call = std::thread::spawn(move || registry::run_on_port(port, &snippet, None));
    supervisor.supervise(|| call.is_finished())?;
    call.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[derive(clap::Args)]
#[command(after_help = VERIFY_EXAMPLES)]
pub struct VerifyArgs {
    #[command(flatten)]
    snippet: SnippetArgs,
    /// Also find APIs that are newer than this iOS version [default: the running sandbox's]
    #[arg(long, value_name = "VERSION")]
    os_version: Option<OsVersion>,
}

const VERIFY_EXAMPLES: &str = "\
The exit status is 1 when a finding is an error.

Example:
  echo 'return UIGlassEffect.new()' | simbroker sandbox verify - --os-version 18";

/// Tells whether the snippet is free of errors.
pub fn verify(args: &VerifyArgs, home: &Home, context: &Context) -> Result<bool> {
    let code = args.snippet.read()?;
    let of_sandbox = || {
        let settings = SimulatorArgs::default().settings(StartedBy::Run, None, context).ok()?;
        settings
            .find_running(&Registry::of(home))
            .ok()??
            .simulator
            .os_version()
            .filter(|_| args.snippet.platform == Sdk::Ios)
    };
    let report =
        Check::new(home, args.snippet.platform).report(&code, args.os_version.or_else(of_sandbox))?;
    context.out.show(&report, describe_report)?;
    Ok(report.ok)
}

fn describe_report(report: &Report) -> Page {
    let mut page = Page::default();
    for finding in &report.findings {
        let (style, severity) = match finding.severity {
            Severity::Error => (BAD, "error"),
            Severity::Warning => (WARNING, "warning"),
        };
        page.tagged(style, &format!("{}:{}: {severity}:", finding.line, finding.column), &finding.message);
    }
    if report.checked && report.findings.is_empty() {
        page.tagged(GOOD, "ok:", "nothing found");
    }
    report.notes.iter().for_each(|note| page.tagged(DIM, "note:", note));
    page
}

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  simbroker sandbox ios\n  SDKRUN_IOS_UDID='iPhone 16' simbroker sandbox ios --port 0 --json"
)]
pub struct IosArgs {
    /// The port on 127.0.0.1, or 0 for any [default: $SDKRUN_IOS_PORT, else 7331, or any if that is taken]
    #[arg(long)]
    port: Option<u16>,
    #[command(flatten)]
    simulator: SimulatorArgs,
    /// Leave SimDeck alone, even if it is installed
    #[arg(long)]
    no_simdeck: bool,
}

fn serve_ios(args: &IosArgs, home: &Home, context: &Context) -> Result<()> {
    let settings = SandboxSettings {
        simdeck: !args.no_simdeck,
        ..args.simulator.settings(StartedBy::Ios, args.port, context)?
    };
    let broker = context.interruptible_broker()?;
    let mut supervisor =
        Supervisor::start(broker, home, &settings, Check::new(home, Sdk::Ios), &Terminal::default())?;
    context.out.show(&supervisor.sandbox.listing(), describe)?;
    match supervisor.supervise(|| false) {
        // A signal is how it is meant to be stopped.
        Err(error) if error.code == Code::Interrupted => Ok(()),
        ended => ended,
    }
}

fn describe(SandboxInfo { simulator, port, simdeck_url, .. }: &SandboxInfo) -> Page {
    let mut page = Page::default();
    page.tagged(GOOD, "Ready", format!("on {} ({}), until Ctrl-C", simulator.name, simulator.runtime));
    page.line(format!("  udid     {}", simulator.udid));
    page.line(format!("  address  http://127.0.0.1:{port}"));
    simdeck_url.iter().for_each(|url| page.line(format!("  watch    {url}")));
    page
}

pub fn status(home: &Home, context: &Context) -> Result<()> {
    let running = Registry::of(home).running();
    context.out.show(&json!({ "sandboxes": running }), |_| {
        if running.is_empty() {
            return Page::of("No sandbox is running. `simbroker sandbox ios` starts one.");
        }
        let mut page = Page::default();
        page.table(
            ["PORT", "DEVICE", "RUNTIME", "UDID", "PID", "STARTED BY", "LABEL"],
            running.iter().map(row),
        );
        page
    })
}

fn row(SandboxInfo { port, simulator, pid, started_by, label, .. }: &SandboxInfo) -> [String; 7] {
    [
        port.to_string(),
        simulator.name.clone(),
        simulator.runtime.clone(),
        simulator.udid.to_string(),
        pid.to_string(),
        started_by.to_string(),
        shorten(&label.to_string(), 40, Keep::End),
    ]
}
