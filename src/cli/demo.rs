//! `simbroker demo`: real simbroker processes, competing for declared devices in a temporary folder.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use super::context::Context;
use super::output::{self, BOLD, DIM, Page};
use crate::error::Code;
use crate::home::Home;
use crate::host::{self, Interrupt, Signal};

const CONFIG: &str = r#"{"devices": {"phone": ["phone-1", "phone-2", "phone-3"]}, "capacity": {"phone": 2}}"#;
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
}

impl Demo {
    fn new(interrupt: Interrupt) -> Result<Self> {
        let folder = TempDir::with_prefix("simbroker-demo-").context("can't make a temporary folder")?;
        std::fs::write(Home::at(folder.path()).config(), CONFIG).context("can't write the demo's config")?;
        Ok(Self { simbroker: std::env::current_exe()?, interrupt, jobs: Vec::new(), folder })
    }

    fn play(&mut self) -> Result<()> {
        self.say("1.", "Three make-believe phones, room for two at once, and four jobs that each want one.")?;
        let labels = ["ci-job", "agent-1", "agent-2", "terminal"];
        for (started, label) in labels.into_iter().enumerate() {
            self.start_job(label)?;
            self.until(|list| count(list, "claims") + count(list, "waiters") > started)?;
        }
        self.show(&["list", "--class", "phone"])?;

        self.say("2.", "A caller that won't wait is told who is in the way.")?;
        self.show(&["claim", "--class", "phone"])?;

        self.say(
            "3.",
            "ci-job is killed with SIGKILL. There is no daemon, yet its phone goes to the next in line.",
        )?;
        self.kill_first_job()?;
        self.until(|list| count(list, "waiters") == 1)?;
        self.show(&["list", "--class", "phone"])?;

        self.say("4.", "The others finish, and the history has it all.")?;
        // Waiting closes a job's input, which ends its `cat`.
        self.jobs[1].wait()?;
        self.until(|list| count(list, "waiters") == 0)?;
        for job in &mut self.jobs {
            job.wait()?;
        }
        self.show(&["history"])?;

        self.say("5.", "A job that is cancelled, here by its timeout, leaves nothing behind on its phone.")?;
        self.show_cancelled_job()?;

        self.say("6.", "Each git worktree gets its own phone back, with its app still installed.")?;
        for worktree in ["login", "search", "search", "login"] {
            self.show_job_in(worktree)?;
        }
        Ok(())
    }

    fn show_cancelled_job(&self) -> Result<()> {
        let script = "sleep 600 & echo $!; wait";
        let arguments = ["run", "--class", "phone", "--timeout", "1s", "--", "sh", "-c", script];
        echo("", &arguments, "")?;
        let printed = self.command(&arguments).stderr(std::io::stdout()).output()?.stdout;
        let pid = String::from_utf8_lossy(&printed).trim().parse().context("the job printed no pid")?;
        ensure!(host::identify(pid).is_none(), "process {pid} outlived its job");
        output::print(&format!("Process {pid}, which the job had put in the background, is gone too.\n\n"))?;
        self.pause(PAUSE)
    }

    fn show_job_in(&self, worktree: &str) -> Result<()> {
        let folder = self.folder.path().join(worktree);
        std::fs::create_dir_all(folder.join(".git"))?;
        let arguments = ["run", "-q", "--class", "phone", "--", "echo", "testing on {udid}"];
        echo(worktree, &arguments, "")?;
        self.command(&arguments).current_dir(folder).status()?;
        self.pause(PAUSE / 2)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.simbroker);
        host::detach(command.args(arguments).env("SIMBROKER_HOME", self.folder.path()));
        // Whatever worktree or claim the demo was started in is no part of it.
        command
            .current_dir(self.folder.path())
            .env_remove("SIMBROKER_WORKSPACE")
            .env_remove("SIMBROKER_USE_CLAIM");
        command
    }

    fn start_job(&mut self, label: &str) -> Result<()> {
        let arguments = ["run", "--class", "phone", "--label", label, "--", "cat"];
        echo("", &arguments, " &")?;
        self.jobs.push(self.command(&arguments).stdin(Stdio::piped()).stderr(Stdio::null()).spawn()?);
        Ok(())
    }

    /// Its `run` goes first, or that would see the command's death and release in good order.
    fn kill_first_job(&mut self) -> Result<()> {
        let pid = self.list()?["claims"][0]["pid"].as_i64();
        let command = pid.and_then(|pid| host::identify(pid as i32)).context("ci-job holds nothing")?;
        let run = &mut self.jobs[0];
        // Waiting would close the command's input, and end it early.
        let _input = run.stdin.take();
        run.kill()?;
        run.wait()?;
        host::signal(command, Signal::SIGKILL);
        Ok(())
    }

    fn list(&self) -> Result<Value> {
        let list = self.command(&["list", "--class", "phone", "--json"]).output()?;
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

    fn show(&self, arguments: &[&str]) -> Result<()> {
        echo("", arguments, "")?;
        self.command(arguments).stderr(std::io::stdout()).status()?;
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

fn echo(folder: &str, arguments: &[&str], suffix: &str) -> Result<()> {
    let line = shlex::try_join(arguments.iter().copied())?;
    Ok(output::print(&format!("{DIM}{folder}$ simbroker {line}{suffix}{DIM:#}\n"))?)
}

fn count(list: &Value, field: &str) -> usize {
    list[field].as_array().map_or(0, Vec::len)
}
