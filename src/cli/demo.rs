//! `simbroker demo`: real simbroker processes, on a make-believe Mac in a temporary folder.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use super::output::{BOLD, DIM, Page};
use super::{Context, output};
use crate::broker::SLEEPING_GC_LOCK;
use crate::error::Code;
use crate::home::Home;
use crate::host;
use crate::host::{Interrupt, Signal};

/// With no budget, since make-believe simulators take none of this machine's memory.
const CONFIG: &str = r#"{"capacity": {"ios": 2}, "keep_devices_seconds": 0, "memory": {"budget_gb": 0}}"#;
/// As much of simctl as the demo needs. Each simulator is a folder, which also holds its data.
const XCRUN: &str = r#"#!/bin/sh
cd "$HOME/simulators" || exit
kind=com.apple.CoreSimulator.SimDeviceType.iPhone-17 runtime=com.apple.CoreSimulator.SimRuntime.iOS-26-0
case $2 in
    iphonesimulator) echo 26.0 ;;
    create) udid=$(printf '00000000-0000-4000-8000-%012d' $$); mkdir "$udid" && echo "$3" >"$udid/name" && echo "$udid" ;;
    boot | bootstatus) : >"$3/booted" ;;
    shutdown) rm -f "$3/booted" ;;
    delete) rm -r "$3" ;;
    list)
        for udid in *; do
            read -r name <"$udid/name" || continue
            [ -e "$udid/booted" ] && state=Booted || state=Shutdown
            all=${all:+$all,}$(printf '{"udid":"%s","name":"%s","state":"%s","deviceTypeIdentifier":"%s"}' "$udid" "$name" $state $kind)
        done
        printf '{"devices":{"%s":[%s]},"runtimes":[{"identifier":"%s","name":"iOS 26.0","version":"26.0",' $runtime "$all" $runtime
        printf '"supportedDeviceTypes":[{"identifier":"%s","name":"iPhone 17"}]}]}' $kind ;;
    *) exit 64 ;;
esac
"#;
const UI_TESTS: &str = r#"#!/bin/sh
cd "$HOME/simulators/$1" || exit
if [ -e user ]; then echo "still logged in as $(cat user)"; else echo "$2" >user; echo "logged in as $2"; fi
"#;
/// The only real programs on the PATH of the demo's commands, so that none of them can find a real device tool.
const UTILITIES: [&str; 5] = ["cat", "mkdir", "rm", "sh", "sleep"];
const PERSONS_UDID: &str = "00000000-0000-4000-8000-000000000000";
/// Time for the reader to take in a step.
const PAUSE: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(20);

pub fn run(context: &Context) -> crate::error::Result<()> {
    context.interrupt.cancel_on_signals();
    Ok(Demo::new(context.interrupt.clone())?.play()?)
}

struct Demo {
    simbroker: PathBuf,
    interrupt: Interrupt,
    jobs: Vec<Child>,
    folder: TempDir,
    /// It keeps out a sleeping `gc`, which could do the work of the one that the demo shows.
    _gc_lock: Option<fs::File>,
}

impl Demo {
    fn new(interrupt: Interrupt) -> Result<Self> {
        let folder = TempDir::with_prefix("simbroker-demo-").context("can't make a temporary folder")?;
        build_mac(folder.path()).context("can't set up the demo's folder")?;
        let home = Home::at(folder.path().join(".simbroker"));
        let _gc_lock = home.lock(SLEEPING_GC_LOCK, Duration::ZERO, || Ok(()))?;
        Ok(Self { simbroker: std::env::current_exe()?, interrupt, jobs: Vec::new(), folder, _gc_lock })
    }

    fn play(&mut self) -> Result<()> {
        self.say("1.", "This make-believe Mac has one simulator, yours. Each git worktree gets a new one.")?;
        self.show("login", &["run", "--", "ui-tests", "{udid}", "ann"])?;
        self.show("search", &["run", "--", "ui-tests", "{udid}", "bob"])?;

        self.say("2.", "A worktree gets its simulator back, with its data.")?;
        self.show("login", &["run", "--", "ui-tests", "{udid}", "ann"])?;

        self.say("3.", "There is room for two at once, so a third job waits.")?;
        for (started, worktree) in ["login", "search", "payments"].into_iter().enumerate() {
            self.start_job(worktree)?;
            self.until(|list| count(list, "claims") + count(list, "waiters") > started)?;
        }
        self.show("", &["list"])?;

        self.say(
            "4.",
            "The first is killed with SIGKILL. There is no daemon, yet the next in line moves up.",
        )?;
        self.kill_first_job()?;
        self.until(|list| count(list, "waiters") == 0 && count(list, "claims") == 2)?;
        self.show("", &["list"])?;
        // Waiting closes a job's input, which ends its `cat`.
        for job in &mut self.jobs {
            job.wait()?;
        }

        self.say("5.", "A job that is cancelled, here by its timeout, leaves no process behind.")?;
        self.show_cancelled_job()?;

        self.say(
            "6.",
            "The worktree search is removed, so its simulator goes too. Yours was never touched.",
        )?;
        fs::remove_dir_all(self.folder.path().join("search"))?;
        self.show("", &["gc"])?;
        self.show("", &["devices", "--class", "ios"])?;
        let files = fs::read_dir(self.folder.path().join("simulators").join(PERSONS_UDID))?;
        ensure!(files.count() == 1, "the person's simulator has been used");
        Ok(())
    }

