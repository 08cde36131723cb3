//! Promise 8: a job is cancelled while another waits for its device. The job's innermost tool holds a
//! lock on the device, and takes a while to exit.

use std::time::Duration;

use nix::sys::signal::Signal;

use crate::support::{Mac, Running, signal, until_within};

const LIMIT: Duration = Duration::from_mins(5);

/// Scripts in which `TOOL` is not the command itself.
const SHAPES: [&str; 6] = [
    "TOOL; echo done",
    "TOOL | cat",
    "sh -c \"TOOL; echo inner\"; echo outer",
    "TOOL & wait",
    "( TOOL & ); sleep 600",
    "trap 'exit 1' TERM INT; TOOL & sleep 600 & wait",
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    SignalRun(Signal),
    SignalGroup(Signal),
    /// SIGKILL to `run`, and then to its command.
    KillBoth,
    Timeout,
    Revoke,
    RevokeWhileStopped,
}

const WAYS: [Way; 8] = [
    Way::SignalRun(Signal::SIGTERM),
    Way::SignalRun(Signal::SIGHUP),
    Way::SignalGroup(Signal::SIGTERM),
    Way::SignalGroup(Signal::SIGKILL),
    Way::KillBoth,
    Way::Timeout,
    Way::Revoke,
    Way::RevokeWhileStopped,
];

/// Tells whether the tool got as far as its device.
pub fn cancel_a_job(mac: &Mac, number: usize, random: &mut fastrand::Rng) -> bool {
    let (shape, way) = (random.choice(SHAPES).unwrap(), random.choice(WAYS).unwrap());
    let label = format!("cancelled-{number}");
    let tool = format!("tool {label} {} {{udid}}", random.u8(..80));
    let script = format!("echo $$ $SIMBROKER_CLAIM_ID {{udid}}; {}", shape.replace("TOOL", &tool));
    let timeout = if way == Way::Timeout { "--timeout 200ms" } else { "" };
    let mut run = Running::start(mac.command(&format!("run --no-boot {timeout} -- sh -c")).arg(script));
    let has_started = || !mac.logged(&format!("started {label} ")).is_empty();
    until_within(LIMIT, "the tool is at work", || has_started() || run.has_exited());
    if !has_started() {
        assert_eq!((way, run.finish().status), (Way::Timeout, 124));
        return false;
    }
    let stdout = run.stdout();
    let [command, claim, udid] = stdout.split_whitespace().take(3).collect::<Vec<_>>()[..] else {
        panic!("{stdout}")
    };

    let mut next = mac.spawn(&format!("run --no-boot --device {udid} -- job after-{label} 0 {{udid}}"));
    until_within(LIMIT, "the next job is there", || !next.stderr().is_empty());
    match way {
        Way::SignalRun(with) => run.signal(with),
        Way::SignalGroup(with) => run.signal_group(with),
        Way::KillBoth => {
            [run.pid(), command.parse().unwrap()].into_iter().for_each(|pid| signal(pid, Signal::SIGKILL))
        }
        Way::Timeout => {}
        Way::Revoke => drop(mac.run(&format!("revoke {claim}")).ok()),
        Way::RevokeWhileStopped => {
            mac.stop_between_transactions(run.pid());
            mac.run(&format!("revoke {claim}")).ok();
            run.signal(Signal::SIGCONT);
        }
    }
    until_within(LIMIT, "the next job is done", || next.has_exited());
    next.finish().ok();
    let shared = mac.logged(&format!("VIOLATION shared {udid} "));
    assert!(shared.is_empty(), "promise 8: after {way:?}, `{shape}` was still on its device with {shared:?}");
    run.finish();
    true
}
