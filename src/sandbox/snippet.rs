//! What a caller asks to have run, and what became of it. The same fields come over HTTP and MCP, and
//! from the command line.

use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::Sdk;
use super::verify::{OsVersion, Report, Severity};
use crate::error::{Code, Result};
use crate::model::{DeviceId, brief, millis, parse_duration};

pub const MAX_CODE_BYTES: usize = 1 << 20;
/// Room for the longest code with every byte escaped as `\u0000`.
pub const MAX_MESSAGE_BYTES: usize = 8 * MAX_CODE_BYTES;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Snippet {
    #[serde(default)]
    pub platform: Sdk,
    /// For ios, the body of an async function: `return` the result. For macos, an ES module: `export default` it.
    #[schemars(with = "String")]
    pub code: SourceCode,
    /// For ios: first dismiss what is presented, and empty the stage. Globals stay.
    #[serde(default)]
    pub reset: bool,
    /// How long the snippet may run. The default is 15000.
    #[serde(rename = "timeout_ms")]
    #[schemars(with = "Option<u64>")]
    pub timeout: Option<Timeout>,
    /// For macos: keep Cocoa's run loop going while the module runs, and for this long after.
    #[serde(default, deserialize_with = "whole_millis")]
    pub pump_events_ms: u32,
    /// Check the snippet first, and don't run it if the check finds an error.
    #[serde(default = "yes")]
    pub verify: bool,
    /// Run it whatever the check finds.
    #[serde(default)]
    pub force: bool,
    /// For ios: how long to queue if a simulator must be claimed and none is free.
    #[serde(default, skip_serializing)]
    pub wait_seconds: f64,
}

fn yes() -> bool {
    true
}

/// Some JSON writers give 5000 as `5000.0`.
fn whole_millis<'de, D: Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
    let number = f64::deserialize(from)?;
    let is_whole = number >= 0.0 && number.fract() == 0.0;
    is_whole
        .then_some(number as u32)
        .ok_or_else(|| D::Error::custom("expected a whole number of milliseconds"))
}

impl Snippet {
    /// How long it may take, pumping included.
    pub fn time_limit(&self) -> Duration {
        let pumping = if self.platform == Sdk::Macos { self.pump_events_ms } else { 0 };
        self.timeout.unwrap_or(Timeout::DEFAULT).0 + Duration::from_millis(pumping.into())
    }
}

/// JavaScript of at most 1 MiB.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct SourceCode(String);

impl SourceCode {
    pub fn from_utf8(bytes: Vec<u8>) -> Result<Self> {
        if bytes.len() > MAX_CODE_BYTES {
            return Err(Code::Usage.because("the code is over the limit of 1 MiB").hint("send less at once"));
        }
        String::from_utf8(bytes).map(Self).map_err(|cause| {
            Code::Usage.because(format!("the code is not UTF-8: {cause}")).hint("save it as UTF-8")
        })
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for SourceCode {
    type Error = crate::error::Error;

    fn try_from(code: String) -> Result<Self> {
        Self::from_utf8(code.into_bytes())
    }
}

/// In JSON it is a number of milliseconds.
#[derive(Clone, Copy, Serialize)]
#[serde(into = "u64")]
pub struct Timeout(Duration);

impl Timeout {
    const DEFAULT: Self = Self(Duration::from_secs(15));
    const LONGEST: Duration = Duration::from_mins(10);

    fn new(span: Duration) -> Result<Self, String> {
        if !(Duration::from_millis(1)..=Self::LONGEST).contains(&span) {
            return Err(format!("a timeout is from 1ms to {}", brief(Self::LONGEST)));
        }
        Ok(Self(span))
    }
}

impl<'de> Deserialize<'de> for Timeout {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::new(Duration::from_millis(whole_millis(from)?.into())).map_err(D::Error::custom)
    }
}

impl From<Timeout> for u64 {
    fn from(timeout: Timeout) -> Self {
        timeout.0.as_millis() as Self
    }
}

impl FromStr for Timeout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::new(parse_duration(text)?)
    }
}

/// A result, its logs and its error together, as JSON.
pub const MAX_ANSWER_BYTES: usize = 4 << 20;
/// For the logs, stdout and stderr, each.
const MAX_LOG_BYTES: usize = 256 << 10;
const MAX_RESULT_DEPTH: usize = 64;
const CUT: &str = "[cut at the limit of 256 KiB]";

#[derive(Serialize, JsonSchema)]
pub struct SnippetOutcome {
    #[serde(flatten)]
    pub ending: SnippetEnd,
    #[serde(flatten)]
    pub details: Details,
    /// The static check's report, unless the check was turned off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<Report>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct SnippetEnd {
    pub ok: bool,
    pub result: Value,
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stack: Option<String>,
    pub crashed: bool,
    pub timed_out: bool,
    /// How long it ran.
    pub ms: i64,
    /// Says that the host app was relaunched since the last snippet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Details {
    Ios {
        logs: Vec<String>,
        /// Null if the check stopped the snippet before a simulator was claimed.
        simulator: Option<SandboxDevice>,
        /// Where to watch the simulator in a browser.
        #[serde(skip_serializing_if = "Option::is_none")]
        simdeck_url: Option<String>,
    },
    Macos {
        stdout: String,
        stderr: String,
        /// What it crashed with, such as SIGSEGV.
        signal: Option<String>,
    },
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct SandboxDevice {
    pub udid: DeviceId,
    pub name: String,
    /// Such as "iOS 18.2".
    pub runtime: String,
}

/// What the host app, or the runner in Node, says of a snippet.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct HostAnswer {
    ok: bool,
    result: Value,
    error: Option<String>,
    stack: Option<String>,
    ms: f64,
    logs: Vec<String>,
}

