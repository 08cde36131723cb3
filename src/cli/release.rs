//! `simbroker release`

use serde_json::json;

use super::Context;
use super::output::{GOOD, Page};
use crate::broker::Released;
use crate::error::Result;
use crate::model::{Claim, ClaimId};

#[derive(clap::Args)]
#[command(after_help = "A claim that is unknown or has ended is no error.

Example:
  simbroker release \"$SIMBROKER_CLAIM_ID\"")]
pub struct Args {
    /// The ids that claim printed
    #[arg(required = true, value_name = "CLAIM_ID")]
    claim_ids: Vec<ClaimId>,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let released = context.interruptible_broker()?.release(&args.claim_ids)?;
    let each = |one: &Released| json!({ "claim_id": one.claim_id, "released": one.was_live });
    context.out.show(&json!({ "claims": released.iter().map(each).collect::<Vec<_>>() }), |_| {
        let mut page = Page::default();
        for Released { claim_id, claim, was_live } in &released {
            match claim {
                Some(claim) if *was_live => page.tagged(GOOD, "Released", &claim.device_name),
                Some(Claim { ending: Some(ending), .. }) => {
                    page.line(format!("Claim {claim_id} had ended already: {}", ending.reason.explanation()));
                }
                _ => page.line(format!("There is no claim {claim_id}")),
            }
        }
        page
    })
}
