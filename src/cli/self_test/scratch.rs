//! A state folder of the self-test's own, and the programs that it runs on it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use super::{LIMIT, on_one_line};
use crate::aim::CHAINED;
use crate::broker::SLEEPING_GC_LOCK;
use crate::error::Code;
use crate::home::Home;
use crate::host::{self, Interrupt, Signal};
use crate::model::Process;

pub struct Scratch {
    pub home: Home,
    pub interrupt: Interrupt,
    pub program: PathBuf,
    folder: TempDir,
    /// While it is held, no sleeping `gc` starts, which could write in the folder as that is being removed.
    _gc_lock: Option<File>,
}

impl Scratch {
    pub fn new(config: &Value, interrupt: &Interrupt) -> Result<Self> {
        let folder = TempDir::with_prefix("simbroker-self-test-").context("can't make a temporary folder")?;
        let home = Home::at(folder.path().join("state"));
        home.create()?;
        fs::write(home.config(), config.to_string())?;
        let _gc_lock = home.lock(SLEEPING_GC_LOCK, Duration::ZERO, || Ok(()))?;
        Ok(Self { home, interrupt: interrupt.clone(), program: std::env::current_exe()?, folder, _gc_lock })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// It has the user's environment, less what would tie it to a real claim, job or workspace. Ctrl-C doesn't
    /// reach it, so the self-test can tidy up in order.
    pub fn command(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        for (name, _) in std::env::vars_os() {
            let names_start_up_files = CHAINED.iter().any(|(_, keeper, _)| name == *keeper);
            if name.as_encoded_bytes().starts_with(b"SIMBROKER_") && !names_start_up_files {
                command.env_remove(name);
            }
        }
        command.args(arguments).current_dir(self.folder()).env("SIMBROKER_HOME", self.home.folder());
        host::detach(command.env("SIMBROKER_WORKSPACE", "none"));
        command
    }

    pub fn simbroker(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(&self.program, arguments);
        command.arg0("simbroker");
        command
    }

    /// Runs a simbroker command to its end, whatever signal comes.
    pub fn json(&self, arguments: &[&str]) -> Result<Value> {
        self.json_with_stderr(arguments).map(|(answer, _)| answer)
    }

    pub fn json_with_stderr(&self, arguments: &[&str]) -> Result<(Value, String)> {
        let output = self.simbroker(arguments).arg("--json").output()?;
        let errors = String::from_utf8_lossy(&output.stderr).into_owned();
        if !output.status.success() {
            let last: Value =
                serde_json::from_str(errors.lines().last().unwrap_or_default()).unwrap_or_default();
            let cause = last["error"]["message"].as_str().map_or_else(|| on_one_line(&errors), str::to_owned);
            let is_no_match = last["error"]["code"] == "no_match";
            bail!(if is_no_match { Code::NoMatch } else { Code::Internal }.because(cause));
        }
        Ok((serde_json::from_slice(&output.stdout)?, errors))
    }

    pub fn start(&self, mut command: Command) -> Result<Helper> {
        let (stdout, stderr) = (NamedTempFile::new_in(self.folder())?, NamedTempFile::new_in(self.folder())?);
        let child = command.stdin(Stdio::piped()).stdout(stdout.reopen()?).stderr(stderr.reopen()?).spawn();
        let child = child.with_context(|| format!("can't start {}", command.get_program().display()))?;
        Ok(Helper { process: host::identify(child.id() as i32), child, stdout, stderr })
    }

    /// A shell with this argument, which has started by now, and lives until it is dropped.
    pub fn start_shell(&self, argument: &str) -> Result<Helper> {
        let shell = self.start(self.command("/bin/sh", &["-c", "echo up; read -r line", "sh", argument]))?;
        self.until(LIMIT, "a shell did not start", || !shell.stdout().is_empty()).map(|()| shell)
    }

    /// Waits for the helper to succeed, and gives what it printed.
    pub fn finish(&self, mut helper: Helper, limit: Duration) -> Result<String> {
        self.until(limit, "a command did not finish", || helper.status().is_some())?;
        ensure!(helper.status().is_some_and(|status| status.success()), on_one_line(&helper.stderr()));
        Ok(helper.stdout())
    }

    pub fn until(&self, limit: Duration, failure: &str, mut holds: impl FnMut() -> bool) -> Result<()> {
        let began = Instant::now();
        while !holds() {
            if began.elapsed() > limit || self.interrupt.is_cancelled() {
                bail!("{failure}");
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }
}

/// A program that is ended when this is dropped.
pub struct Helper {
    pub child: Child,
    /// There is none if it had exited before it could be looked at.
    pub process: Option<Process>,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Helper {
    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

impl Drop for Helper {
    fn drop(&mut self) {
        // Whatever it has started reads this too, and so ends even where it can't be seen.
        drop(self.child.stdin.take());
        if let Some(process) = self.process.filter(|process| process.start.is_some()) {
            host::signal(process, Signal::SIGTERM);
            host::await_exit(process, LIMIT);
        }
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
