//! Many real processes at once, some of them killed or stopped on the way.

use std::collections::HashSet;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::support::{Mac, Running, signal, until};

#[test]
fn a_hundred_runs_on_three_devices_all_finish_in_order() {
    let mac = Mac::with_phones(3);
    mac.hold("job");
    let command = |number| format!("run --class phone --label {number} -- job {number} 2 {{udid}}");
    let mut runs = Vec::new();
    for number in 0..3 {
        runs.push(mac.spawn(&command(number)));
        until("it is running", || mac.logged("held job").len() > number);
    }
    runs.extend((3..100).map(|number| mac.enqueue(&command(number))));

    // One holder loses its command and one its `run`; some waiters die, and one is stopped.
    signal(mac.await_held("job"), Signal::SIGKILL);
    let (killed, stopped) = ([1, 10, 11, 50, 99], 97);
    killed.iter().for_each(|&number| runs[number].signal(Signal::SIGKILL));
    mac.stop_between_transactions(runs[stopped].pid());
    mac.mend("job");
    until("those behind the stopped one are done", || mac.logged("done").contains(&"98".to_owned()));
    runs[stopped].signal(Signal::SIGCONT);

    let statuses: Vec<_> = runs.into_iter().map(|run| run.finish().status).collect();
    let expected = |number| {
        if number == 0 {
            137
        } else if killed.contains(&number) {
            -9
        } else {
            0
        }
    };
    assert_eq!(statuses, (0..100).map(expected).collect::<Vec<_>>());
    let served =
        (0..100).filter(|number| !killed[1..].contains(number) && *number != stopped).chain([stopped]);
    let order = mac.sql("SELECT detail ->> 'label' FROM event_log WHERE kind = 'claimed' ORDER BY seq");
    assert_eq!(order, served.map(|number| number.to_string()).collect::<Vec<_>>());
    assert_eq!((mac.logged("done").len(), mac.logged("VIOLATION")), (95, vec![]));
    mac.assert_history_adds_up(3);
}

#[test]
fn two_hundred_boots_with_kills_never_pass_the_ceiling_or_stop_a_held_device() {
    let (mac, udids) = Mac::with_iphones(10);
    mac.lend_by_name("{}");
    let caller = |seed: u64| {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..40 {
            let erase = if random.u8(..8) == 0 { "--erase" } else { "" };
            let run = mac.spawn(&format!(
                "run --device {} {erase} -- job x 3 {{udid}}",
                random.choice(&udids).unwrap()
            ));
            if random.u8(..4) == 0 {
                // Not a wait for anything: it picks the moment of the kill.
                std::thread::sleep(Duration::from_millis(random.u64(..250)));
                run.kill();
            } else {
                Running::finish(run).ok();
            }
        }
    };
    std::thread::scope(|scope| (0..5).for_each(|seed| drop(scope.spawn(move || caller(seed)))));

    let mut running = HashSet::new();
    for line in mac.journal() {
        match line.split_once(' ').unwrap() {
            ("booted", udid) => _ = running.insert(udid.to_owned()),
            ("stopped", udid) => _ = running.remove(udid),
            (word, _) => assert_ne!(word, "VIOLATION", "{line}"),
        }
        assert!(running.len() <= 3, "four are running after `{line}`");
    }
    assert!(mac.logged("stopped").len() > 50);
    mac.assert_history_adds_up(3);
}
