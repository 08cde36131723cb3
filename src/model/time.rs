//! Two clocks: the wall clock for people to read, and time awake for every decision.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::{DateTime, SecondsFormat};
use serde::{Deserialize, Serialize};

use super::ids::BootId;
use super::text::serde_as_text;

/// A wall-clock time, in milliseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub i64);

/// Microseconds that the machine has been awake since it started. Sleep and clock changes don't count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Awake(pub i64);

/// One reading of both clocks.
#[derive(Clone, Debug)]
pub struct Now {
    pub wall: Timestamp,
    pub awake: Awake,
    /// Sandboxes may hide it.
    pub boot: Option<BootId>,
}

macro_rules! clock_arithmetic {
    ($type:ty, $to_units:ident, $from_units:ident) => {
        impl Add<Duration> for $type {
            type Output = Self;

            fn add(self, span: Duration) -> Self {
                Self(self.0.saturating_add(span.$to_units().try_into().unwrap_or(i64::MAX)))
            }
        }

        impl Sub<Duration> for $type {
            type Output = Self;

            fn sub(self, span: Duration) -> Self {
                Self(self.0.saturating_sub(span.$to_units().try_into().unwrap_or(i64::MAX)))
            }
        }

        impl $type {
            /// The time from `earlier` to this, or zero if it is not earlier.
            pub fn since(self, earlier: Self) -> Duration {
                Duration::$from_units(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
            }

            /// Whether `then` lies in the last `span`. One that lies ahead does not: the clock
            /// has been set back, or the machine has restarted.
            pub fn is_within(self, span: Duration, then: Self) -> bool {
                then <= self && self.since(then) < span
            }
        }
    };
}
clock_arithmetic!(Timestamp, as_millis, from_millis);
clock_arithmetic!(Awake, as_micros, from_micros);

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(0) + time.duration_since(UNIX_EPOCH).unwrap_or_default()
    }
}

impl Timestamp {
    /// In a strftime format, by a clock that is this many seconds ahead of UTC.
    pub fn at_offset(self, seconds: i64, format: &str) -> String {
        let local = DateTime::from_timestamp(self.0 / 1000 + seconds, 0).unwrap_or_default();
        local.format(format).to_string()
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = DateTime::from_timestamp_millis(self.0).unwrap_or_default();
        f.pad(&time.to_rfc3339_opts(SecondsFormat::Millis, true))
    }
}

impl FromStr for Timestamp {
    type Err = chrono::ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self(DateTime::parse_from_rfc3339(text)?.timestamp_millis()))
    }
}
serde_as_text!(Timestamp);

/// How long a claim lasts without renewal: above zero and at most 30 days.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ttl(Duration);

impl Ttl {
    pub const DEFAULT: Self = Self(Duration::from_mins(30));

    pub fn duration(self) -> Duration {
        self.0
    }
}

impl TryFrom<Duration> for Ttl {
    type Error = String;

    fn try_from(span: Duration) -> Result<Self, String> {
        if span.is_zero() || span > Duration::from_hours(30 * 24) {
            return Err("a TTL must be above zero and at most 30 days".to_owned());
        }
        Ok(Self(span.max(Duration::from_millis(1))))
    }
}

impl FromStr for Ttl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_duration(text)?.try_into()
    }
}

/// Reads `90s`, `1h30m` and the like, or a bare number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // To the library, `M` is months; whoever types it here means minutes.
        Err(_) => humantime::parse_duration(&text.to_ascii_lowercase()).ok(),
    };
    parsed.ok_or_else(|| "expected a duration such as 90s, 15m, 1h30m, 7d, 500ms or 90".to_owned())
}

pub fn millis(span: Duration) -> i64 {
    span.as_millis().try_into().unwrap_or(i64::MAX)
}

/// A duration in at most two units, such as `1h30m`.
pub fn brief(span: Duration) -> String {
    let pair = |large, large_unit, small, small_unit| match small {
        0 => format!("{large}{large_unit}"),
        _ => format!("{large}{large_unit}{small}{small_unit}"),
    };
    match span.as_secs() {
        0 if !span.is_zero() => format!("{}ms", span.as_millis()),
        seconds @ 0..60 => format!("{seconds}s"),
        seconds @ 60..3600 => pair(seconds / 60, 'm', seconds % 60, 's'),
        seconds @ 3600..86_400 => pair(seconds / 3600, 'h', seconds / 60 % 60, 'm'),
        seconds => pair(seconds / 86_400, 'd', seconds / 3600 % 24, 'h'),
    }
}
