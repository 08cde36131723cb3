//! `simbroker claim`

use std::io::{self, IsTerminal};

use serde_json::json;

use super::context::Context;
use super::env;
use super::output::{self, GOOD, Page};
use super::request::RequestArgs;
use crate::broker::{Broker, ClaimView};
use crate::error::{Code, Result};
use crate::host;
use crate::model::{Holder, Request, Wait, brief};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct ClaimArgs {
    #[command(flatten)]
    pub request: RequestArgs,
    /// Hold the device as long as this process lives, whatever the deadline
    #[arg(long, allow_negative_numbers = true)]
    pid: Option<i32>,
    /// Queue for a device: for 30s, for a duration, or "forever"
    #[arg(long, value_name = "DURATION", num_args = 0..=1, default_missing_value = "30s")]
    pub wait: Option<Wait>,
    /// Boot the device, and return when it is usable
    #[arg(long)]
    boot: bool,
    /// Print export lines for eval
    #[arg(long, conflicts_with = "json")]
    pub env: bool,
}

const EXAMPLES: &str = r#"Examples:
  simbroker claim --boot --ttl 15m
  eval "$(simbroker claim --env --boot --wait=10m --pid $$)"
  simbroker claim --name 'iPad*' --os 18+ --json
  simbroker claim --need ios --need android --boot --json"#;

pub fn claim(args: ClaimArgs, context: &Context) -> Result<()> {
    claim_with(args, context, |_, _| Ok(()))
}

/// Claims and prints. `adjust` has the last word on the request.
pub fn claim_with(
    args: ClaimArgs,
    context: &Context,
    adjust: impl Fn(&mut Request, &Broker) -> Result<()>,
) -> Result<()> {
    if host::stdout_was_closed() {
        return Err(output::unwritable(&io::Error::other(
            "it is closed, so nobody would learn the claim id",
        )));
    }
    let holder = args.pid.map(|pid| {
        let cause = Code::Usage.because(format!("--pid {pid} names no live process"));
        host::identify(pid)
            .ok_or_else(|| cause.hint("name one that will outlive the work, or leave it out and use --ttl"))
    });
    let holder = holder.transpose()?.map_or(Holder::Anonymous, Holder::Process);
    let is_list = !args.request.needs.is_empty();
    let mut wait = args.wait.unwrap_or(Wait::NO);
    let broker = context.interruptible_broker()?;
    let request = broker.within(&mut wait, || {
        let mut request = args.request.clone().into_request(broker)?;
        adjust(&mut request, broker).map(|()| request)
    })?;
    let lease = broker.claim(&Request { holder, wait, boot: args.boot, ..request })?;

    let text = match &lease.claims[..] {
        claims if args.env => Ok(env::exports(claims, is_list, io::stdout().is_terminal())),
        [claim] if !is_list => context.out.render(claim, |claim| describe("Claimed", claim)),
        claims => context.out.render(&json!({ "claims": claims }), |_| {
            Page(claims.iter().map(|claim| describe("Claimed", claim).0).collect())
        }),
    };
    let printed = text.and_then(|text| output::print(&text).map_err(|cause| output::unwritable(&cause)));
    printed.inspect_err(|_| lease.withdraw(broker))?;
    lease.confirm(broker, None)
}

pub fn describe(verb: &str, claim: &ClaimView) -> Page {
    let mut page = Page::default();
    page.tagged(GOOD, verb, &claim.device);
    page.line(format!("  claim id  {}", claim.claim_id));
    if claim.udid.as_str() != claim.device {
        page.line(format!("  udid      {}", claim.udid));
    }
    claim.kind.iter().for_each(|kind| page.line(format!("  model     {kind}")));
    claim.serial.iter().for_each(|serial| page.line(format!("  serial    {serial}")));
    if claim.same_device {
        page.line("  data      as this workspace left it");
    }
    if let Some(loss) = claim.device_lost {
        page.line(format!("  trouble   the device {loss}"));
    }
    page.line(match claim.pid {
        Some(pid) => format!("  ends      on release, or when process {pid} exits"),
        None => format!("  ends      on release, or in {} unless renewed", brief(claim.left)),
    });
    page
}
