//! The words in braces that `run` replaces in its command's arguments.

use std::ffi::OsString;

use crate::broker::ClaimView;
use crate::error::{Code, Result};
use crate::model::Class;

/// Fails if a placeholder names a device that a request for `count` devices won't have.
pub fn check_placeholders(words: &[OsString], count: usize) -> Result<()> {
    let check = |name: &str| Numbered::parse(name).map(|it| it.index(count).map(|_| String::new()));
    words.iter().try_for_each(|word| replace(word, check).map(drop))
}

pub fn fill_in_placeholders(words: &[OsString], claims: &[ClaimView]) -> Result<Vec<OsString>> {
    let value = |name: &str| match Numbered::parse(name) {
        Some(placeholder) => Some(placeholder.value(claims)),
        None => {
            let is_named = |class: &Class| class.is_declared() && class.as_str() == name;
            claims.iter().find(|claim| is_named(&claim.class)).map(|claim| Ok(claim.udid.to_string()))
        }
    };
    words.iter().map(|word| replace(word, value)).collect()
}

/// `{udid}`, `{serial}`, `{udid_N}` or `{serial_N}`.
struct Numbered<'a> {
    name: &'a str,
    is_serial: bool,
    number: usize,
}

impl<'a> Numbered<'a> {
    fn parse(name: &'a str) -> Option<Self> {
        let (word, number) = name.split_once('_').unwrap_or((name, "1"));
        let number = number.parse().ok().filter(|_| ["udid", "serial"].contains(&word))?;
        Some(Self { name, is_serial: word == "serial", number })
    }

    fn index(&self, claims: usize) -> Result<usize> {
        self.number.checked_sub(1).filter(|&index| index < claims).ok_or_else(|| {
            let cause = format!("{{{}}} names no device: they are numbered from 1 to {claims}", self.name);
            Code::Usage.because(cause).hint("give a --need for each device")
        })
    }

    fn value(&self, claims: &[ClaimView]) -> Result<String> {
        let claim = &claims[self.index(claims.len())?];
        let value = if self.is_serial { claim.serial.clone() } else { Some(claim.udid.to_string()) };
        value.ok_or_else(|| {
            let cause = format!("{{{}}} has no value: {} is not a booted emulator", self.name, claim.device);
            Code::Usage.because(cause).hint("use {udid}, or claim an android device without --no-boot")
        })
    }
}

/// Replaces each `{name}` that has a value. It makes one pass, so that no placeholder is found in a
/// device's own name. `${name}` is a shell's variable, and is left alone.
fn replace(word: &OsString, value: impl Fn(&str) -> Option<Result<String>>) -> Result<OsString> {
    let Some(text) = word.to_str() else { return Ok(word.clone()) };
    let mut pieces = text.split('{');
    let mut before = pieces.next().unwrap_or_default();
    let mut filled = before.to_owned();
    for piece in pieces {
        let placeholder = piece.split_once('}').filter(|_| !before.ends_with('$'));
        match placeholder.and_then(|(name, rest)| Some((value(name)?, rest))) {
            Some((value, rest)) => filled.extend([&value?, rest]),
            None => filled.extend(["{", piece]),
        }
        before = piece;
    }
    Ok(filled.into())
}
