//! The replay, on small records whose answers can be worked out by hand. Times are in seconds.

use std::time::Duration;

use crate::config::Config;
use crate::model::{
    Class, Device, DeviceId, Hardware, ListedDevice, Os, PastHold, PastPause, PastRequest, Priority, Status,
    Timestamp, Wait,
};
use crate::rule::{Demand, Record, WhatIf, replay};

fn at(seconds: u64) -> Timestamp {
    Timestamp(0) + Duration::from_secs(seconds)
}

/// `needs` are divided by spaces. With no `held`, the request gave up.
fn request(needs: &str, arrived: u64, waited: u64, held: Option<u64>) -> PastRequest {
    let hold = |seconds| PastHold {
        device: DeviceId::trusted("18"),
        length: Duration::from_secs(seconds),
        is_live: false,
    };
    PastRequest {
        needs: needs.split(' ').map(|need| need.parse().unwrap()).collect(),
        has_known_needs: true,
        priority: Priority::Normal,
        passed_others: false,
        limit: if held.is_some() { Wait::FOREVER } else { Wait(Duration::from_secs(waited)) },
        arrived: at(arrived),
        left_queue: at(arrived + waited),
        holds: needs.split(' ').filter_map(|_| held.map(hold)).collect(),
    }
}

fn record(requests: impl IntoIterator<Item = PastRequest>) -> Record {
    Record { period: at(0)..at(1000), requests: requests.into_iter().collect(), pauses: Vec::new() }
}

/// On a Mac with one simulator of iOS 18 and one of iOS 26.
fn what_if(record: &Record, capacity: usize) -> WhatIf {
    let devices = ["18", "26"].map(|version| {
        let listed = ListedDevice {
            id: DeviceId::trusted(version),
            name: "iPhone".to_owned(),
            os: Some(Os::Ios),
            version: version.parse().ok(),
            hardware: Hardware::default(),
            last_used: None,
            status: Status::default(),
        };
        Device::first_seen(Class::IOS, listed)
    });
    let mut config = Config::default();
    config.lend_all(Class::IOS);
    config.set_capacity(Class::IOS, capacity);
    replay(record, &config, &devices, None).remove(&Class::IOS).unwrap()
}

fn totals<const N: usize>(record: &Record, capacities: [usize; N]) -> [u64; N] {
    capacities.map(|capacity| what_if(record, capacity).waited_total_ms / 1000)
}

#[test]
fn more_capacity_means_less_waiting_and_devices_are_supposed_where_there_are_too_few() {
    let burst = record((0..4).map(|turn| request("ios", 0, turn * 100, Some(100))));
    assert_eq!(totals(&burst, [1, 2, 3, 4]), [600, 200, 100, 0]);
    let figures = what_if(&burst, 1);
    let waits = [figures.wait_median_ms, figures.wait_p95_ms, figures.wait_worst_ms];
    assert_eq!(waits, [100_000, 300_000, 300_000].map(Some));
}

#[test]
fn a_free_slot_is_no_help_to_those_who_need_the_same_device() {
    let record = record([request("ios,os=26", 0, 0, Some(100)), request("ios,os=26", 0, 100, Some(100))]);
    assert_eq!(totals(&record, [1, 2, 4]), [100, 100, 0]);
}

#[test]
fn a_request_for_two_keeps_a_device_from_those_behind_it() {
    let pair = request("ios ios", 10, 90, Some(50));
    let record = record([request("ios", 0, 0, Some(100)), pair, request("ios", 20, 130, Some(10))]);
    assert_eq!(totals(&record, [2]), [2 * 90 + 130]);
    assert_eq!(what_if(&record, 1).turned_away, 2);
}

#[test]
fn priority_and_passing_go_ahead() {
    let urgent = PastRequest { priority: Priority::High, ..request("ios", 20, 80, Some(1)) };
    let passing = PastRequest { passed_others: true, ..request("ios", 20, 80, Some(1)) };
    for early in [urgent, passing] {
        let record = record([request("ios", 0, 0, Some(100)), request("ios", 10, 91, Some(500)), early]);
        assert_eq!(totals(&record, [1]), [80 + 91]);
    }
}

#[test]
fn a_request_that_gave_up_is_granted_if_there_is_room_and_then_holds_as_others_do() {
    let record = record([
        request("ios", 0, 0, Some(100)),
        request("ios", 10, 30, None),
        request("ios", 20, 80, Some(100)),
    ]);
    let [real, larger] = [1, 2].map(|capacity| what_if(&record, capacity));
    assert_eq!((real.turned_away, real.waited_total_ms), (1, 80_000));
    assert_eq!((larger.turned_away, larger.waited_total_ms), (0, 80_000));
}

#[test]
fn the_time_that_a_hand_over_took_is_part_of_the_wait() {
    let record = record((0..3).map(|turn| request("ios", 0, turn * 105, Some(100))));
    assert_eq!(totals(&record, [1, 2]), [105 + 210, 105]);
}

#[test]
fn no_capacity_shortens_a_pause() {
    let mut record = record([request("ios", 150, 0, Some(10)), request("ios", 120, 180, Some(10))]);
    record.pauses.push(PastPause { class: None, during: at(100)..at(300) });
    assert_eq!(totals(&record, [1, 9]), [180, 180]);
}

#[test]
fn a_wait_that_began_before_the_period_counts_in_full() {
    let mut record = record([request("ios", 0, 400, Some(200)), request("ios", 10, 590, Some(10))]);
    record.period.start = at(500);
    assert_eq!(totals(&record, [1]), [590]);
}

#[test]
fn conditions_that_fit_no_device_today_are_dropped_and_counted() {
    let figures = what_if(&record([request("ios,os=17", 0, 0, Some(100))]), 1);
    assert_eq!((figures.plain_requests, figures.turned_away), (1, 0));
}

#[test]
fn demand_counts_devices_that_are_held_or_waited_for() {
    let record = record([
        request("ios", 0, 0, Some(100)),
        request("ios ios", 50, 50, Some(100)),
        request("ios android", 80, 70, None),
        request("ios", 200, 0, Some(100)),
    ]);
    let demand = |class, from| Demand::of(class, &record.requests, &(at(from)..at(1000)));
    assert_eq!(demand(&Class::IOS, 0), Demand { peak_demand: 4, queued_share: 0.1 });
    assert_eq!(demand(&Class::ANDROID, 0), Demand { peak_demand: 1, queued_share: 0.07 });
    assert_eq!(demand(&Class::IOS, 150), Demand { peak_demand: 2, queued_share: 0.0 });
}
