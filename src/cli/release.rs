//! The commands that act on a claim that exists: `release`, `renew`, `check` and `revoke`.

use serde_json::json;

use super::output::{GOOD, Page};
use super::{Context, claim};
use crate::agents::identity;
use crate::broker::Released;
use crate::error::Result;
use crate::model::{Claim, ClaimId, DeviceId, Label, Ttl};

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
    let ids = if args.claim_ids.is_empty() {
        broker.with_siblings(claim::claim_id(None)?)?
    } else {
        args.claim_ids
    };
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
    let id = claim::claim_id(args.claim_id)?;
    let claim = context.broker()?.renew(&id, args.ttl)?;
    context.out.show(&claim, |claim| claim::describe("Renewed", claim))
}

#[derive(clap::Args)]
#[command(after_help = "It exits 5 if the claim is unknown or has ended, and says why.

Example:
  simbroker check && ./upload-results")]
pub struct CheckArgs {
    /// The id that claim printed [default: $SIMBROKER_CLAIM_ID]
    claim_id: Option<ClaimId>,
}

pub fn check(args: CheckArgs, context: &Context) -> Result<()> {
    let id = claim::claim_id(args.claim_id)?;
    let claim = context.reading_broker()?.check(&id)?;
    context.out.show(&claim, |claim| claim::describe("Holding", claim))
}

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
