//! `simbroker stats`

use std::time::Duration;

use super::context::Context;
use super::output::{BOLD, Page, cell, tail};
use crate::broker::Stats;
use crate::error::Result;
use crate::model::{brief, counted, listed, parse_duration};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  simbroker stats --since 24h")]
pub struct Args {
    /// How far back to look
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "7d")]
    since: Duration,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    context.out.show(&context.broker()?.stats(args.since)?, describe)
}

fn describe(stats: &Stats) -> Page {
    let period = brief(stats.until.since(stats.since));
    let span = |millis| brief(Duration::from_millis(millis));
    let mut page = Page::default();
    for class in &stats.classes {
        let usage = &class.usage;
        if usage.top_labels.is_empty() && usage.refused + usage.gave_up == 0 {
            continue;
        }
        page.gap();
        page.tagged(
            BOLD,
            &format!("{}:", class.class),
            format!("{} in the last {period}", counted(usage.claims as usize, "claim")),
        );
        let waits = usage.wait_median_ms.zip(usage.wait_p95_ms).zip(usage.wait_worst_ms);
        let facts = [
            (
                "utilisation",
                cell(
                    class
                        .utilisation
                        .map(|share| format!("{:.0}% of capacity {}", share * 100.0, class.capacity)),
                ),
            ),
            (
                "waits",
                cell(waits.map(|((median, p95), worst)| {
                    format!("median {}, p95 {}, worst {}", span(median), span(p95), span(worst))
                })),
            ),
            ("turned away", format!("{} refused, {} gave up waiting", usage.refused, usage.gave_up)),
            ("warm", cell(usage.warm_share.map(|share| format!("{:.0}% of grants", share * 100.0)))),
            ("ended", listed(usage.end_reasons.iter().map(|(reason, count)| format!("{count} {reason}")))),
        ];
        for (name, fact) in facts.iter().filter(|(_, fact)| !fact.is_empty()) {
            page.line(format!("  {name:13}{fact}"));
        }
        for (index, top) in usage.top_labels.iter().enumerate() {
            let name = if index == 0 { "held longest" } else { "" };
            page.line(format!(
                "  {name:13}{}: {} in {}",
                tail(&top.label, 40),
                span(top.held_ms),
                counted(top.claims as usize, "claim")
            ));
        }
    }
    if page.0.is_empty() {
        page.line(format!("No claims in the last {period}."));
    }
    page
}
