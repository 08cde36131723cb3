//! `simbroker renew`

use super::context::Context;
use super::{claim, env};
use crate::error::Result;
use crate::model::{ClaimId, Ttl};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  simbroker renew --ttl 1h")]
pub struct RenewArgs {
    /// The id that claim printed [default: $SIMBROKER_CLAIM_ID]
    claim_id: Option<ClaimId>,
    /// The new deadline, counted from now [default: the claim's own TTL]
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true)]
    ttl: Option<Ttl>,
}

pub fn renew(args: RenewArgs, context: &Context) -> Result<()> {
    let id = env::claim_id(args.claim_id)?;
    let claim = context.broker()?.renew(&id, args.ttl)?;
    context.out.show(&claim, |claim| claim::describe("Renewed", claim))
}
