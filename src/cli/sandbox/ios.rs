//! `simbroker sandbox ios`

use crate::cli::context::Context;
use crate::cli::output::{GOOD, Page};
use crate::cli::terminal::Terminal;
use crate::error::{Code, Result};
use crate::home::Home;
use crate::model::Wait;
use crate::sandbox::ios::{SandboxSettings, Supervisor};
use crate::sandbox::registry::{SandboxInfo, StartedBy};
use crate::sandbox::{Check, Sdk};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  simbroker sandbox ios\n  SDKRUN_IOS_UDID='iPhone 16' simbroker sandbox ios --port 0 --json"
)]
pub struct IosArgs {
    /// The port on 127.0.0.1, or 0 for any [default: $SDKRUN_IOS_PORT, else 7331, or any if that is taken]
    #[arg(long)]
    port: Option<u16>,
    /// Queue for a simulator: for 30s, for a duration, or "forever"
    #[arg(long, value_name = "DURATION", num_args = 0..=1, default_missing_value = "30s")]
    wait: Option<Wait>,
    /// Leave SimDeck alone, even if it is installed
    #[arg(long)]
    no_simdeck: bool,
}

pub fn serve_ios(args: &IosArgs, home: &Home, context: &Context) -> Result<()> {
    let settings = SandboxSettings {
        simdeck: !args.no_simdeck,
        ..SandboxSettings::from_env(StartedBy::Ios, args.port, args.wait.unwrap_or(Wait::NO))?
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
