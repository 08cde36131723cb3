//! The figures, for people.

use std::time::Duration;

use crate::broker::{ClassStats, Stats};
use crate::cli::output::{BOLD, Page, last_folder};
use crate::model::{brief, counted, listed};
use crate::rule::WhatIf;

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
