//! `simbroker renew`

use super::{Context, claim};
use crate::error::Result;
use crate::model::{ClaimId, Ttl};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  simbroker renew \"$SIMBROKER_CLAIM_ID\" --ttl 1h")]
pub struct Args {
    /// The id that claim printed
    claim_id: ClaimId,
    /// The new deadline, counted from now [default: the claim's own TTL]
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true)]
    ttl: Option<Ttl>,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let claim = context.broker()?.renew(&args.claim_id, args.ttl)?;
    context.out.show(&claim, |claim| claim::describe("Renewed", claim))
}
