//! What a platform remembers between listings, as JSON.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::model::ListingCache;

/// A cache that can't be read only costs a fresh listing.
pub fn decode<T: DeserializeOwned>(cache: Option<ListingCache>) -> Option<T> {
    serde_json::from_str(&cache?.0).ok()
}

pub fn encode(value: &impl Serialize) -> ListingCache {
    ListingCache(serde_json::to_string(value).unwrap_or_default())
}
