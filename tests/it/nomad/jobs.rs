//! What a team can count on. The cases share one cluster, since it is slow to start.

use std::fs;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::json;

use super::cluster::Cluster;
use crate::support::{is_alive, signal};

const ANY: &str = "simbroker-ios";

#[test]
#[ignore = "needs Nomad, and namespaces of its own"]
fn jobs_run_once_each_on_a_mac_with_a_free_device() {
    type Case = fn(&mut Cluster);
    let cases: [(&str, Case); 8] = [
        ("thirty jobs", thirty_jobs_all_run_once),
        ("by OS", a_job_lands_only_where_its_os_is),
        ("busy and paused", a_mac_that_is_busy_or_paused_gets_no_job),
        ("lost race", a_job_that_lost_a_race_is_placed_again),
        ("failure", a_script_that_fails_is_not_run_again),
        ("stop", stopping_a_job_ends_it_before_its_device_moves_on),
        ("drain", a_script_whose_mac_is_drained_is_not_run_again),
        ("lost Mac", a_script_whose_mac_is_lost_is_not_run_again),
    ];
    let mut cluster = Cluster::start();
    for (name, case) in cases {
        let began = Instant::now();
        case(&mut cluster);
        println!("{name}: {:.0?}", began.elapsed());
        for node in &cluster.nodes {
            assert_eq!(node.mac.logged("VIOLATION"), [""; 0], "{name}");
            node.mac.assert_history_adds_up(2);
        }
    }
}

/// A script that drives its device for a moment, or for as long as the step `job` is held.
fn driving(label: &str) -> String {
    format!("job {label} 300 \"$SIMBROKER_UDID\"\n")
}

fn thirty_jobs_all_run_once(cluster: &mut Cluster) {
    // No job can end until every Mac is full, so all three must take part.
    cluster.nodes.iter().for_each(|node| node.mac.hold("job"));
    let labels: Vec<_> = (1..=30).map(|number| format!("job-{number}")).collect();
    let jobs: Vec<_> = labels.iter().map(|label| cluster.dispatch(ANY, &driving(label))).collect();
    cluster
        .until("every Mac is full", || cluster.nodes.iter().all(|node| node.mac.logged("use ").len() == 2));
    cluster.nodes.iter().for_each(|node| node.mac.mend("job"));
    for (label, job) in labels.iter().zip(&jobs) {
        assert_eq!(cluster.await_end(job).last().unwrap()["ClientStatus"], "complete", "{label}");
        assert_eq!(cluster.starts_of(label).len(), 1, "{label}");
    }
    let made: Vec<_> = cluster.nodes.iter().map(|node| node.mac.logged("created").len()).collect();
    assert_eq!(made, [2, 0, 2], "the jobs share one device for each slot");
}

fn a_job_lands_only_where_its_os_is(cluster: &mut Cluster) {
    cluster.await_all_free();
    let node = &cluster.nodes[2];
    for (label, job) in ["new-1", "new-2"].map(|it| (it, cluster.dispatch("simbroker-ios-26", &driving(it))))
    {
        assert!(cluster.await_end(&job).iter().all(|placement| placement["NodeID"] == node.id));
        let uses = node.mac.logged("use ");
        let used: Vec<_> = uses.iter().filter_map(|line| line.strip_suffix(&format!(" {label}"))).collect();
        let [device] = used[..] else { panic!("{uses:?}") };
        let device = node.mac.device(device);
        assert_eq!([&device["version"], &device["origin"], &device["workspace"]], ["26.0", "made", "nomad"]);
    }
}

fn a_mac_that_is_busy_or_paused_gets_no_job(cluster: &mut Cluster) {
    cluster.nodes[0].mac.run("claim --need ios --need ios --label local").ok();
    cluster.nodes[1].mac.run("pause").ok();
    cluster.await_free(0, "none");
    cluster.await_free(1, "none");
    for (label, job) in ["third-1", "third-2", "third-3"].map(|it| (it, cluster.dispatch(ANY, &driving(it))))
    {
        assert!(cluster.await_end(&job).iter().all(|placement| placement["NodeID"] == cluster.nodes[2].id));
        assert_eq!(cluster.starts_of(label), [2]);
    }
}

/// Goes on from the last case, with the first Mac claimed and the second paused.
fn a_job_that_lost_a_race_is_placed_again(cluster: &mut Cluster) {
    let [claimed, paused, other] = &cluster.nodes[..] else { unreachable!() };
    other.mac.run("pause").ok();
    // The scheduler hears of a claim a few seconds late. This makes it as late as the test needs.
    let say = |free: &str| {
        cluster.run(&["node", "meta", "apply", "-node-id", &claimed.id, &format!("simbroker_free={free}")])
    };
    say("ios");
    cluster.await_free(0, "ios");
    cluster.await_free(2, "none");
    let job = cluster.dispatch(ANY, &driving("unlucky"));
    let queued = format!("SELECT 1 FROM event_log WHERE kind = 'queued' AND detail ->> 'label' = '{job}'");
    cluster.until("the job finds the Mac full", || !claimed.mac.sql(&queued).is_empty());
    let lost = Instant::now();
    say("none");
    paused.mac.run("resume").ok();
    cluster
        .until("it is placed elsewhere", || cluster.placements(&job).last().unwrap()["NodeID"] == paused.id);
    println!("placed again after {:.1?}", lost.elapsed());
    assert!(lost.elapsed() < Duration::from_secs(30));
    assert_eq!(cluster.await_end(&job).last().unwrap()["ClientStatus"], "complete");
    assert_eq!(cluster.starts_of("unlucky"), [1]);

    other.mac.run("resume").ok();
    for claim in claimed.mac.sql("SELECT claim_id FROM active_claims") {
        claimed.mac.run(&format!("release {claim}")).ok();
    }
}

