//! `simbroker check`

use super::context::Context;
use super::{claim, env};
use crate::error::Result;
use crate::model::ClaimId;

#[derive(clap::Args)]
#[command(after_help = "It exits 5 if the claim is unknown or has ended, and says why.

Example:
  simbroker check && ./upload-results")]
pub struct CheckArgs {
    /// The id that claim printed [default: $SIMBROKER_CLAIM_ID]
    claim_id: Option<ClaimId>,
}

pub fn check(args: CheckArgs, context: &Context) -> Result<()> {
    let id = env::claim_id(args.claim_id)?;
    let claim = context.reading_broker()?.check(&id)?;
    context.out.show(&claim, |claim| claim::describe("Holding", claim))
}
