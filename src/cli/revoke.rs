//! `simbroker revoke`

use serde_json::json;

use super::context::Context;
use super::output::Page;
use crate::error::Result;
use crate::model::{DeviceId, Label};

#[derive(clap::Args)]
#[command(after_help = "\
If `simbroker run` holds the claim, its command gets SIGTERM, and SIGKILL after
5 s. No other holder is signalled.

Example:
  simbroker revoke 'iPhone 16' --reason 'release build needs it'")]
pub struct RevokeArgs {
    /// A claim id, or the id or name of a held device
    #[arg(value_name = "CLAIM_ID|DEVICE")]
    target: DeviceId,
    /// Why; the holder and the history are told
    #[arg(long, value_name = "TEXT")]
    reason: Option<Label>,
}

pub fn revoke(args: RevokeArgs, context: &Context) -> Result<()> {
    let claim = context.interruptible_broker()?.revoke(&args.target, args.reason)?;
    context.out.show(&json!({ "revoked": claim.is_some(), "claim": claim }), |_| {
        Page::of(match &claim {
            Some(claim) => format!("Took {} from \"{}\"", claim.device, claim.origin),
            None => format!("Nothing to revoke: {} is not held", args.target),
        })
    })
}
