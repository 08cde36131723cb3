//! What a caller asks for.

use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::agent::Agent;
use super::holder::Holder;
use super::ids::{ClaimId, Label, Workspace};
use super::need::Need;
use super::time::{Awake, Ttl, parse_duration};

#[derive(Clone, Debug)]
pub struct Request {
    /// Granted together or not at all.
    pub needs: Vec<Need>,
    /// The claim that a `run --claim` waits to use. Its needs are then conditions on that claim's device.
    pub borrows: Option<ClaimId>,
    pub label: Label,
    pub holder: Holder,
    pub workspace: Option<Workspace>,
    pub agent: Option<Agent>,
    /// The process of the coding agent under which the request is made.
    pub agent_pid: Option<i32>,
    /// The claims that the caller's environment names.
    pub inherited: Vec<ClaimId>,
    pub ttl: Option<Ttl>,
    pub wait: Wait,
    /// Whether it stops waiting once it has been in a deadlock for a while, whatever `wait` says.
    pub gives_up_on_deadlock: bool,
    pub priority: Priority,
    /// Whether it goes ahead of every waiter, and revokes the claim on its device.
    pub is_take: bool,
    pub boot: bool,
    pub headless: bool,
}

impl Request {
    pub const MAX_NEEDS: usize = 64;

    /// A request with no holder, that neither waits nor boots.
    pub fn new(needs: Vec<Need>, label: Label) -> Self {
        Self {
            needs,
            borrows: None,
            label,
            holder: Holder::Anonymous,
            workspace: None,
            agent: None,
            agent_pid: None,
            inherited: Vec::new(),
            ttl: None,
            wait: Wait::NO,
            gives_up_on_deadlock: false,
            priority: Priority::Normal,
            is_take: false,
            boot: false,
            headless: false,
        }
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Display,
    EnumString,
    Serialize,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum Priority {
    Low,
    #[default]
    Normal,
    High,
}

impl Priority {
    /// The place in the queue of a request that came at `arrived`.
    pub fn rank(self, arrived: Awake) -> Awake {
        let head_start = Duration::from_mins(10);
        match self {
            Self::High => arrived - head_start,
            Self::Normal => arrived,
            Self::Low => arrived + head_start,
        }
    }
}

/// How long a request may stay in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait(pub Duration);

impl Wait {
    pub const NO: Self = Self(Duration::ZERO);
    pub const FOREVER: Self = Self(Duration::MAX);

    /// What is left once `spent` has passed, in whole seconds so that a limit still reads as it was given.
    /// A request that was willing to wait stays so, if only for an instant.
    pub fn less(self, spent: Duration) -> Self {
        if self == Self::NO || self == Self::FOREVER {
            return self;
        }
        Self(self.0.saturating_sub(Duration::from_secs(spent.as_secs())).max(Duration::from_millis(1)))
    }
}

impl FromStr for Wait {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "forever" => Ok(Self::FOREVER),
            _ => parse_duration(text).map(Self).map_err(|cause| format!("{cause}, or \"forever\"")),
        }
    }
}
