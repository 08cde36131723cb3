//! The checks of what `host` and `store` rely on: clocks, processes, pipes, locks, ports and shells.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::scratch::Scratch;
use super::{LIMIT, REPORT, note, said};
use crate::aim::StandIns;
use crate::broker::{Checkup, Verdict};
use crate::host::{self, Interrupt, Machine, ThisMachine, WakePipe};
use crate::model::{Liveness, WaiterId, brief, listed};
use crate::store::Store;

const CLASS: &str = "probe";
/// The one device of that class. It is only a name.
const DEVICE: &str = "self-test-probe";
const MOMENT: Duration = Duration::from_millis(50);

type Check = fn(&Scratch) -> Result<String>;

pub fn check(checkup: &mut Checkup, interrupt: &Interrupt) {
    let outside = format!("run the self-test outside any agent's sandbox. If you did, {REPORT}");
    let local = format!("see that TMPDIR is on a local disk. If it is, {REPORT}");
    let sqlite3_fix = "only your own queries need it; they take SQLite 3.39 or later";
    let shells_fix =
        "keep ZDOTDIR and BASH_ENV as they are in your login files, or start no login shell in a job";
    let checks: [(&str, Check, _); 9] = [
        ("clock", clock, (Verdict::Problem, &*outside)),
        ("processes", processes, (Verdict::Problem, &outside)),
        ("drivers", drivers, (Verdict::Problem, &outside)),
        ("jobs", jobs, (Verdict::Problem, &outside)),
        ("waking", waking, (Verdict::Problem, &local)),
        ("locks", locks, (Verdict::Problem, &local)),
        ("ports", ports, (Verdict::Problem, &outside)),
        ("sqlite3", sqlite3, (Verdict::Warning, sqlite3_fix)),
        ("shells", shells, (Verdict::Problem, shells_fix)),
    ];
    // With both classes closed, no device tool is run.
    let config = json!({ "capacity": { "ios": 0, "android": 0 }, "devices": { CLASS: [DEVICE] } });
    for (subject, check, on_failure) in checks.into_iter().take_while(|_| !interrupt.is_cancelled()) {
        note(checkup, subject, Scratch::new(&config, interrupt).and_then(|it| check(&it)), on_failure);
    }
}

fn machine(scratch: &Scratch) -> ThisMachine {
    ThisMachine { wake_pipes: scratch.home.wake_pipes() }
}

fn clock(scratch: &Scratch) -> Result<String> {
    const TOLERANCE: Duration = Duration::from_secs(1);
    let before = machine(scratch).now();
    let shell = scratch.start_shell("")?;
    let after = machine(scratch).now();
    ensure!(before.boot.is_some(), "this boot has no id, so a restart would not end claims");
    ensure!(after.awake > before.awake, "the clock of time awake stands still");
    let started = shell.process.and_then(host::started_at).context("a process has no start time")?;
    let error = before.wall.since(started).max(started.since(after.wall));
    ensure!(error < TOLERANCE, "a process's start time is {} off the clock", brief(error));
    Ok("this boot has an id, and start times agree with the clock".to_owned())
}

fn processes(scratch: &Scratch) -> Result<String> {
    let server = scratch.start(scratch.simbroker(&["mcp"]))?;
    let shell = scratch.start_shell("")?;
    let programs = machine(scratch).programs().context("other processes can't be seen from here")?;
    let [server, shell] =
        [&server, &shell].map(|helper| programs.iter().find(|it| Some(it.process) == helper.process));
    let (server, shell) = server.zip(shell).context("a child is missing from the process table")?;
    ensure!(server.parent == host::me().pid && server.leads_session, "a child's parent or session is wrong");
    let has_arguments =
        || host::invocation(server.process).is_some_and(|it| it.simbroker_command() == Some("mcp"));
    scratch.until(LIMIT, "a child's arguments can't be read", has_arguments)?;
    ensure!(server.invocation.variable("SIMBROKER_HOME").is_some(), "a child's environment can't be read");
    Ok(match shell.invocation.variable("SIMBROKER_HOME") {
        Some(_) => "arguments and environments can be read, the system shell's too".to_owned(),
        None => {
            "arguments and environments can be read, but the system shell's environment is hidden".to_owned()
        }
    })
}

