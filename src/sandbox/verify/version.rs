//! OS versions, and the span of them in which an API may be used.

use std::{fmt, str::FromStr};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use crate::model::Version;

/// `major[.minor[.patch]]`. Unlike a device's `Version` it forgets how it was written, so 26 is 26.0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OsVersion(pub(super) u32, pub(super) u32, pub(super) u32);

impl From<Version> for OsVersion {
    fn from(version: Version) -> Self {
        let [major, minor, patch] = version.parts().map(u32::from);
        Self(major, minor, patch)
    }
}

impl FromStr for OsVersion {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let invalid = || format!("{text:?} is not an OS version such as 18 or 17.4");
        let parts: Vec<u32> =
            text.split('.').map(str::parse).collect::<Result<_, _>>().with_context(invalid)?;
        ensure!(parts.len() <= 3, invalid());
        let part = |at: usize| parts.get(at).copied().unwrap_or(0);
        Ok(Self(part(0), part(1), part(2)))
    }
}

impl fmt::Display for OsVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self(major, minor, 0) => write!(f, "{major}.{minor}"),
            Self(major, minor, patch) => write!(f, "{major}.{minor}.{patch}"),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Availability {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<OsVersion>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deprecated: Option<OsVersion>,
}

impl Availability {
    /// What the headers write for "will be deprecated some day".
    const UNDATED: OsVersion = OsVersion(100_000, 0, 0);

    pub fn from_doc_comment(comment: &str) -> Self {
        let tag = |name: &str| match comment.split_once(name)?.1.split_whitespace().next()?.parse().ok()? {
            // The release after iOS 18 is 26, but some headers still carry its earlier number.
            OsVersion(19, minor, patch) => Some(OsVersion(26, minor, patch)),
            version => Some(version),
        };
        Self {
            since: tag("@since"),
            deprecated: tag("@deprecated").filter(|version| *version < Self::UNDATED),
        }
    }

    /// Of two declarations of one name, the more permissive reading. No tag means no restriction.
    pub fn widest(self, other: Self) -> Self {
        Self {
            since: self.since.min(other.since),
            deprecated: self.deprecated.zip(other.deprecated).map(|(a, b)| a.max(b)),
        }
    }

    /// The version that brings this API, if `target` is older.
    pub fn arrives_after(self, target: Option<OsVersion>) -> Option<OsVersion> {
        self.since.filter(|since| target.is_some_and(|target| target < *since))
    }

    /// The version that deprecates this API, unless `target` is older.
    pub fn deprecated_by(self, target: Option<OsVersion>) -> Option<OsVersion> {
        self.deprecated.filter(|deprecated| target.is_none_or(|target| target >= *deprecated))
    }
}
