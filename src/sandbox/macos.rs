//! Snippets on macOS itself, each in a Node process of its own.

use std::cell::Cell;
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, path};

use anyhow::{Context, bail};
use tempfile::TempDir;

use super::download::tool_failure;
use super::package::{Package, Pin};
use super::snippet::{
    Details, HostAnswer, MAX_ANSWER_BYTES, Snippet, SnippetEnd, SnippetOutcome, clip_output,
};
use super::verify::Report;
use super::{Check, Sdk, download};
use crate::error::{Code, Result};
use crate::home::Home;
use crate::host;
use crate::host::{CancelCheck, Interrupt, Signal, Tool, ToolOutput};
use crate::model::millis;

/// How long a killed process may take to exit.
const EXIT_LIMIT: Duration = Duration::from_secs(2);

/// A snippet that has been checked, and whose bridge has been fetched.
pub struct NodeRun {
    snippet: Snippet,
    report: Option<Report>,
    node: PathBuf,
    bridge: PathBuf,
}

impl NodeRun {
    pub fn prepare(snippet: Snippet, check: &Check, home: &Home, interrupts: &[&Interrupt]) -> Result<Self> {
        let node = host::find_on_path("node").ok_or_else(|| {
            Code::Device
                .because("macOS snippets need node, which is not on PATH")
                .hint("install Node 20 or later")
        })?;
        let report = snippet.verify.then(|| check.report(&snippet.code, None)).transpose()?;
        Ok(Self { snippet, report, node, bridge: folder(home, &|| check_interrupts(interrupts))? })
    }

    pub fn execute(self, interrupts: &[&Interrupt]) -> Result<SnippetOutcome> {
        let (ending, details) =
            match self.report.as_ref().and_then(|report| SnippetEnd::blocked(&self.snippet, report)) {
                Some(refusal) => {
                    (refusal, Details::Macos { stdout: String::new(), stderr: String::new(), signal: None })
                }
                None => self.in_node(&|| check_interrupts(interrupts))?,
            };
        Ok(SnippetOutcome { ending, details, verify: self.report })
    }

    fn in_node(&self, cancel: &dyn CancelCheck) -> Result<(SnippetEnd, Details)> {
        let folder = self.write_files().context("can't write the snippet to a temporary folder")?;
        let (began, limit) = (Instant::now(), self.snippet.time_limit());
        let runner = folder.path().join("runner.mjs");
        let (pump_ms, limit_ms) = (self.snippet.pump_events_ms.to_string(), millis(limit).to_string());
        let node = Tool::new(&self.node, &[&runner.to_string_lossy(), &pump_ms, &limit_ms]);

        // Killed from here and not by the tool's own deadline, so that what it printed is kept.
        let (child, timed_out) = (Cell::new(None), Cell::new(false));
        let watch = || {
            if let Some(child) = child.get().filter(|_| began.elapsed() >= limit) {
                timed_out.set(true);
                host::signal(child, Signal::SIGKILL);
            }
            cancel.check()
        };
        let record = |process| {
            child.set(Some(process));
            Ok(())
        };
        let ToolOutput { status, stdout, stderr, .. } = node
            .run_recorded(limit + EXIT_LIMIT, &watch, record)
            .map_err(tool_failure("check that node works, and print less"))?;

        if let Ok(cause) = fs::read_to_string(folder.path().join("bridge-failure.txt")) {
            return Err(Code::Device.because(format!("{} did not load: {cause}", NAME)).hint(
                "it needs macOS 13.3 or later on Apple silicon; SIMBROKER_MACOS_BRIDGE can name another version",
            ));
        }
        let signal = status.signal().filter(|_| !timed_out.get()).map(signal_name);
        let ran = began.elapsed();
        let ending = match (&signal, read_answer(&folder.path().join("answer.json"), ran)) {
            (Some(signal), _) => SnippetEnd {
                crashed: true,
                ..SnippetEnd::failure(format!("the snippet crashed with {signal}"), ran)
            },
            (None, Some(ending)) => ending,
            (None, None) if timed_out.get() => SnippetEnd::timeout(limit, "its process group was killed"),
            (None, None) => {
                SnippetEnd::failure(format!("node ended ({status}) before the snippet had a result"), ran)
            }
        };
        Ok((ending, Details::Macos { stdout: clip_output(stdout), stderr: clip_output(stderr), signal }))
    }

    /// The bridge is linked in under its own name, so that the snippet may import it too.
    fn write_files(&self) -> std::io::Result<TempDir> {
        let folder = TempDir::with_prefix("simbroker-snippet-")?;
        fs::write(folder.path().join("runner.mjs"), include_str!("runner.mjs"))?;
        fs::write(folder.path().join("snippet.mjs"), self.snippet.code.as_str())?;
        let link = folder.path().join("node_modules").join(NAME);
        fs::create_dir_all(link.with_file_name(""))?;
        symlink(&self.bridge, link)?;
        Ok(folder)
    }
}

fn read_answer(file: &Path, ran: Duration) -> Option<SnippetEnd> {
    if file.metadata().ok()?.len() > MAX_ANSWER_BYTES as u64 {
        return Some(SnippetEnd::too_large(ran));
    }
    Some(HostAnswer::read(&fs::read(file).ok()?, ran).0)
}

fn signal_name(number: i32) -> String {
    Signal::try_from(number).map_or_else(|_| format!("signal {number}"), |signal| signal.to_string())
}

fn check_interrupts(interrupts: &[&Interrupt]) -> anyhow::Result<()> {
    if interrupts.iter().any(|interrupt| interrupt.is_cancelled()) {
        bail!(Code::Interrupted.because("interrupted"));
    }
    Ok(())
}

pub const NAME: &str = "@nativescript/macos-node-api";
const HINT: &str = "check that npm works, or set SIMBROKER_MACOS_BRIDGE to an unpacked copy of the package";

/// The folder of the unpacked package.
pub fn folder(home: &Home, cancel: &dyn CancelCheck) -> Result<PathBuf> {
    match Package::from_env(Sdk::Macos).folder {
        Some(folder) if folder.is_dir() => {
            Ok(path::absolute(folder).context("can't find the current folder")?)
        }
        Some(other) => Err(Code::Usage
            .because(format!("SIMBROKER_MACOS_BRIDGE names {}, which is not a folder", other.display()))
            .hint(format!("name an unpacked {NAME}, or unset it"))),
        None => {
            let pin = Pin::of(Sdk::Macos);
            download::once(home, &format!("bridge-{}", &pin.sha256[..16]), cancel, |draft| {
                let fetched = pin.fetch(draft, cancel).context("can't install the macOS bridge");
                fetched.map(|()| draft.join("package")).map_err(tool_failure(HINT))
            })
        }
    }
}
