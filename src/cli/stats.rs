//! `simbroker stats`

use std::time::Duration;

use super::Context;
use super::output::{BOLD, Page, last_folder};
use crate::broker::{ClassStats, ClassView, DeviceView, ListingLimit, Overview, Stats, WaiterView};
use crate::error::{Code, Result};
use crate::model::{Class, brief, counted, listed, parse_duration, printable};
use crate::rule::WhatIf;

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
        return context.out.show(&context.reading_broker()?.stats(args.since, &args.capacity)?, describe);
    }
    if context.out.json {
        return Err(Code::Usage.because("--prometheus and --json are two formats").hint("give only one"));
    }
    let broker = context.reading_broker()?;
    context.interrupt.cancel_on_signals();
    let overview = broker.overview(None, ListingLimit::Short)?;
    context.out.show(&broker.stats(args.since, &[])?, |stats| Page(metrics(&overview, stats)))
}

fn parse_capacity(text: &str) -> Result<(Class, usize), String> {
    let (class, number) = text.rsplit_once('=').ok_or("expected a class and a number, such as ios=4")?;
    let capacity = number.parse().ok().filter(|capacity| (1..=MAX_CAPACITY).contains(capacity));
    Ok((
        class.parse()?,
        capacity.ok_or(format!("the capacity must be a whole number from 1 to {MAX_CAPACITY}"))?,
    ))
}

pub fn describe(stats: &Stats) -> Page {
    let period = brief(stats.until.since(stats.since));
    let mut page = Page::default();
    for class in stats.classes.iter().filter(|class| was_asked_for(class)) {
        let claims = counted(class.usage.claims as usize, "claim");
        page.gap();
        page.tagged(
            BOLD,
            &format!("{}:", class.class),
            format!("{claims} in the last {period} on {}", stats.hostname),
        );
        describe_class(&mut page, class);
        if let Some(what_if) = &class.what_if {
            page.gap();
            page.tagged(
                BOLD,
                &format!("{}:", class.class),
                format!("with a capacity of {}", what_if.capacity),
            );
            describe_what_if(&mut page, what_if);
        }
    }
    if page.0.is_empty() {
        page.line(format!("No claims in the last {period}."));
    }
    page
}

fn was_asked_for(ClassStats { usage, demand, .. }: &ClassStats) -> bool {
    !usage.top_labels.is_empty() || usage.refused + usage.gave_up > 0 || demand.peak_demand > 0
}

fn describe_class(page: &mut Page, ClassStats { usage, demand, capacity, utilisation, .. }: &ClassStats) {
    if let Some(share) = utilisation {
        fact(page, "utilisation", format!("{} of capacity {capacity}", percent(*share)));
    }
    let (peak, queued) = (counted(demand.peak_demand, "device"), percent(demand.queued_share));
    fact(page, "demand", format!("{peak} at its peak, with a queue {queued} of the time"));
    waits(page, [usage.wait_median_ms, usage.wait_p95_ms, usage.wait_worst_ms], usage.waited_total_ms);
    fact(page, "turned away", format!("{} refused, {} gave up waiting", usage.refused, usage.gave_up));
    if let Some(share) = usage.warm_share {
        fact(page, "warm", format!("{} of grants", percent(share)));
    }
    if !usage.end_reasons.is_empty() {
        fact(
            page,
            "ended",
            listed(usage.end_reasons.iter().map(|(reason, count)| format!("{count} {reason}"))),
        );
    }
    for (index, top) in usage.top_labels.iter().enumerate() {
        let (label, claims) = (last_folder(&top.label), counted(top.claims as usize, "claim"));
        let name = if index == 0 { "held longest" } else { "" };
        fact(page, name, format!("{label}: {} in {claims}", span(top.held_ms)));
    }
}

fn describe_what_if(page: &mut Page, what_if: &WhatIf) {
    waits(
        page,
        [what_if.wait_median_ms, what_if.wait_p95_ms, what_if.wait_worst_ms],
        what_if.waited_total_ms,
    );
    if what_if.turned_away > 0 {
        fact(page, "turned away", format!("{} would have got no device", what_if.turned_away));
    }
    if what_if.plain_requests > 0 {
        let plain = counted(what_if.plain_requests, "claim");
        fact(page, "assumed", format!("{plain} counted as plain requests for the class, since their"));
        fact(page, "", "conditions were not recorded or fit no device today".to_owned());
    }
}

fn waits(page: &mut Page, percentiles: [Option<u64>; 3], total: u64) {
    if let [Some(median), Some(p95), Some(worst)] = percentiles.map(|millis| millis.map(span)) {
        fact(page, "waits", format!("median {median}, p95 {p95}, worst {worst}, total {}", span(total)));
    }
}

fn fact(page: &mut Page, name: &str, text: String) {
    page.line(format!("  {name:13}{text}"));
}

fn span(millis: u64) -> String {
    brief(Duration::from_millis(millis))
}

fn percent(share: f64) -> String {
    if share > 0.0 && share < 0.005 { "under 1%".to_owned() } else { format!("{:.0}%", share * 100.0) }
}

// The figures in Prometheus's text format. All are gauges, since the period moves on and `gc` prunes.

const BYTES_IN_GB: f64 = (1 << 30) as f64;