fn a_script_that_fails_is_not_run_again(cluster: &mut Cluster) {
    // This is also the status of a `run` that got no device.
    let job = cluster.dispatch(ANY, &(driving("failing") + "exit 125\n"));
    let placement = cluster.await_end(&job).pop().unwrap();
    assert_eq!(placement["ClientStatus"], "failed");
    let events = placement["TaskStates"]["script"]["Events"].as_array().unwrap();
    assert!(events.iter().any(|event| event["ExitCode"] == 125), "{events:#?}");
    assert_eq!(cluster.starts_of("failing").len(), 1);
}

/// Dispatches a script whose `job` is held, and gives the job's id and its Mac.
fn start_long_job(cluster: &Cluster, label: &str, script: &str) -> (String, usize) {
    cluster.nodes.iter().for_each(|node| node.mac.hold("job"));
    let job = cluster.dispatch(ANY, script);
    cluster.until("it starts", || !cluster.starts_of(label).is_empty());
    (job, cluster.starts_of(label)[0])
}

fn stopping_a_job_ends_it_before_its_device_moves_on(cluster: &mut Cluster) {
    let deaf = format!("(trap '' TERM; exec {}) &\nwait\n", driving("stubborn").trim());
    let (job, number) = start_long_job(cluster, "stubborn", &deaf);
    let mac = &cluster.nodes[number].mac;
    let device = mac.sql("SELECT udid FROM active_claims").remove(0);
    let next = mac.enqueue(&format!("run --device {device} -- job next 0 {{udid}}"));
    cluster.run(&["job", "stop", "-detach", &job]);
    // If the stubborn process were still on the device, this would be logged as a violation.
    cluster.until("the device moves on", || !cluster.starts_of("next").is_empty());
    cluster.nodes.iter().for_each(|node| node.mac.mend("job"));
    next.finish().ok();
    cluster.await_end(&job);
    assert_eq!(mac.json(&format!("history --label {job}"))["claims"][0]["end_reason"], json!("released"));
}

fn a_script_whose_mac_is_drained_is_not_run_again(cluster: &mut Cluster) {
    let (job, number) = start_long_job(cluster, "evicted", &driving("evicted"));
    let (placed, node) = (cluster.placements(&job).len(), &cluster.nodes[number].id);
    cluster.run(&["node", "drain", "-enable", "-force", "-ignore-system", "-detach", node]);
    cluster.until("it is stopped", || cluster.placements(&job)[placed - 1]["DesiredStatus"] == "stop");
    assert_eq!(cluster.placements(&job).len(), placed);
    cluster.await_end(&job);
    cluster.run(&["node", "drain", "-disable", node]);
    assert_eq!(cluster.starts_of("evicted"), [number]);
}

fn a_script_whose_mac_is_lost_is_not_run_again(cluster: &mut Cluster) {
    let script = format!("echo $$ > \"$HOME/pid\"\nexec {}", driving("orphan"));
    let (job, number) = start_long_job(cluster, "orphan", &script);
    cluster.until("Nomad knows", || cluster.placements(&job).last().unwrap()["ClientStatus"] == "running");
    let placed = cluster.placements(&job).len();
    cluster.nodes[number].client.take().unwrap().kill();
    cluster
        .until("Nomad misses the Mac", || cluster.placements(&job)[placed - 1]["ClientStatus"] != "running");
    // A replacement would have been placed in the same step that marked this one.
    assert_eq!(cluster.placements(&job).len(), placed);

    // Now the Mac restarts. The script, `run`, run.sh and Nomad's executor all die, the executor first.
    let mac = &cluster.nodes[number].mac;
    let mut family: Vec<u32> =
        vec![fs::read_to_string(mac.home.join("pid")).unwrap().trim().parse().unwrap()];
    for _ in 0..3 {
        family.insert(0, mac.sh(&format!("ps -o ppid= -p {}", family[0])).ok().trim().parse().unwrap());
    }
    assert!(mac.sh(&format!("ps -o args= -p {}", family[0])).ok().contains("executor"));
    family.iter().for_each(|&pid| signal(pid, Signal::SIGKILL));
    cluster.until("they are gone", || !family.iter().any(|&pid| is_alive(pid)));
    cluster.nodes.iter().for_each(|node| node.mac.mend("job"));
    cluster.nodes[number].start_client();
    cluster.until("the job fails or starts again", || {
        cluster.placements(&job)[placed - 1]["ClientStatus"] == "failed"
            || cluster.starts_of("orphan").len() > 1
    });
    assert_eq!((cluster.placements(&job).len(), cluster.starts_of("orphan")), (placed, vec![number]));
}