fn drivers(scratch: &Scratch) -> Result<String> {
    let holder = scratch.start_shell("")?;
    let claim = scratch.json(&["claim", "--class", CLASS, "--pid", &holder.child.id().to_string()])?;
    let driver = scratch.start_shell(DEVICE)?;
    drop(holder);
    let id = claim["claim_id"].as_str().unwrap_or_default();
    scratch
        .json(&["check", id])
        .context("a claim ended with its holder, while a program was driving its device")?;
    let waiter = scratch.start(scratch.simbroker(&["claim", "--class", CLASS, "--wait=forever"]))?;
    scratch.until(LIMIT, "a request did not queue", || !waiter.stderr().is_empty())?;
    drop(driver);
    scratch.finish(waiter, LIMIT).context("a waiter did not get the device once its driver had gone")?;
    Ok("a program that drives a device keeps a dead holder's claim, and then a waiter gets it".to_owned())
}

fn jobs(scratch: &Scratch) -> Result<String> {
    // The orphan is a simbroker, since macOS may hide the environment by which an orphaned shell would be known.
    const SCRIPT: &str = r#"exec 3<&0; ("$0" mcp <&3 & echo $!); (read -r line) <&3 & echo $!; wait"#;
    let mut command =
        scratch.simbroker(&["run", "--class", CLASS, "--no-aim", "--", "/bin/sh", "-c", SCRIPT]);
    command.arg(&scratch.program);
    let mut run = scratch.start(command)?;
    scratch.until(LIMIT, "a job did not start", || run.stdout().lines().count() == 2)?;
    let members: Vec<_> = run.stdout().lines().filter_map(|pid| host::identify(pid.parse().ok()?)).collect();
    ensure!(members.len() == 2, "a job's processes ended by themselves: {}", run.stderr());
    let has_executed =
        || host::invocation(members[0]).is_none_or(|it| it.arguments.get(1).is_some_and(|it| it == "mcp"));
    scratch.until(LIMIT, "a job's program did not start", has_executed)?;
    ensure!(
        members.iter().all(|it| it.start.is_some()),
        "a job's processes can't be seen, and so can't be ended"
    );

    scratch.json(&["revoke", DEVICE])?;
    scratch.until(LIMIT, "`run` outlived its revoked claim", || run.status().is_some())?;
    for (member, name) in members.into_iter().zip(["an orphan", "a child"]) {
        ensure!(host::liveness(member) == Liveness::Gone, "{name} outlived its revoked job");
    }
    let status = run.status().and_then(|status| status.code());
    ensure!(status == Some(143), "a revoked `run` did not exit as its command did: {}", run.stderr());
    Ok("revoking a job ends its command, a child and an orphan".to_owned())
}

fn waking(scratch: &Scratch) -> Result<String> {
    let (waiter, interrupt) = (WaiterId::random(), &scratch.interrupt);
    let path = scratch.home.wake_pipes().join(waiter.as_str());
    crate::home::create_private(&scratch.home.wake_pipes())?;
    let pipe = WakePipe::create(path.clone()).context("can't make a named pipe")?;
    machine(scratch).wake(&waiter);
    ensure!(pipe.sleep(&[], interrupt, LIMIT), "a waiter is not woken through its pipe");

    let mut holder = scratch.start_shell("")?;
    let watched = Vec::from_iter(holder.process);
    ensure!(!pipe.sleep(&watched, interrupt, MOMENT), "a waiter is woken for no reason");
    let input = holder.child.stdin.take();
    let was_woken = std::thread::scope(|scope| {
        // The holder must exit during the sleep, and not before it.
        scope.spawn(move || {
            std::thread::sleep(5 * MOMENT);
            drop(input);
        });
        pipe.sleep(&watched, interrupt, LIMIT / 3)
    });
    ensure!(was_woken, "a waiter is not woken by a holder's exit");

    WakePipe::mark_held_up(&path);
    ensure!(
        WakePipe::is_held_up(&path),
        "a pipe keeps no access time, so a full disk would cost waiters their places"
    );
    Ok("a waiter is woken through its pipe and by a holder's exit, and can mark its pipe".to_owned())
}

