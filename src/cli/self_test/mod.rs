//! `doctor --self-test`: trying, on this machine, each thing that simbroker assumes about the system.
//!
//! A check calls the code that a claim calls, or runs real simbroker commands on a `Scratch` state folder. It gives
//! what it saw, or fails with what went wrong. `system` has the checks of processes and files, `tools` those of
//! Xcode and the Android SDK, and `devices` those that make a device.

mod devices;
mod scratch;
mod system;
mod tools;

use std::time::Duration;

use serde_json::{Value, json};

use super::help;
use crate::broker::{Checkup, Verdict};
use crate::error::{Error, Result};
use crate::host::{self, Interrupt, Tool};

const REPORT: &str = "report it, with the output of `simbroker doctor --self-test --json`";
/// For anything but work on a device. It only keeps a check that fails from hanging.
const LIMIT: Duration = Duration::from_secs(15);

/// Gives the findings, and the versions that a bug report needs.
pub fn run(with_device: bool, interrupt: &Interrupt) -> Result<(Checkup, Value)> {
    interrupt.cancel_on_signals();
    let mut checkup = Checkup::default();
    system::check(&mut checkup, interrupt);
    tools::check(&mut checkup, interrupt);
    if with_device {
        devices::check(&mut checkup, interrupt);
    }
    if interrupt.is_cancelled() {
        return Err(Error::interrupted());
    }
    let mut versions = help::versions();
    let system = said("/usr/bin/sw_vers", &[]).or_else(|_| said("uname", &["-sr"]));
    versions["system"] = json!(system.ok());
    versions["arch"] = json!(std::env::consts::ARCH);
    Ok((checkup, versions))
}

/// Adds the outcome of a check, and tells whether it passed.
fn note(
    checkup: &mut Checkup,
    subject: &str,
    outcome: anyhow::Result<String>,
    on_failure: (Verdict, &str),
) -> bool {
    let has_passed = outcome.is_ok();
    match outcome {
        Ok(seen) => checkup.fine(subject, seen),
        Err(cause) => checkup.add(on_failure.0, subject, format!("{cause:#}"), Some(on_failure.1)),
    }
    has_passed
}

/// What a quick program prints, on one line.
fn said(program: &str, arguments: &[&str]) -> anyhow::Result<String> {
    Ok(on_one_line(&Tool::new(program, arguments).run(LIMIT, &|| Ok(()))?.checked()?))
}

fn on_one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Takes out of the findings what a tool may have said about the user: paths, names and secrets.
pub fn redact(checkup: &mut Checkup) {
    let is_secret =
        |name: &str| ["TOKEN", "KEY", "SECRET", "PASS"].iter().any(|it| name.to_uppercase().contains(it));
    let variables =
        std::env::vars_os().map(|(name, value)| [name, value].map(|it| it.to_string_lossy().into_owned()));
    let secrets: Vec<_> = variables
        .filter(|[name, value]| is_secret(name) && value.len() >= 8)
        .map(|[_, value]| value)
        .collect();

    let account = host::user_home().and_then(|home| Some(home.file_name()?.to_string_lossy().into_owned()));
    let machine = host::hostname().split('.').next().map(str::to_owned);
    let names = [std::env::var("USER").ok(), std::env::var("LOGNAME").ok(), account, machine];
    let full_name = host::user_full_name().unwrap_or_default();
    let names: Vec<_> = names
        .iter()
        .flatten()
        .map(String::as_str)
        .chain(full_name.split([' ', ',']))
        .map(as_words)
        .filter(|it| !it.trim().is_empty())
        .collect();

    let redact_word = |word: &str| match as_words(word) {
        words if names.iter().any(|name| words.contains(name)) => "<name>".to_owned(),
        _ => word.to_owned(),
    };
    for finding in &mut checkup.findings {
        let message = secrets.iter().fold(finding.message.clone(), |text, it| text.replace(it, "<secret>"));
        let mut words: Vec<_> = message.split_whitespace().collect();
        // A path may have spaces, so all goes that stands between the first slash and the last.
        let has_slash = |word: &&str| word.contains('/');
        if let (Some(first), Some(last)) =
            (words.iter().position(has_slash), words.iter().rposition(has_slash))
        {
            words.splice(first..=last, ["<path>"]);
        }
        finding.message = words.into_iter().map(redact_word).collect::<Vec<_>>().join(" ");
    }
}

/// With a space for each sign and at both ends, so that `ann` is found in `Ann's` and not in `cannot`.
fn as_words(text: &str) -> String {
    format!(" {} ", text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), " "))
}
