//! Waits that can't end, and waits that only look like them.

use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::{Claim, Client, Mac, Running, assert_has, column, until};

const OWN_CLAIM: &str = "waiting can't help";
const DEADLOCK: &str = "this is a deadlock";

fn start_script(mac: &Mac, script: &str) -> Running {
    Running::start(mac.program("/bin/sh").args(["-c", script]).stdin(Stdio::piped()))
}

fn await_queue(running: &Running) {
    until("it queues", || running.stderr().contains("waiting at position"));
}

/// A warning would have come before the first news of the queue.
#[track_caller]
fn assert_waits_in_peace(mac: &Mac, running: &Running) {
    await_queue(running);
    let said = running.stderr();
    assert!(!said.contains(OWN_CLAIM) && !said.contains(DEADLOCK), "{said}");
    assert_eq!(mac.json("doctor")["ok"], true);
}

/// A command from the shell of an agent. This process plays the agent, since its MCP servers are children of it.
fn agents_command(mac: &Mac, arguments: &str) -> Command {
    let mut command = mac.command(arguments);
    command.env("CLAUDE_PID", std::process::id().to_string());
    command
}

#[test]
fn a_run_behind_its_agents_mcp_claim_is_told_at_once_and_gives_up_unless_it_has_a_wait() {
    let mac = Mac::with_phones(1);
    let mut client = Client::connect(mac.command("mcp"));
    let claim = Claim::from(&client.call("claim_simulator", json!({ "class": "phone" })));
    let [patient, plain] = ["--wait=forever", ""].map(|wait| {
        let run = Running::start(&mut agents_command(&mac, &format!("run --class phone {wait} -- echo ran")));
        await_queue(&run);
        assert_has(&run.stderr(), &[OWN_CLAIM, &format!("--claim {}", claim.id), "--need"]);
        run
    });
    let doctor = mac.run("doctor");
    assert_eq!(doctor.status, 1);
    assert_has(&doctor.stdout, &["waiting behind its own p1", &claim.id]);

    let ran = plain.finish();
    assert_eq!((ran.status, ran.stdout.as_str()), (125, ""));
    assert_has(&ran.stderr, &["gave up"]);
    assert_eq!(mac.run(&format!("run --claim {} -- echo {{udid}}", claim.id)).ok(), "p1\n");
    client.call("release_simulator", json!({ "claim_id": claim.id }));
    assert_eq!(patient.finish().ok(), "ran\n");
}

#[test]
fn a_run_behind_the_claim_that_its_shell_exported_is_told_at_once() {
    let mac = Mac::with_phones(1);
    let script = r#"eval "$(simbroker claim --class phone --env)"; exec simbroker run --class phone -- true"#;
    let run = start_script(&mac, script);
    await_queue(&run);
    assert_has(
        &run.stderr(),
        &[OWN_CLAIM, &format!("--claim {}", mac.sql("SELECT claim_id FROM active_claims")[0])],
    );
}

#[test]
fn a_shell_that_holds_the_device_is_told_and_so_is_an_agent_that_claimed_in_an_earlier_shell() {
    let mac = Mac::with_phones(1);
    let script = r#"eval "$(simbroker claim --env --class phone --pid $$)"; echo $SIMBROKER_CLAIM_ID
        sh -c 'simbroker run --class phone --wait=1s -- echo ran; echo $?'; simbroker release > /dev/null"#;
    let ran = mac.sh(script);
    let [id, "125"] = ran.stdout.lines().collect::<Vec<_>>()[..] else { panic!("{ran:#?}") };
    assert_has(&ran.stderr, &[OWN_CLAIM, &format!("--claim {id}")]);

    Running::start(&mut agents_command(&mac, "claim --class phone")).finish().ok();
    let again = Running::start(&mut agents_command(&mac, "claim --class phone --wait=forever"));
    await_queue(&again);
    assert_has(&again.stderr(), &[OWN_CLAIM]);
}

#[test]
fn an_mcp_call_behind_its_servers_own_claim_is_told() {
    let mac = Mac::with_phones(1);
    let mut client = Client::connect(mac.command("mcp"));
    let claim = Claim::from(&client.call("claim_simulator", json!({ "class": "phone" })));
    for wait_seconds in [0.0, 0.2] {
        let answer =
            client.call("claim_simulator", json!({ "class": "phone", "wait_seconds": wait_seconds }));
        assert_eq!(answer["error"]["code"], "busy");
        assert_has(&answer.to_string(), &["your own claim", &claim.id]);
        assert!(!answer.to_string().contains("--need"), "{answer}");
    }
}