fn locks(scratch: &Scratch) -> Result<String> {
    let store = Store::open(&scratch.home)?;
    let lock = store.lock()?;
    // SQLite's lock alone would keep the writer below waiting.
    let is_folder_locked = std::fs::File::open(scratch.home.folder())?.try_lock().is_err();
    ensure!(is_folder_locked, "a folder can be locked twice");
    let mut writer = scratch.start(scratch.simbroker(&["pause"]))?;
    let is_over = || writer.status().is_some() || writer.stderr().contains("waiting for the database");
    scratch.until(LIMIT, "a second writer hangs", is_over)?;
    ensure!(writer.status().is_none(), "a second writer did not wait for the lock: {}", writer.stderr());
    drop(lock);
    scratch.finish(writer, LIMIT)?;
    Ok("a folder can be locked, and a second writer waits its turn".to_owned())
}

fn ports(scratch: &Scratch) -> Result<String> {
    for address in [Ipv4Addr::LOCALHOST, Ipv4Addr::UNSPECIFIED] {
        let listener =
            TcpListener::bind((address, 0)).with_context(|| format!("can't listen on {address}"))?;
        let is_seen = machine(scratch).has_listener(listener.local_addr()?.port());
        ensure!(is_seen, "a port that is in use on {address} looks free");
    }
    Ok("a port that is in use is seen to be, on the loopback address and on all addresses".to_owned())
}

fn sqlite3(scratch: &Scratch) -> Result<String> {
    const QUERY: &str = "SELECT udid FROM active_claims JOIN claim_history USING (udid) \
        JOIN known_devices USING (udid) JOIN event_log USING (udid) WHERE kind = 'claimed'";
    let version = said("sqlite3", &["-version"])?;
    let name = format!("sqlite3 {}", version.split(' ').next().unwrap_or_default());
    scratch.json(&["claim", "--class", CLASS])?;
    let start = |arguments: &[&str]| {
        let mut command = scratch.command("sqlite3", &["-batch", "-init", "/dev/null"]);
        command.arg(scratch.home.database()).args(arguments);
        scratch.start(command)
    };
    let rows = scratch.finish(start(&["-readonly", QUERY])?, LIMIT);
    ensure!(
        rows.with_context(|| format!("{name} can't read the views"))?.trim() == DEVICE,
        "{name} misses a claim"
    );

    // Only another process's lock can be asked about, so this also tries how a holder is named.
    let mut locker = start(&[])?;
    locker.child.stdin.iter_mut().try_for_each(|input| input.write_all(b"BEGIN IMMEDIATE;\nSELECT 1;\n"))?;
    scratch.until(LIMIT, &format!("{name} can't lock the database"), || !locker.stdout().is_empty())?;
    let mut writer = scratch.start(scratch.simbroker(&["pause"]))?;
    let holder = format!("process {}", locker.child.id());
    scratch
        .until(LIMIT, "a writer hangs", || writer.status().is_some() || writer.stderr().contains(&holder))?;
    ensure!(writer.stderr().contains(&holder), "a writer can't tell that {name} has locked the database");
    Ok(format!("{name} reads the views, and is named when it locks the database"))
}

/// They read the user's own login files, which is where the PATH may be set anew.
fn shells(scratch: &Scratch) -> Result<String> {
    let stand_ins = StandIns::of(&scratch.home);
    stand_ins.install()?;
    let ours = stand_ins.start_up_path("xcrun");
    let shells: Vec<_> =
        ["zsh", "bash"].into_iter().filter(|shell| host::find_on_path(shell).is_some()).collect();
    for shell in &shells {
        let mut command = scratch.command(shell, &["-lc", "echo; command -v xcrun; true"]);
        command.envs(stand_ins.variables());
        let mut login = scratch.start(command)?;
        drop(login.child.stdin.take());
        // What login files print may be private, so it is never quoted.
        let printed =
            scratch.finish(login, LIMIT).ok().with_context(|| format!("a login {shell} fails or hangs"))?;
        ensure!(
            printed.lines().any(|line| ours.as_os_str() == line),
            "a login {shell} goes round the stand-ins"
        );
    }
    Ok(match &shells[..] {
        [] => "neither zsh nor bash is on the PATH".to_owned(),
        shells => format!("the stand-ins stay first on the PATH of a login shell: {}", listed(shells)),
    })
}
