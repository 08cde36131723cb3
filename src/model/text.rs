//! Small helpers for comparing and phrasing text.

use std::fmt::Display;

use unicode_normalization::UnicodeNormalization;
use unicode_truncate::UnicodeTruncateStr;
use unicode_width::UnicodeWidthStr;

/// Whether two device names are the same, letter case, outer spaces and Unicode's twin forms aside.
pub fn same_name(left: &str, right: &str) -> bool {
    let (left, right) = (left.trim(), right.trim());
    if left.is_ascii() && right.is_ascii() {
        left.eq_ignore_ascii_case(right)
    } else {
        folded_name(left) == folded_name(right)
    }
}

/// The form in which names that are the same are equal.
pub fn folded_name(name: &str) -> String {
    name.trim().nfkc().flat_map(char::to_lowercase).collect()
}

/// `text` on one line, with nothing in it that a terminal would act on.
pub fn printable(text: &str) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let shown = |c: char| match c {
        '\n' | '\r' | '\t' => ' ',
        c if c.is_control() || reorders(c) => char::REPLACEMENT_CHARACTER,
        c => c,
    };
    text.chars().map(shown).collect()
}

/// The part of a long text that says the most.
#[derive(Clone, Copy)]
pub enum Keep {
    Start,
    End,
    BothEnds,
}

/// `text` in at most `width` columns, with an ellipsis in place of what is left out.
pub fn shorten(text: &str, width: usize, keep: Keep) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let room = width.saturating_sub(1);
    let (start, used) = text.unicode_truncate(match keep {
        Keep::Start => room,
        Keep::End => 0,
        Keep::BothEnds => width / 2,
    });
    let (end, _) = text.unicode_truncate_start(if matches!(keep, Keep::Start) { 0 } else { room - used });
    format!("{start}…{end}")
}

/// "1 device", "2 devices".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few items, with a count of the rest.
pub fn first_few(items: impl IntoIterator<Item = impl Display>) -> (Vec<String>, Option<String>) {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(8).map(|item| item.to_string()).collect();
    let rest = items.count();
    (shown, (rest > 0).then(|| format!("and {rest} more")))
}

/// The first few items on one line.
pub fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    match first_few(items) {
        (shown, None) => shown.join(", "),
        (shown, Some(rest)) => format!("{} {rest}", shown.join(", ")),
    }
}

/// Serialises a type as its `Display` text, and reads it back through `FromStr`.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                String::json_schema(generator)
            }
        }
    };
}
pub(crate) use serde_as_text;
