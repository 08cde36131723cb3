//! The devices of a declared class. The config is read many times, so a range of ports stays two numbers.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::OnceLock;

use crate::model::DeviceId;

#[derive(Clone, Debug)]
pub enum DeclaredIds {
    List { ids: Vec<DeviceId>, positions: HashMap<DeviceId, usize> },
    Range { numbers: RangeInclusive<usize>, ids: OnceLock<Vec<DeviceId>> },
}

impl DeclaredIds {
    pub fn list(ids: Vec<DeviceId>) -> Self {
        Self::List { positions: ids.iter().cloned().zip(0..).collect(), ids }
    }

    pub fn range(numbers: RangeInclusive<usize>) -> Self {
        Self::Range { numbers, ids: OnceLock::new() }
    }

    pub fn ids(&self) -> &[DeviceId] {
        match self {
            Self::List { ids, .. } => ids,
            Self::Range { numbers, ids } => ids.get_or_init(|| {
                numbers.clone().map(|number| DeviceId::trusted(number.to_string())).collect()
            }),
        }
    }

    pub fn count(&self) -> usize {
        match self {
            Self::List { ids, .. } => ids.len(),
            Self::Range { numbers, .. } => numbers.end() - numbers.start() + 1,
        }
    }

    pub fn position(&self, id: &DeviceId) -> Option<usize> {
        match self {
            Self::List { positions, .. } => positions.get(id).copied(),
            Self::Range { numbers, .. } => {
                as_number(id).filter(|number| numbers.contains(number)).map(|number| number - numbers.start())
            }
        }
    }

    /// An id that this range shares with `other`.
    pub fn overlap_of_range(&self, other: &Self) -> Option<DeviceId> {
        match (self, other) {
            (Self::List { .. }, _) => None,
            (Self::Range { .. }, Self::List { ids, .. }) => {
                ids.iter().find(|id| self.position(id).is_some()).cloned()
            }
            (Self::Range { numbers, .. }, Self::Range { numbers: others, .. }) => {
                let first = *numbers.start().max(others.start());
                (numbers.contains(&first) && others.contains(&first))
                    .then(|| DeviceId::trusted(first.to_string()))
            }
        }
    }
}

/// Only the spelling that a range gives: `08082` and `+8082` are other ids.
fn as_number(id: &DeviceId) -> Option<usize> {
    let id = id.as_str();
    id.parse().ok().filter(|_| id == "0" || !id.starts_with(['0', '+']))
}

/// Whether a range's ids have been written out yet makes no difference.
impl PartialEq for DeclaredIds {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::List { ids, .. }, Self::List { ids: others, .. }) => ids == others,
            (Self::Range { numbers, .. }, Self::Range { numbers: others, .. }) => numbers == others,
            _ => false,
        }
    }
}
