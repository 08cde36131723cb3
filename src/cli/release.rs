//! `simbroker release`

use serde_json::json;

use super::context::Context;
use super::env;
use super::output::{GOOD, Page};
use crate::agents::identity;
use crate::broker::Released;
use crate::error::Result;
use crate::model::{Claim, ClaimId};

#[derive(clap::Args)]
#[command(after_help = "A claim that is unknown or has ended is no error. Naming a held device in its
place is one, and the error gives the claim's id.

Examples:
  simbroker release 7f3a9c1e5b2d8a40
  eval \"$(simbroker claim --env)\" && ./test; simbroker release")]
pub struct ReleaseArgs {
    /// The ids that claim printed [default: $SIMBROKER_CLAIM_ID, and the other claims of its request]
    #[arg(value_name = "CLAIM_ID")]
    claim_ids: Vec<ClaimId>,
}

pub fn release(args: ReleaseArgs, context: &Context) -> Result<()> {
    let broker = context.interruptible_broker()?;
    let ids =
        if args.claim_ids.is_empty() { broker.with_siblings(env::claim_id(None)?)? } else { args.claim_ids };
    if let Some(agent) = identity::of_shell() {
        broker.expect_release(&agent.session, &ids)?;
    }
    let released = broker.release(&ids)?;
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
