//! `simbroker stats`

mod prometheus;
mod text;

use std::time::Duration;

use super::context::Context;
use super::output::Page;
use crate::broker::ListingLimit;
use crate::error::{Code, Result};
use crate::model::{Class, parse_duration};

/// A replay supposes a device for every slot, and slows down with each.
const MAX_CAPACITY: usize = 1000;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  simbroker stats --since 24h
  simbroker stats --capacity ios=6
  simbroker stats --prometheus --since 1h")]
pub struct StatsArgs {
    /// How far back to look
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "7d")]
    since: Duration,
    /// Also work out what the waits would have been with this capacity. Repeat it for other classes
    #[arg(long, value_name = "CLASS=N", value_parser = parse_capacity)]
    capacity: Vec<(Class, usize)>,
    /// Print the state now and the period's figures in Prometheus's text format
    #[arg(long, conflicts_with = "capacity")]
    prometheus: bool,
}

pub fn run(args: &StatsArgs, context: &Context) -> Result<()> {
    if !args.prometheus {
        return context
            .out
            .show(&context.reading_broker()?.stats(args.since, &args.capacity)?, text::describe);
    }
    if context.out.json {
        return Err(Code::Usage.because("--prometheus and --json are two formats").hint("give only one"));
    }
    let broker = context.reading_broker()?;
    context.interrupt.cancel_on_signals();
    let overview = broker.overview(None, ListingLimit::Short)?;
    context.out.show(&broker.stats(args.since, &[])?, |stats| Page(prometheus::metrics(&overview, stats)))
}

fn parse_capacity(text: &str) -> Result<(Class, usize), String> {
    let (class, number) = text.rsplit_once('=').ok_or("expected a class and a number, such as ios=4")?;
    let capacity = number.parse().ok().filter(|capacity| (1..=MAX_CAPACITY).contains(capacity));
    Ok((
        class.parse()?,
        capacity.ok_or(format!("the capacity must be a whole number from 1 to {MAX_CAPACITY}"))?,
    ))
}
