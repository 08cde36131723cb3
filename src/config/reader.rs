//! Reading JSON values as the types that settings have, with the line and column of whatever is wrong.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use jsonc_parser::ast::{ObjectProp, Value};
use jsonc_parser::common::Ranged;

use super::settings::Config;
use crate::model::{Keep, OsRange, shorten};

/// Past this many, unknown keys say nothing new.
const MAX_NOTES: usize = 20;

/// A fault reads `line:column: cause`.
pub type Parsed<T> = Result<T, String>;

pub struct ConfigReader<'a> {
    pub text: &'a str,
    /// What has been read so far.
    pub config: Config,
}

impl ConfigReader<'_> {
    /// The fields with `known` names. A name that is nearly one of them is a typo, and so an error.
    pub fn known_fields<'v>(
        &mut self,
        value: &'v Value,
        noun: &str,
        known: &[&str],
    ) -> Parsed<BTreeMap<&'v str, &'v Value<'v>>> {
        let exact: HashSet<_> = known.iter().copied().collect();
        let mut fields = BTreeMap::new();
        for field in self.fields(value)? {
            let name = field.name.as_str();
            if exact.contains(name) {
                fields.insert(name, &field.value);
            } else if let Some(meant) = near_miss(name, known) {
                return Err(self.at(field, &format!("unknown {noun} \"{name}\"; did you mean \"{meant}\"?")));
            } else if self.config.unknown.len() < MAX_NOTES {
                self.config.unknown.push(self.at(field, &format!("unknown {noun} \"{name}\" is ignored")));
            }
        }
        Ok(fields)
    }

    /// An object's fields, less those that are null.
    pub fn fields<'v>(&self, value: &'v Value) -> Parsed<Vec<&'v ObjectProp<'v>>> {
        let object = value.as_object().ok_or_else(|| self.expected(value, "an object, {…}"))?;
        let mut seen = HashSet::new();
        if let Some(again) = object.properties.iter().find(|field| !seen.insert(field.name.as_str())) {
            return Err(self.at(again, &format!("\"{}\" is given twice; keep one", again.name.as_str())));
        }
        Ok(object.properties.iter().filter(|field| field.value.as_null_keyword().is_none()).collect())
    }

    pub fn items<'v>(&self, value: &'v Value) -> Parsed<&'v [Value<'v>]> {
        Ok(&value.as_array().ok_or_else(|| self.expected(value, "a list, […]"))?.elements)
    }

    pub fn names(&self, value: &Value) -> Parsed<Vec<String>> {
        self.items(value)?.iter().map(|item| self.name(item)).collect()
    }

    pub fn name(&self, value: &Value) -> Parsed<String> {
        let name = Some(self.word(value)?.trim()).filter(|name| !name.is_empty());
        name.map(str::to_owned).ok_or_else(|| self.expected(value, "a name"))
    }

    /// A string, or a number as it is written, so that `8082` does for `"8082"`.
    pub fn word<'v>(&self, value: &'v Value) -> Parsed<&'v str> {
        match value {
            Value::StringLit(string) => Ok(&string.value),
            Value::NumberLit(number) => Ok(number.value),
            _ => Err(self.expected(value, "a string")),
        }
    }

    pub fn os_range(&self, value: &Value) -> Parsed<OsRange> {
        self.word(value)?.parse().map_err(|cause: String| self.at(value, &cause))
    }

    pub fn whole_number(&self, value: &Value) -> Parsed<usize> {
        let whole = |number: &f64| number.fract() == 0.0 && (0.0..=1e9).contains(number);
        let number =
            number(value).filter(whole).ok_or_else(|| self.expected(value, "a whole number, 0 or more"))?;
        Ok(number as usize)
    }

    pub fn seconds(&self, value: &Value) -> Parsed<Duration> {
        self.span(value, 1.0, "seconds")
    }

    pub fn span(&self, value: &Value, unit_seconds: f64, unit: &str) -> Parsed<Duration> {
        let span = number(value).and_then(|count| Duration::try_from_secs_f64(count * unit_seconds).ok());
        span.ok_or_else(|| self.expected(value, &format!("a number of {unit}, 0 or more")))
    }

    pub fn expected(&self, found: &Value, what: &str) -> String {
        let written = shorten(found.text(self.text), 40, Keep::Start);
        self.at(found, &format!("expected {what}, but found {written}"))
    }

    /// Quotes the rest of the line, since the parser says no more than "Unexpected token".
    pub fn syntax_error(&self, offset: usize, cause: &str) -> String {
        let rest = self.text[self.text.floor_char_boundary(offset)..].lines().next().unwrap_or_default();
        match shorten(rest.trim(), 40, Keep::Start).as_str() {
            "" => self.at_offset(offset, cause),
            written if rest.contains(['“', '”', '„', '‘', '’']) => self.at_offset(
                offset,
                &format!(
                    "{cause} at {written}; JSON needs straight quotes (\"), and this line has curly ones"
                ),
            ),
            written => self.at_offset(offset, &format!("{cause} at {written}")),
        }
    }

    pub fn at(&self, place: &impl Ranged, cause: &str) -> String {
        self.at_offset(place.start(), cause)
    }

    pub fn at_offset(&self, offset: usize, cause: &str) -> String {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        format!("{line}:{column}: {cause}")
    }
}

/// A number, with or without quotes, so that `"8082"` does for `8082`.
pub fn number(value: &Value) -> Option<f64> {
    match value {
        Value::NumberLit(number) => number.value.parse().ok(),
        Value::StringLit(string) => string.value.trim().parse().ok(),
        _ => None,
    }
}

/// The known name that differs from `name` by no more than letter case and one edit.
pub fn near_miss<'k>(name: &str, known: &[&'k str]) -> Option<&'k str> {
    let name = name.trim().to_lowercase();
    let close_in_length = |known: &&str| known.len().abs_diff(name.len()) <= char::MAX.len_utf8();
    known
        .iter()
        .copied()
        .filter(close_in_length)
        .find(|known| strsim::osa_distance(&name, &known.to_lowercase()) <= 1)
}