fn metrics(overview: &Overview, stats: &Stats) -> String {
    let mut metrics = Metrics::default();
    add_state(&mut metrics, overview);
    add_period(&mut metrics, stats);
    metrics.0
}

fn add_state(metrics: &mut Metrics, overview: &Overview) {
    let waiters = |class: &Class| -> Vec<&WaiterView> {
        let is_for_class = |need: &String| need.split(',').next() == Some(class.as_str());
        overview
            .waiters
            .iter()
            .filter(|waiter| !waiter.is_borrower && waiter.needs.iter().any(is_for_class))
            .collect()
    };
    let devices = |class: &Class, counts: fn(&DeviceView) -> bool| {
        overview.devices.iter().filter(|device| device.class == *class && counts(device)).count() as f64
    };
    let mut gauge = |name, help, value: &dyn Fn(&ClassView) -> f64| {
        metrics.gauge(name, help, overview.classes.iter().map(|it| (by_class(&it.class), value(it))));
    };
    gauge("capacity", "How many devices may be held at once.", &|it| it.capacity as f64);
    gauge("held", "Devices that are held.", &|it| it.held as f64);
    gauge("free", "Devices that could be granted now.", &|it| it.free as f64);
    gauge("paused", "1 while the class is paused.", &|it| f64::from(it.paused));
    gauge("waiters", "Requests in the queue.", &|it| waiters(&it.class).len() as f64);
    gauge("longest_wait_seconds", "How long the oldest waiter has waited.", &|it| {
        longest(waiters(&it.class).iter().map(|waiter| waiter.waited))
    });
    gauge("longest_hold_seconds", "The age of the oldest live claim.", &|it| {
        longest(overview.claims.iter().filter(|claim| claim.class == it.class).map(|claim| claim.held))
    });
    gauge("pool_devices", "Devices in the pool.", &|it| devices(&it.class, |device| device.in_pool));
    gauge("set_aside_devices", "Devices that are set aside, having failed to boot.", &|it| {
        devices(&it.class, |device| device.set_aside_until.is_some())
    });
    if let Some(memory) = &overview.memory {
        metrics.single("memory_budget_bytes", "The memory budget.", memory.budget_gb * BYTES_IN_GB);
        metrics.single("memory_used_bytes", "How much of the budget is taken.", memory.used_gb * BYTES_IN_GB);
    }
}

fn add_period(metrics: &mut Metrics, stats: &Stats) {
    let length = stats.until.since(stats.since).as_secs_f64();
    metrics.single("period_seconds", "The length of the period that simbroker_period_* cover.", length);
    let seconds = |millis: u64| millis as f64 / 1000.0;
    let mut gauge = |name, help, value: &dyn Fn(&ClassStats) -> Option<f64>| {
        metrics.gauge(
            name,
            help,
            stats.classes.iter().filter_map(|it| Some((by_class(&it.class), value(it)?))),
        );
    };
    gauge("period_claims", "Claims granted.", &|it| Some(it.usage.claims as f64));
    gauge("period_refused", "Requests turned away at once.", &|it| Some(it.usage.refused as f64));
    gauge("period_gave_up", "Requests that gave up waiting.", &|it| Some(it.usage.gave_up as f64));
    gauge("period_utilisation_ratio", "Time held, as a share of the capacity.", &|it| it.utilisation);
    gauge("period_queued_ratio", "The share of the time with a queue.", &|it| Some(it.demand.queued_share));
    gauge("period_warm_ratio", "The share of grants whose device was running.", &|it| it.usage.warm_share);
    gauge("period_peak_demand", "The most devices held and waited for at once.", &|it| {
        Some(it.demand.peak_demand as f64)
    });
    gauge("period_waited_seconds", "The sum of the waits.", &|it| Some(seconds(it.usage.waited_total_ms)));
    gauge("period_wait_median_seconds", "The median wait.", &|it| it.usage.wait_median_ms.map(seconds));
    gauge("period_wait_p95_seconds", "The 95th percentile wait.", &|it| it.usage.wait_p95_ms.map(seconds));
    gauge("period_wait_worst_seconds", "The longest wait.", &|it| it.usage.wait_worst_ms.map(seconds));

    let mut endings = Vec::new();
    for ClassStats { class, usage, .. } in &stats.classes {
        for (reason, &count) in &usage.end_reasons {
            endings.push((
                format!("{{class={},reason={}}}", quoted(class.as_str()), quoted(reason)),
                count as f64,
            ));
        }
    }
    metrics.gauge("period_ended_claims", "Claims that ended, by reason.", endings);
}

#[derive(Default)]
struct Metrics(String);

impl Metrics {
    /// Each sample comes with its labels, braces included.
    fn gauge(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) {
        self.0 += &format!("# HELP simbroker_{name} {help}\n# TYPE simbroker_{name} gauge\n");
        for (labels, value) in samples {
            self.0 += &format!("simbroker_{name}{labels} {value}\n");
        }
    }

    fn single(&mut self, name: &str, help: &str, value: f64) {
        self.gauge(name, help, [(String::new(), value)]);
    }
}

fn by_class(class: &Class) -> String {
    format!("{{class={}}}", quoted(class.as_str()))
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", printable(text).replace('\\', "\\\\").replace('"', "\\\""))
}

fn longest(spans: impl Iterator<Item = Duration>) -> f64 {
    spans.max().unwrap_or_default().as_secs_f64()
}