/// How a snippet ended, and what it logged.
pub type Finished = (SnippetEnd, Vec<String>);

impl SnippetOutcome {
    /// The outcome of an iOS snippet that this report stops, for when no simulator has been claimed yet.
    pub fn blocked(snippet: &Snippet, report: Report) -> Option<Self> {
        let details = Details::Ios { logs: Vec::new(), simulator: None, simdeck_url: None };
        Some(Self { ending: SnippetEnd::blocked(snippet, &report)?, details, verify: Some(report) })
    }
}

impl SandboxDevice {
    pub fn os_version(&self) -> Option<OsVersion> {
        self.runtime.parse().ok()
    }
}

impl SnippetEnd {
    /// The failure of a snippet that this report keeps from running, if it does.
    pub fn blocked(snippet: &Snippet, report: &Report) -> Option<Self> {
        let error =
            report.findings.iter().find(|finding| finding.severity == Severity::Error && !snippet.force)?;
        let message = format!("not run without force, because of line {}: {}", error.line, error.message);
        Some(Self::failure(message, Duration::ZERO))
    }

    pub fn failure(error: impl Into<String>, ran: Duration) -> Self {
        Self { error: Some(error.into()), ms: millis(ran), ..Self::default() }
    }

    pub fn timeout(limit: Duration, consequence: &str) -> Self {
        let error =
            format!("the snippet timed out after {}; {consequence}", humantime::format_duration(limit));
        Self { timed_out: true, ..Self::failure(error, limit) }
    }

    pub fn too_large(ran: Duration) -> Self {
        Self::failure(
            "the snippet ran, but its result and logs are over the limit of 4 MiB; return less",
            ran,
        )
    }
}

impl HostAnswer {
    pub fn read(json: &[u8], ran: Duration) -> Finished {
        let failure =
            |cause: String| SnippetEnd::failure(format!("the snippet ran, but its result {cause}"), ran);
        let too_deep = || failure(format!("is nested over the limit of {MAX_RESULT_DEPTH} levels"));
        match serde_json::from_slice(&replace_lone_surrogates(json)) {
            Ok(Self { result, logs, .. }) if depth(&result) > MAX_RESULT_DEPTH => {
                (too_deep(), clip_logs(logs))
            }
            Ok(Self { ok, result, error, stack, ms, logs }) => (
                SnippetEnd { ok, result, error, stack, ms: ms.round() as i64, ..SnippetEnd::default() },
                clip_logs(logs),
            ),
            Err(cause) if cause.to_string().starts_with("recursion limit") => (too_deep(), Vec::new()),
            Err(cause) => (failure(format!("can't be read: {cause}")), Vec::new()),
        }
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// JavaScript writes half an emoji as an escape such as `\ud83d`, which no Rust string can hold.
fn replace_lone_surrogates(json: &[u8]) -> Vec<u8> {
    let mut replaced = json.to_vec();
    let unit_at = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let mut at = 0;
    while let Some(&byte) = json.get(at) {
        at += match unit_at(at) {
            Some(0xd800..0xdc00) if matches!(unit_at(at + 6), Some(0xdc00..0xe000)) => 12,
            Some(0xd800..0xe000) => {
                replaced[at..at + 6].copy_from_slice(b"\\ufffd");
                6
            }
            _ if byte == b'\\' => 2,
            _ => 1,
        };
    }
    replaced
}

fn clip_logs(logs: Vec<String>) -> Vec<String> {
    let (mut kept, mut room) = (Vec::new(), MAX_LOG_BYTES);
    for line in logs {
        if line.len() >= room {
            kept.push(cut(line, room));
            break;
        }
        room -= line.len() + 1;
        kept.push(line);
    }
    kept
}

pub fn clip_output(text: String) -> String {
    if text.len() > MAX_LOG_BYTES { cut(text, MAX_LOG_BYTES) } else { text }
}

fn cut(mut text: String, length: usize) -> String {
    text.truncate(text.floor_char_boundary(length));
    text + CUT
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_half_a_surrogate_pair_is_replaced() {
        let json = br#"{"ok":true,"result":"\ud83d \ude00 \ud83d\ude00 \\ud83d \ud83d\ud83d\ude00"}"#;
        let (ending, _) = HostAnswer::read(json, Duration::ZERO);
        assert_eq!(ending.result, "\u{fffd} \u{fffd} 😀 \\ud83d \u{fffd}😀");
    }
}