#[test]
fn two_nested_runs_that_wait_for_each_other_are_both_told_and_one_gives_way() {
    let mac = Mac::with_phones(2);
    let nest = |own: &str, other: &str, wait: &str| {
        let inner =
            format!("echo ready; read go; simbroker run --device {other} --label inner-{own} {wait} -- true");
        let run = start_script(&mac, &format!("simbroker run --device {own} -- sh -c '{inner}'"));
        until("the outer run has its device", || run.stdout().contains("ready"));
        run
    };
    let (mut first, mut second) = (nest("p1", "p2", "--wait=forever"), nest("p2", "p1", ""));
    drop(first.child.stdin.take());
    assert_waits_in_peace(&mac, &first);
    drop(second.child.stdin.take());
    for run in [&first, &second] {
        until("it is told", || run.stderr().contains(DEADLOCK));
        assert_has(&run.stderr(), &["p1", "p2", "--need"]);
    }
    let doctor = mac.run("doctor");
    assert_eq!(doctor.status, 1);
    assert_has(&doctor.stdout, &["deadlock", "inner-p1", "inner-p2", "--need"]);
    assert_eq!([second.finish().status, first.finish().status], [125, 0]);
}

#[test]
fn shards_under_xargs_wait_for_each_other_in_peace_beside_their_scripts_own_claim() {
    let mac = Mac::with_phones(2);
    mac.hold("job");
    let script = "export CLAUDE_PID=$$; simbroker claim --device p1 --pid $$ > /dev/null
        printf '%s\\n' a b c | /usr/bin/xargs -P 3 -I % simbroker run --class phone -- job % 0 {udid}";
    let shards = start_script(&mac, script);
    mac.await_held("job");
    until("the other two queue", || column(&mac.json("list")["waiters"], "label").len() == 2);
    assert_waits_in_peace(&mac, &shards);
    mac.mend("job");
    let ran = shards.finish();
    assert!(ran.status == 0 && !ran.stderr.contains(OWN_CLAIM), "{ran:#?}");
    assert_eq!((mac.logged("done").len(), mac.logged("VIOLATION")), (3, vec![]));
}

#[test]
fn a_claim_with_a_run_under_way_is_not_the_callers_own_until_that_run_ends() {
    let mac = Mac::with_phones(1);
    let claim =
        Claim::from(&Running::start(&mut agents_command(&mac, "claim --json --class phone")).finish().json());
    mac.hold("job");
    let borrower = mac.spawn(&format!("run --claim {} -- job first 0 {{udid}}", claim.id));
    mac.await_held("job");
    let waiter = Running::start(&mut agents_command(&mac, "run --class phone -- true"));
    assert_waits_in_peace(&mac, &waiter);
    mac.mend("job");
    borrower.finish().ok();
    until("it is told", || waiter.stderr().contains(OWN_CLAIM));
}

#[test]
fn a_holder_goes_on_past_a_waiter_and_a_pause_although_a_run_is_using_its_claim() {
    let mac = Mac::with_phones(2);
    let claim =
        Claim::from(&Running::start(&mut agents_command(&mac, "claim --json --class phone")).finish().json());
    mac.hold("job");
    let _borrower = mac.spawn(&format!("run --claim {} -- job first 0 {{udid}}", claim.id));
    mac.await_held("job");
    let shard = || {
        Running::start(&mut agents_command(&mac, "run --class phone --no-wait -- echo {udid}")).finish().ok()
    };
    let _both = mac.enqueue("claim --need phone --need phone --wait=forever");
    assert_eq!(shard(), "p2\n");
    mac.json("pause --reason upgrade");
    assert_eq!(shard(), "p2\n");
}

#[test]
fn another_agents_claim_is_not_the_callers_own() {
    let mac = Mac::with_phones(1);
    let mut client = Client::connect(mac.command("mcp"));
    client.call("claim_simulator", json!({ "class": "phone" }));
    let other = start_script(&mac, "CLAUDE_PID=$$ simbroker run --class phone -- true; exit $?");
    assert_waits_in_peace(&mac, &other);
    client.close().ok();
    other.finish().ok();
}

