//! What a device has been through: who has used it, whose app is on it, and whether it fails to boot.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::ids::Workspace;
use super::time::Timestamp;

/// Whose data an erase would destroy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum UsedBy {
    /// As far as is known, it has never been booted.
    #[default]
    Nobody,
    /// It has been erased for a claim, and no person has used it since.
    ClaimsSinceErase,
    Claims,
    /// It has run outside a claim.
    Person,
}

/// The last claim on a device.
#[derive(Clone, Debug, PartialEq)]
pub struct LastClaim {
    pub workspace: Option<Workspace>,
    /// When it ended, or while it lives when it began.
    pub at: Timestamp,
    /// Whether what the claim put on the device is still there, as far as is known.
    pub is_as_left: bool,
}

/// A device that failed to boot or erase is kept from requests that have another choice.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SetAside {
    pub until: Timestamp,
    /// How many times in a row it has failed.
    pub failures: u32,
}

impl SetAside {
    const FIRST: Duration = Duration::from_mins(5);
    const LONGEST: Duration = Duration::from_hours(1);

    pub fn after_failure(before: Option<Self>, now: Timestamp) -> Self {
        let earlier_failures = before.map_or(0, |before| before.failures);
        let span = Self::FIRST.saturating_mul(2_u32.saturating_pow(earlier_failures)).min(Self::LONGEST);
        Self { until: now + span, failures: earlier_failures.saturating_add(1) }
    }

    /// A time further ahead than any that is ever set means that the clock has been set back.
    pub fn is_in_force(self, now: Timestamp) -> bool {
        now < self.until && self.until <= now + Self::LONGEST
    }
}
