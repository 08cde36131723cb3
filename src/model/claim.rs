//! A lease on one device.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::{Awake, BootId, ClaimId, Class, DeviceId, Label, Now, Process, Timestamp, Ttl};

#[derive(Clone, Debug)]
pub struct Claim {
    pub id: ClaimId,
    pub device: DeviceId,
    pub device_name: String,
    pub class: Class,
    pub label: Label,
    pub hostname: String,
    /// The claim lasts as long as this process. Without one it lasts until its deadline.
    pub holder: Option<Process>,
    /// The process that has yet to hand the claim over. Until then the claim ends with it too.
    pub maker: Option<Process>,
    /// The `simbroker run` whose command is the holder.
    pub runner: Option<Process>,
    /// The coding agent under which it was made. Only `guard` reads it.
    pub agent_pid: Option<i32>,
    pub boot: Option<BootId>,
    pub ttl: Ttl,
    pub granted: Awake,
    pub deadline: Awake,
    pub created_at: Timestamp,
    pub renewed_at: Timestamp,
    /// The deadline by the wall clock, if the machine stays awake.
    pub expires_at: Timestamp,
    pub waited: Duration,
    pub in_the_way: Vec<Obstacle>,
    /// Whether the device was running when it was granted.
    pub warm: bool,
    pub ending: Option<Ending>,
}

impl Claim {
    pub fn age(&self, now: &Now) -> Duration {
        now.awake.since(self.granted)
    }

    pub fn is_held_by(&self, processes: &[Process]) -> bool {
        self.holder.is_some_and(|holder| processes.contains(&holder))
    }

    /// Moves the deadline to `span` from now.
    pub fn extend(&mut self, span: Duration, now: &Now) {
        self.deadline = now.awake + span;
        self.expires_at = now.wall + span;
    }

    /// The command of `simbroker run`, once it is the holder.
    pub fn command(&self) -> Option<Process> {
        self.holder.filter(|holder| self.runner.is_some_and(|runner| runner != *holder))
    }
}

/// A claim that kept somebody waiting.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Obstacle {
    pub claim_id: ClaimId,
    pub udid: DeviceId,
    pub label: Label,
}

impl From<&Claim> for Obstacle {
    fn from(claim: &Claim) -> Self {
        Self { claim_id: claim.id.clone(), udid: claim.device.clone(), label: claim.label.clone() }
    }
}

#[derive(Clone, Debug)]
pub struct Ending {
    pub at: Timestamp,
    pub reason: EndReason,
    /// The revoker's reason, or what the boot said.
    pub note: Option<String>,
    pub held: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum EndReason {
    Released,
    Expired,
    HolderDied,
    Rebooted,
    BootFailed,
    ServerExit,
    Revoked,
    /// Written by a newer simbroker.
    #[strum(default)]
    Other(String),
}

impl EndReason {
    /// Whether the holder left at some unknown time before the claim was ended.
    pub fn is_vanishing(&self) -> bool {
        matches!(self, Self::Expired | Self::HolderDied)
    }

    /// Completes "the claim ended because…".
    pub fn explanation(&self) -> &str {
        match self {
            Self::Released => "it was released",
            Self::Expired => "it expired",
            Self::HolderDied => "its holder died",
            Self::Rebooted => "the machine rebooted",
            Self::BootFailed => "its device failed to boot",
            Self::ServerExit => "its MCP server exited",
            Self::Revoked => "it was revoked",
            Self::Other(reason) => reason,
        }
    }
}

impl Serialize for EndReason {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
