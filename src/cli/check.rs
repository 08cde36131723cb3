//! `simbroker check`

use super::{Context, claim};
use crate::error::Result;
use crate::model::ClaimId;

#[derive(clap::Args)]
#[command(after_help = "It exits 5 if the claim is unknown or has ended, and says why.

Example:
  simbroker check \"$SIMBROKER_CLAIM_ID\" && ./upload-results")]
pub struct Args {
    /// The id that claim printed
    claim_id: ClaimId,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let claim = context.broker()?.check(&args.claim_id)?;
    context.out.show(&claim, |claim| claim::describe("Holding", claim))
}
