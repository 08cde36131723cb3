//! `simbroker pause` and `simbroker resume`

use super::context::Context;
use super::output::Page;
use crate::broker::Paused;
use crate::error::Result;
use crate::model::{Class, Label, counted, listed};

#[derive(clap::Args)]
#[command(after_help = "\
Live claims go on, and their holders may still claim more. A pause outlasts a
restart.

Example:
  simbroker pause --reason 'upgrading Xcode' --wait")]
pub struct PauseArgs {
    /// Only this class [default: the whole machine]
    #[arg(long)]
    class: Option<Class>,
    /// Why; list and waiting jobs show it
    #[arg(long, value_name = "TEXT", default_value = "no reason given", hide_default_value = true)]
    reason: Label,
    /// Return only when nothing that is paused is held
    #[arg(long)]
    wait: bool,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  simbroker resume")]
pub struct ResumeArgs {
    /// Only this class [default: everything that is paused]
    #[arg(long)]
    class: Option<Class>,
}

pub fn pause(args: PauseArgs, context: &Context) -> Result<()> {
    let paused = context.interruptible_broker()?.pause(args.class, args.reason, args.wait)?;
    context.out.show(&paused, |Paused { class, claims, .. }| {
        let what = class.as_ref().map_or("this machine", Class::as_str);
        match claims.len() {
            0 => Page::of(format!("Paused {what}. Nothing is held.")),
            held => Page::of(format!("Paused {what}, with {} still held.", counted(held, "device"))),
        }
    })
}

pub fn resume(args: &ResumeArgs, context: &Context) -> Result<()> {
    let resumed = context.broker()?.resume(args.class.as_ref())?;
    context.out.show(&resumed, |resumed| match (&resumed.resumed[..], &args.class) {
        ([], Some(class)) => Page::of(format!("{class} was not paused.")),
        ([], None) => Page::of("Nothing was paused."),
        (classes, _) => Page::of(format!("Resumed {}.", listed(classes))),
    })
}
