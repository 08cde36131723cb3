//! What a caller asks to have run. The same fields come over HTTP and MCP, and from the command line.

use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sdk::Sdk;
use crate::error::{Code, Result};
use crate::model::{brief, parse_duration};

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
    #[serde(default)]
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
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "u64", into = "u64")]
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

impl TryFrom<u64> for Timeout {
    type Error = String;

    fn try_from(millis: u64) -> Result<Self, String> {
        Self::new(Duration::from_millis(millis))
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
