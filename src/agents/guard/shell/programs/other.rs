//! A program that is not known. It is taken to drive any device that it is given.

use super::inline;
use crate::agents::guard::action::{Action, Devices, Effect, Target};
use crate::agents::guard::naming::{self, is_id, takes_device, takes_prose, words_of};
use crate::agents::guard::shell::call::{Call, SOME_EMULATOR, has_any, is_in, split_options};

/// As a subcommand, or its first word, these only read.
const READING_VERBS: &str = "describe devices doctor help info list log logs ls show status";
const STOPPING_VERBS: &[&str] = &["delete", "erase", "shutdown", "--erase", "--shutdown"];

pub fn unknown_program(call: &Call) -> Vec<Action> {
    let arguments = call.arguments();
    let only_opens = call.program() == "open" && !has_any(arguments, &["--args"]);
    if only_opens || only_reads(arguments) || inline::only_handles_text(call) {
        return Vec::new();
    }
    given(call, arguments)
}

/// `sh script.sh ARGUMENTS`, or `sh -c SCRIPT NAME ARGUMENTS`.
pub fn script_actions(call: &Call) -> Vec<Action> {
    let (options, rest) = split_options(call.arguments(), &["-o", "-eo", "-euo", "-euxo"]);
    let is_inline = options.iter().any(|option| !option.starts_with("--") && option.contains('c'));
    match rest {
        [] => Vec::new(),
        [_] if is_inline => Vec::new(),
        [_, arguments @ ..] => given(call, arguments),
    }
}

/// What a program does with the devices in these arguments and in its environment.
pub fn given(call: &Call, arguments: &[String]) -> Vec<Action> {
    let effect = if has_any(arguments, STOPPING_VERBS) { Effect::Stop } else { Effect::Drive };
    let mut actions = Vec::from_iter(targets(arguments).into_iter().map(|target| effect.on(target)));
    for (name, value) in &call.environment.variables {
        if &**name == "SIMBROKER_USE_CLAIM" {
            actions.push(Effect::UseClaim.on(Target::Claim(value.to_string())));
        } else {
            actions.extend(value_targets(name, value).into_iter().map(|target| effect.on(target)));
        }
    }
    actions
}

/// Whether a subcommand says so, as in `idb list-apps` and `devicectl device info`.
fn only_reads(arguments: &[String]) -> bool {
    let is_subcommand = |word: &&String| {
        word.starts_with(|c: char| c.is_ascii_lowercase())
            && !word.contains(['.', '/', '=', ' '])
            && !is_id(word)
    };
    let subcommands =
        Vec::from_iter(arguments.iter().take(2).take_while(is_subcommand).map(|it| words_of(it)));
    // What is on a device's screen is its holder's, and looking at it gives the caller wrong answers.
    let is_of_screen = subcommands.iter().flatten().any(|word| word == "ui");
    !is_of_screen
        && subcommands.iter().filter_map(|words| words.first()).any(|verb| is_in(READING_VERBS, verb))
}

pub fn targets(arguments: &[String]) -> Vec<Target> {
    keyed(arguments).flat_map(|(key, value)| value_targets(key, value)).collect()
}

/// The arguments that are not messages, titles or the like.
pub fn without_prose(arguments: &[String]) -> impl Iterator<Item = &String> {
    keyed(arguments).filter(|(key, _)| !takes_prose(key)).map(|(_, value)| value)
}

/// Each argument, with the option before it if there is one.
fn keyed(arguments: &[String]) -> impl Iterator<Item = (&str, &String)> {
    let is_option = |word: &&str| word.starts_with('-') && !word.contains('=');
    let before = std::iter::once("").chain(arguments.iter().map(String::as_str));
    before.map(move |word| Some(word).filter(is_option).unwrap_or_default()).zip(arguments)
}

/// The devices in one value. It may be a list or hold settings of its own, as in `--udid=X`, `device:X`,
/// `platform=iOS Simulator,id=X` and `{"udid": "X"}`.
fn value_targets(key: &str, value: &str) -> Vec<Target> {
    if value == SOME_EMULATOR {
        return vec![Target::Unaimed(Devices::Emulators, "give it your emulator's serial")];
    }
    let has_own_key = value.starts_with('-');
    if takes_prose(key) && !has_own_key {
        return Vec::new();
    }
    if takes_device(key) && (value.contains("name=") || value.contains("id=")) {
        return Vec::from_iter(destination(value));
    }
    let mut targets = Vec::from_iter(naming::target(key, value));
    if !value.contains([',', '=', ':', '"', '\'', ' ']) {
        return targets;
    }
    for entry in value.split([',', '&', '?', '\n']) {
        let mut inner_key = key;
        for piece in entry.split(['=', ':', '"', '\'', '[', ']', '{', '}']).map(str::trim) {
            if !piece.is_empty() {
                targets.extend(naming::target(inner_key, piece));
                targets.extend(ids_after_options(piece).filter(|_| !takes_prose(inner_key)));
                inner_key = piece;
            }
        }
    }
    targets.dedup();
    targets
}

/// The ids in a text that reads like a command line, and not like a sentence.
fn ids_after_options(text: &str) -> impl Iterator<Item = Target> {
    let pairs = text.split(' ').zip(text.split(' ').skip(1));
    pairs.filter(|(option, id)| option.starts_with('-') && is_id(id)).map(|(_, id)| Target::Device(id.into()))
}

/// xcodebuild's way to name a device, which other tools pass on to it.
pub fn destination(specifier: &str) -> Option<Target> {
    let value = |wanted: &str| {
        let mut pairs = specifier.split(',').filter_map(|pair| pair.split_once('='));
        pairs.find(|(key, _)| key.trim() == wanted).map(|(_, value)| value.trim())
    };
    if let Some(id) = value("id") {
        return Some(naming::device(id));
    }
    let is_simulator = value("platform").is_none_or(|platform| platform.ends_with("Simulator"));
    let name = value("name").filter(|_| is_simulator)?.to_owned();
    let os = value("OS").filter(|os| *os != "latest").map(str::parse).transpose().ok()?;
    Some(Target::Destination { name, os })
}
