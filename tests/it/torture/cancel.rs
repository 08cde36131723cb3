//! Promises 5 and 8: a job or a script comes to its end while another waits for its device. Its innermost tool
//! holds a lock on the device, and takes a while to exit.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::process::Stdio;

use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

use super::part::LIMIT;
use crate::support::{Mac, Running, signal, until_within};

/// Scripts in which `TOOL` is not the command itself.
const SHAPES: [&str; 7] = [
    "TOOL; echo done",
    "TOOL | cat",
    "sh -c \"TOOL; echo inner\"; echo outer",
    "TOOL & wait",
    "DETACHED; echo done",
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
    Release,
    /// The command exits by itself, and leaves the tool behind.
    OwnExit,
}

const WAYS: [Way; 10] = [
    Way::SignalRun(Signal::SIGTERM),
    Way::SignalRun(Signal::SIGHUP),
    Way::SignalGroup(Signal::SIGTERM),
    Way::SignalGroup(Signal::SIGKILL),
    Way::KillBoth,
    Way::Timeout,
    Way::Revoke,
    Way::RevokeWhileStopped,
    Way::Release,
    Way::OwnExit,
];

/// Tells whether the tool got as far as its device.
pub fn cancel_a_job(mac: &Mac, number: u64, random: &mut fastrand::Rng) -> bool {
    let (shape, way) = (random.choice(SHAPES).unwrap(), random.choice(WAYS).unwrap());
    let label = format!("cancelled-{number}");
    let tool = format!("tool {label} {} {{udid}}", random.u8(..80));
    let script = shape.replace("TOOL", &tool).replace("DETACHED", &format!("tool {label} daemon {{udid}}"));
    let script = if way == Way::OwnExit { format!("( {script} ) & cat") } else { script };
    let script = format!("echo $$ $SIMBROKER_CLAIM_ID {{udid}}; {script}");
    let timeout = if way == Way::Timeout { "--timeout 200ms" } else { "" };
    let mut journal = Journal::from_now(mac);
    let mut command = mac.command(&format!("run --no-boot {timeout} -- sh -c"));
    let mut run = Running::start(command.arg(script).stdin(Stdio::piped()));
    let mut has_started = || journal.has(&format!("started {label} "));
    until_within(LIMIT, "the tool is at work", || has_started() || run.has_exited());
    if !has_started() {
        let ran = run.finish();
        let has_no_device = ran.status == 125
            && ["can't make", "can't choose", "can't delete"].iter().any(|it| ran.stderr.contains(it));
        assert!(has_no_device || (way, ran.status) == (Way::Timeout, 124), "{way:?} {ran:#?}");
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
        Way::OwnExit => drop(run.child.stdin.take()),
        Way::Revoke => end(mac, "revoke", claim),
        Way::Release => end(mac, "release", claim),
        Way::RevokeWhileStopped => {
            let lock = mac.database();
            lock.execute_batch("BEGIN IMMEDIATE").unwrap();
            run.signal(Signal::SIGSTOP);
            waitpid(Pid::from_raw(run.pid() as i32), Some(WaitPidFlag::WUNTRACED)).unwrap();
            drop(lock);
            end(mac, "revoke", claim);
            run.signal(Signal::SIGCONT);
        }
    }
    until_within(LIMIT, "the next job is done", || next.has_exited());
    // A request that was ahead of it may have had the device deleted, to stay within `max_devices`.
    let ran = next.finish();
    assert!(ran.status == 0 || journal.has(&format!("deleted {udid}")), "{ran:#?}");
    let was_shared = journal.has(&format!("VIOLATION shared {udid} "));
    assert!(!was_shared, "promise 8: after {way:?}, `{shape}` was still on its device");
    run.finish();
    true
}

/// A script claims a port and starts a tool on it. Then it is killed, or its claim expires, and the tool goes on.
/// Tells whether the tool got as far as its device.
pub fn abandon_a_tool(mac: &Mac, number: u64, random: &mut fastrand::Rng) -> bool {
    let (label, is_killed) = (format!("abandoned-{number}"), random.bool());
    let options = if is_killed { "--pid $$" } else { "--ttl 1h" };
    let script = format!(
        "exports=$(simbroker claim --env --class port --wait=forever {options}) || exit; eval \"$exports\"
         echo $SIMBROKER_CLAIM_ID $SIMBROKER_UDID; tool {label} {} $SIMBROKER_UDID; true",
        random.u8(..80)
    );
    let mut journal = Journal::from_now(mac);
    let mut script = Running::start(mac.program("/bin/sh").args(["-c", &script]));
    let started = format!("started {label} ");
    until_within(LIMIT, "the tool is at work", || journal.has(&started) || script.has_exited());
    let stdout = script.stdout();
    let Some((claim, port)) = stdout.trim().split_once(' ') else { return false };
    let tool = journal.text.split(&started).nth(1).unwrap().lines().next().unwrap().parse().unwrap();
    if is_killed {
        script.signal(Signal::SIGKILL);
    } else {
        end(mac, "renew --ttl 1ms", claim);
    }
    let mut next = mac.spawn(&format!("run --class port --device {port} -- job after-{label} 0 {{udid}}"));
    until_within(LIMIT, "the next job has tried", || {
        next.stderr().contains("waiting at position") || next.has_exited()
    });
    signal(tool, Signal::SIGTERM);
    until_within(LIMIT, "the next job is done", || next.has_exited());
    next.finish().ok();
    let was_shared = journal.has(&format!("VIOLATION shared {port} "));
    assert!(
        !was_shared,
        "promise 5: a device moved on under its driver, whose script was killed: {is_killed}"
    );
    true
}

/// Another caller's process may be stopped with the write lock for longer than the `command` waits.
fn end(mac: &Mac, command: &str, claim: &str) {
    until_within(LIMIT, command, || {
        let ran = mac.run(&format!("{command} {claim}"));
        assert!(ran.status == 0 || ran.stderr.contains("locked"), "{ran:#?}");
        ran.status == 0
    });
}

/// The end of the fakes' journal. Reading all of it at each look would take most of a long run's time.
struct Journal {
    file: File,
    text: String,
}

impl Journal {
    fn from_now(mac: &Mac) -> Self {
        let mut file = File::open(mac.file("journal")).unwrap();
        file.seek(SeekFrom::End(0)).unwrap();
        Self { file, text: String::new() }
    }

    fn has(&mut self, words: &str) -> bool {
        self.file.read_to_string(&mut self.text).unwrap();
        self.text.contains(words)
    }
}