#[test]
fn a_subagents_claim_is_its_own_and_not_its_siblings() {
    let mac = Mac::with_phones(1);
    let mut client = Client::connect(mac.command("mcp"));
    client.meta = json!({ "sessionId": "conversation", "threadId": "first" });
    client.call("claim_simulator", json!({ "class": "phone" }));
    let run_as = |subagent| {
        let mut run = mac.command("run --class phone --wait=forever -- true");
        Running::start(run.env("CODEX_SESSION_ID", "conversation").env("CODEX_THREAD_ID", subagent))
    };
    assert_waits_in_peace(&mac, &run_as("second"));
    let own = run_as("first");
    until("it is told", || own.stderr().contains(OWN_CLAIM));
}

#[test]
fn a_run_says_so_when_it_takes_a_second_device_that_it_may_not_need() {
    let mac = Mac::with_iphones(2).0;
    mac.config(r#"{"devices": {"port": ["8082"]}}"#);
    let mut client = Client::connect(mac.command("mcp"));
    let claim = Claim::from(&client.call("claim_simulator", json!({})));
    let run = |options: &str| {
        Running::start(&mut agents_command(&mac, &format!("run --no-boot {options} -- echo {{udid}}")))
            .finish()
    };
    let second = run("");
    assert_ne!(second.ok().trim(), claim.udid);
    assert_has(&second.stderr, &["a second device", &format!("--claim {}", claim.id)]);
    assert!(!run("--class port").stderr.contains("second"));
    assert_eq!(run("-q").stderr, "");
}

#[test]
fn a_shell_that_holds_a_phone_passes_a_waiter_that_needs_it_and_a_port() {
    let mac = Mac::bare();
    mac.config(r#"{"devices": {"phone": ["p1"], "port": ["8082"]}}"#);
    let script = "simbroker claim --class phone --pid $$; read go
        sh -c 'simbroker run --class port --no-wait -- echo got {port}; exit $?'; exit $?";
    let mut shell = start_script(&mac, script);
    until("the shell holds the phone", || shell.stdout().contains("Claimed"));
    let both = mac.enqueue("claim --json --need phone --need port --wait=forever");
    mac.refused("claim --class port", "busy");
    drop(shell.child.stdin.take());
    assert_has(&shell.finish().ok(), &["got 8082"]);
    assert_eq!(column(&both.finish().json()["claims"], "udid"), ["p1", "8082"]);
}

/// A shell holds one device and runs six jobs, two at a time. The waiter comes while the first are at work.
/// Gives the labels of the grants, in order.
fn grants_beside_shards(mac: &Mac, class: &str, waiter: &str) -> Vec<String> {
    mac.hold("job");
    let script = format!(
        "simbroker claim --class {class} --label shell --pid $$ > /dev/null
        printf '%s\\n' a b c d e f | /usr/bin/xargs -P 2 -I % simbroker run --class {class} --no-boot --label shard -- job % 0 {{udid}}
        exit $?"
    );
    let shards = start_script(mac, &script);
    until("the first jobs are at work", || mac.logged("held job").len() == 2);
    let waiter = mac.enqueue(&format!("run {waiter} --no-boot --label waiter -- true"));
    mac.mend("job");
    shards.finish().ok();
    waiter.finish().ok();
    mac.sql("SELECT detail ->> 'label' FROM event_log WHERE kind = 'claimed' ORDER BY seq")
}

#[test]
fn a_holders_shards_do_not_pass_a_waiter_that_can_do_without_its_device() {
    let grants = grants_beside_shards(&Mac::with_phones(3), "phone", "--need phone --need phone");
    assert_eq!(grants.join(" "), "shell shard shard waiter waiter shard shard shard shard");
}

#[test]
fn a_holders_shards_do_not_starve_an_emulator_of_memory() {
    let mac = Mac::with_iphones(3).0;
    mac.install_sdk("Library/Android/sdk");
    mac.add_avd("Pixel", 35);
    mac.config(r#"{"memory": {"budget_gb": 9}}"#);
    let grants = grants_beside_shards(&mac, "ios", "--class android");
    assert_eq!(grants.join(" "), "shell shard shard waiter shard shard shard shard");
}

#[test]
fn a_holders_shards_pass_a_waiter_that_needs_every_device() {
    let grants =
        grants_beside_shards(&Mac::with_phones(3), "phone", "--need phone --need phone --need phone");
    assert_eq!(grants.join(" "), "shell shard shard shard shard shard shard waiter waiter waiter");
}
