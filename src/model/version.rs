//! OS versions, and ranges of them.

use std::fmt;
use std::str::FromStr;

use super::text::serde_as_text;

/// `18`, `18.2` or `17.0.1`. For Android it is the API level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    parts: [u16; 3],
    written: usize,
}

impl Version {
    /// The version that a tool's `text` starts with. Its parts are divided by dots or by dashes, and never by
    /// both: `27-2-iPhone19-4` is 27.2, and so are `27.2-1` and `27.2b3`.
    pub fn leading(text: &str) -> Option<Self> {
        let is_dashed = text.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with('-');
        let divider = if is_dashed { '-' } else { '.' };
        let digits = text.split(|c: char| !c.is_ascii_digit() && c != divider).next()?;
        Self::from_parts(digits.split(divider).map_while(|part| part.parse().ok()).take(3))
    }

    /// A part that was not written is 0.
    #[cfg(feature = "sandbox")]
    pub fn parts(self) -> [u16; 3] {
        self.parts
    }

    /// The major and the minor version.
    pub fn release(self) -> [u16; 2] {
        [self.parts[0], self.parts[1]]
    }

    pub fn without_patch(self) -> Self {
        Self { parts: [self.parts[0], self.parts[1], 0], written: self.written.min(2) }
    }

    fn from_parts(parts: impl IntoIterator<Item = u16>) -> Option<Self> {
        let mut version = Self { parts: [0; 3], written: 0 };
        for part in parts {
            *version.parts.get_mut(version.written)? = part;
            version.written += 1;
        }
        (version.written > 0).then_some(version)
    }

    /// Whether this is `bound` or older, where a bound of `18` takes in every 18.x.
    fn is_up_to(self, bound: Self) -> bool {
        self.parts[..bound.written] <= bound.parts[..bound.written]
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |part: &str| part.parse().ok().filter(|_| !part.starts_with('+'));
        let parts: Option<Vec<u16>> = text.split('.').map(number).collect();
        parts.and_then(Self::from_parts).ok_or_else(|| "expected a version such as 18 or 18.2".to_owned())
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.parts[0])?;
        self.parts[1..self.written].iter().try_for_each(|part| write!(f, ".{part}"))
    }
}
serde_as_text!(Version);

/// `18` (any 18.x), `18.2`, `17+` or `17..18` (18.x included).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OsRange {
    oldest: Version,
    newest: Option<Version>,
}

impl OsRange {
    pub fn contains(self, version: Option<Version>) -> bool {
        version.is_some_and(|version| {
            version.parts >= self.oldest.parts && self.newest.is_none_or(|newest| version.is_up_to(newest))
        })
    }
}

impl FromStr for OsRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let version = |text: &str| {
            text.trim().parse::<Version>().map_err(|_| "expected an OS range such as 18, 18.2, 17+ or 17..18")
        };
        if let Some(oldest) = text.trim().strip_suffix('+') {
            return Ok(Self { oldest: version(oldest)?, newest: None });
        }
        let (oldest, newest) = text.split_once("..").unwrap_or((text, text));
        let (oldest, newest) = (version(oldest)?, version(newest)?);
        if !oldest.is_up_to(newest) {
            return Err(format!("the range runs backwards; did you mean {newest}..{oldest}?"));
        }
        Ok(Self { oldest, newest: Some(newest) })
    }
}

impl fmt::Display for OsRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.newest {
            None => write!(f, "{}+", self.oldest),
            Some(newest) if newest == self.oldest => write!(f, "{newest}"),
            Some(newest) => write!(f, "{}..{newest}", self.oldest),
        }
    }
}
serde_as_text!(OsRange);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_as_the_tools_write_them() {
        for (text, version) in [
            ("26.1.1", Some("26.1.1")),
            ("26-1", Some("26.1")),
            ("27-2-iPhone19-4", Some("27.2")),
            ("26.0 (26.0 - 23A339)", Some("26.0")),
            ("18.4b2", Some("18.4")),
            ("36.1-2", Some("36.1")),
            ("34-ext10", Some("34")),
            ("36.0-Baklava", Some("36.0")),
            ("17.0.1.2", Some("17.0.1")),
            ("Baklava", None),
            ("", None),
        ] {
            assert_eq!(Version::leading(text).map(|it| it.to_string()).as_deref(), version, "{text}");
        }
    }
}
