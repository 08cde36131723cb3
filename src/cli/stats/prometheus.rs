//! The figures in Prometheus's text format. All are gauges, since the period moves on and `gc` prunes.

use std::time::Duration;

use crate::broker::{ClassStats, ClassView, DeviceView, Overview, Stats, WaiterView};
use crate::model::{Class, printable};

const BYTES_IN_GB: f64 = (1 << 30) as f64;

pub fn metrics(overview: &Overview, stats: &Stats) -> String {
    let mut metrics = Metrics::default();
    add_state(&mut metrics, overview);
    add_period(&mut metrics, stats);
    metrics.0
}

fn add_state(metrics: &mut Metrics, overview: &Overview) {
    let waiters = |class: &Class| -> Vec<&WaiterView> {
        let is_for_class = |need: &String| need.split(',').next() == Some(class.as_str());
        overview.waiters.iter().filter(|waiter| waiter.needs.iter().any(is_for_class)).collect()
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
