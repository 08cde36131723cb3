//! OS versions, and the span of them in which an API may be used.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::model::Version;

/// Such as `18`, `18.2` or `iOS 18.2`. Unlike a device's `Version` it forgets how it was written, so 26 is 26.0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct OsVersion([u16; 3]);

impl OsVersion {
    pub fn major(self) -> u16 {
        self.0[0]
    }
}

impl FromStr for OsVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        let number = ["ios", "ipados", "macos"].iter().find_map(|os| text.strip_prefix(os)).unwrap_or(&text);
        Ok(Self(number.trim().parse::<Version>()?.parts()))
    }
}

impl fmt::Display for OsVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            [major, minor, 0] => write!(f, "{major}.{minor}"),
            [major, minor, patch] => write!(f, "{major}.{minor}.{patch}"),
        }
    }
}

impl TryFrom<String> for OsVersion {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<OsVersion> for String {
    fn from(version: OsVersion) -> Self {
        version.to_string()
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
    /// `@deprecated 100000` means "some day". It is too large to parse, and so counts as no tag.
    pub fn from_doc_comment(comment: &str) -> Self {
        let tag = |name: &str| match comment.split_once(name)?.1.split_whitespace().next()?.parse().ok()? {
            // The release after iOS 18 is 26, but some headers still carry its earlier number.
            OsVersion([19, minor, patch]) => Some(OsVersion([26, minor, patch])),
            version => Some(version),
        };
        Self { since: tag("@since"), deprecated: tag("@deprecated") }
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