    fn show_cancelled_job(&self) -> Result<()> {
        let arguments = ["run", "-q", "--timeout", "1s", "--", "sh", "-c", "sleep 600 & echo $!; wait"];
        echo("payments", &arguments, "")?;
        let printed = self.command("payments", &arguments).stderr(std::io::stdout()).output()?.stdout;
        let pid = String::from_utf8_lossy(&printed).trim().parse().context("the job printed no pid")?;
        ensure!(host::identify(pid).is_none(), "process {pid} outlived its job");
        output::print(&format!("Process {pid}, which the job had put in the background, is gone too.\n\n"))?;
        self.pause(PAUSE)
    }

    /// Nothing of the real environment is passed on but how to print, so no real state, SDK or claim is in reach.
    fn command(&self, worktree: &str, arguments: &[&str]) -> Command {
        let home = self.folder.path();
        let style = std::env::vars_os().filter(|(name, _)| name == "TERM" || name == "NO_COLOR");
        let mut command = Command::new(&self.simbroker);
        command.args(arguments).current_dir(home.join(worktree));
        host::detach(command.env_clear().envs(style).env("HOME", home).env("PATH", home.join("bin")));
        command
    }

    fn start_job(&mut self, worktree: &str) -> Result<()> {
        let arguments = ["run", "--", "cat"];
        echo(worktree, &arguments, " &")?;
        self.jobs
            .push(self.command(worktree, &arguments).stdin(Stdio::piped()).stderr(Stdio::null()).spawn()?);
        Ok(())
    }

    /// Its `run` goes first, or that would see the command's death and release in good order.
    fn kill_first_job(&mut self) -> Result<()> {
        let pid = self.list()?["claims"][0]["pid"].as_i64();
        let command =
            pid.and_then(|pid| host::identify(pid as i32)).context("the first job holds nothing")?;
        let run = &mut self.jobs[0];
        // Waiting would close the command's input, and end it early.
        let _input = run.stdin.take();
        run.kill()?;
        run.wait()?;
        host::signal(command, Signal::SIGKILL);
        Ok(())
    }

    fn list(&self) -> Result<Value> {
        let list = self.command("", &["list", "--json"]).output()?;
        serde_json::from_slice(&list.stdout)
            .with_context(|| String::from_utf8_lossy(&list.stderr).into_owned())
    }

    fn until(&self, holds: impl Fn(&Value) -> bool) -> Result<()> {
        let began = Instant::now();
        while !holds(&self.list()?) {
            ensure!(began.elapsed() < TIMEOUT, "the demo's jobs have stalled");
            self.pause(Duration::from_millis(20))?;
        }
        Ok(())
    }

    fn show(&self, worktree: &str, arguments: &[&str]) -> Result<()> {
        echo(worktree, arguments, "")?;
        let status = self.command(worktree, arguments).stderr(std::io::stdout()).status()?;
        ensure!(status.success(), "the demo's `simbroker {}` failed", arguments[0]);
        self.pause(PAUSE)?;
        Ok(output::print("\n")?)
    }

    fn say(&self, step: &str, text: &str) -> Result<()> {
        let mut page = Page::default();
        page.tagged(BOLD, step, text);
        output::print(&page.fitting(std::io::stdout()).0)?;
        self.pause(PAUSE / 2)
    }

    fn pause(&self, span: Duration) -> Result<()> {
        std::thread::sleep(span);
        ensure!(!self.interrupt.is_cancelled(), Code::Interrupted.because("interrupted"));
        Ok(())
    }
}

impl Drop for Demo {
    /// The jobs go before the folder does.
    fn drop(&mut self) {
        for job in &mut self.jobs {
            let _ = job.kill().and_then(|()| job.wait());
        }
    }
}

/// Fills a home folder with the config, the make-believe tools, the person's simulator and three worktrees.
fn build_mac(home: &Path) -> Result<()> {
    let (state, bin, persons) =
        (home.join(".simbroker"), home.join("bin"), home.join("simulators").join(PERSONS_UDID));
    let worktrees = ["login", "search", "payments"].map(|name| home.join(name).join(".git"));
    [&state, &bin, &persons].into_iter().chain(&worktrees).try_for_each(fs::create_dir_all)?;
    fs::write(Home::at(&state).config(), CONFIG)?;
    fs::write(persons.join("name"), "My iPhone\n")?;
    for (name, script) in [("xcrun", XCRUN), ("ui-tests", UI_TESTS)] {
        fs::write(bin.join(name), script)?;
        fs::set_permissions(bin.join(name), fs::Permissions::from_mode(0o755))?;
    }
    for name in UTILITIES {
        let program = host::find_on_path(name).with_context(|| format!("{name} is not on PATH"))?;
        symlink(std::path::absolute(program)?, bin.join(name))?;
    }
    Ok(())
}

fn echo(folder: &str, arguments: &[&str], suffix: &str) -> Result<()> {
    let line = shlex::try_join(arguments.iter().copied())?;
    Ok(output::print(&format!("{DIM}{folder}$ simbroker {line}{suffix}{DIM:#}\n"))?)
}

fn count(list: &Value, field: &str) -> usize {
    list[field].as_array().map_or(0, Vec::len)
}
