//! Amounts of memory or disk. They are whole megabytes, so that sums of costs such as 2.4 GB come out exact.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, Sub};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Megabytes(u64);

impl Megabytes {
    pub const ZERO: Self = Self(0);

    pub const fn from_gb(gigabytes: f64) -> Self {
        Self((gigabytes * 1000.0).round() as u64)
    }

    pub fn as_gb(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    pub fn times(self, count: usize) -> Self {
        Self(self.0.saturating_mul(count as u64))
    }
}

impl Add for Megabytes {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

/// It stops at zero.
impl Sub for Megabytes {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for Megabytes {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

impl fmt::Display for Megabytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} GB", self.as_gb())
    }
}

/// What the machine says of its memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct MachineMemory {
    pub ram: Option<Megabytes>,
    /// Whether the system reports critical pressure. A level that can't be read is not critical.
    pub is_critical: bool,
}
