//! `simbroker disable` and `simbroker enable`

use super::context::Context;
use super::output::Page;
use crate::error::Result;
use crate::model::{DeviceId, Label};

#[derive(clap::Args)]
#[command(after_help = "Its present holder keeps it.

Example:
  simbroker disable 'iPhone 16' --reason 'keychain is broken'")]
pub struct DisableArgs {
    /// Its id or name
    device: DeviceId,
    /// Why; list shows it
    #[arg(long, value_name = "TEXT", default_value = "no reason given", hide_default_value = true)]
    reason: Label,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  simbroker enable 'iPhone 16'")]
pub struct EnableArgs {
    /// Its id or name
    device: DeviceId,
}

pub fn disable(args: DisableArgs, context: &Context) -> Result<()> {
    let device = context.broker()?.set_disabled(&args.device, Some(args.reason))?;
    let kept = if device.claim_id.is_some() { "; its holder keeps it" } else { "" };
    context.out.show(&device, |device| Page::of(format!("Disabled {}{kept}", device.name)))
}

pub fn enable(args: &EnableArgs, context: &Context) -> Result<()> {
    let device = context.broker()?.set_disabled(&args.device, None)?;
    let still_out = if device.in_pool { "" } else { ", but config.json leaves it out of the pool" };
    context.out.show(&device, |device| Page::of(format!("Enabled {}{still_out}", device.name)))
}
