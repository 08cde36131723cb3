//! `simbroker take`

use super::claim;
use super::context::Context;
use crate::error::Result;
use crate::model::{DeviceId, Wait};

#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = HELP)]
#[command(mut_arg("device", |arg| arg.hide(true)), mut_arg("needs", |arg| arg.hide(true)))]
#[command(mut_arg("priority", |arg| arg.hide(true)))]
#[command(mut_arg("class", |arg| arg.help("The class of the device [default: whichever has it]")))]
#[command(mut_arg("wait", |arg| arg.help("Give up after a duration, or after 30s [default: forever]")))]
pub struct TakeArgs {
    /// The id or name of the device
    #[arg(value_name = "DEVICE", conflicts_with_all = ["device", "needs"])]
    pub target: DeviceId,
    #[command(flatten)]
    pub claim: claim::ClaimArgs,
}

const HELP: &str = "\
This is for the person at the Mac. If the device is held, that claim is revoked,
and a job that was running on it is ended first. With no slot or memory free,
take waits first in line.

Example:
  simbroker take 'iPhone 16' --ttl 2h";

pub fn take(TakeArgs { target, mut claim }: TakeArgs, context: &Context) -> Result<()> {
    claim.request.device = Some(target);
    claim.wait.get_or_insert(Wait::FOREVER);
    claim::claim_with(claim, context, |request, broker| {
        request.is_take = true;
        request.needs.iter_mut().try_for_each(|need| broker.narrow_to_held(need))
    })
}
