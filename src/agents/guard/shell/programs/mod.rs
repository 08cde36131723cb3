//! What a program does to devices, by its kind.
//!
//! Most programs are not known here, and are taken to drive whatever device they are given. The
//! lists are of the exceptions: programs that only read or print, and the few whose own rules matter because
//! they pick a device unasked, take all of them down, or are given one without driving it.

mod machine;
mod tools;

use super::call::{
    SOME_CLAIM, SOME_EMULATOR, ShellCall, UNKNOWN, has_any, is_in, operands, program_name, split_options,
    values_of,
};
use crate::agents::guard::action;
use crate::agents::guard::action::{
    DeviceAction, DeviceEffect, Devices, Target, is_id, takes_device, takes_prose, words_of,
};

/// They read, print, or work on files and text.
const HARMLESS: &str = "\
    : [ [[ ack ag alias awk base64 basename bat brew cat cd chmod cmp code column comm cut date defaults df \
    diff dirname du echo egrep exit false fd fgrep file find gh git glab grep gzip head hg jj jq less ln log \
    logger ls lsof man md5 mdfind mkdir more nano nl pbcopy pgrep pidof PlistBuddy plutil print printenv printf ps \
    pushd readlink realpath return rg say sed set shasum sips sleep sort sqlite3 stat strings svn tail tar tee \
    test tldr top touch tr tree true type uniq unzip vi vim wait wc whereis which xcbeautify xcpretty xcresulttool \
    xmllint xxd yq zip";
/// Their devices are on another machine, or are a browser's imitations.
const ELSEWHERE: &str = "docker gcloud kubectl lighthouse mosh playwright podman scp ssh";
/// `wrapped_command` knows how each of them starts its command.
const WRAPPERS: &str = "\
    arch builtin caffeinate command env eval exec gtimeout nice noglob nohup setsid stdbuf sudo time timeout \
    trap xargs xcrun";
/// They run a package's program, whichever it is.
const RUNNERS: &str = "bunx npx pnpx uvx";

pub enum ProgramKind {
    Harmless,
    Wrapper,
    Shell,
    Tool(fn(&ShellCall) -> Vec<DeviceAction>),
    Other,
}

pub fn kind(program: &str) -> ProgramKind {
    ProgramKind::Tool(match program {
        "simctl" => tools::simctl,
        "xcodebuild" => tools::xcodebuild,
        "adb" => tools::adb,
        "emulator" => tools::emulator,
        "avdmanager" => tools::avdmanager,
        "android" => tools::android,
        "gradle" | "gradlew" => tools::gradle,
        "killall" | "pkill" | "kill" => machine::kill,
        "launchctl" => machine::launchctl,
        "osascript" => machine::osascript,
        "reboot" | "shutdown" | "halt" => machine::reboot,
        "rm" | "trash" | "mv" | "cp" | "rsync" => machine::change_files,
        "simbroker" => simbroker,
        "sh" | "bash" | "zsh" | "dash" | "ksh" | "fish" | "source" | "." => return ProgramKind::Shell,
        _ if tools::is_known(program) => tools::framework,
        _ if is_in(WRAPPERS, program) => return ProgramKind::Wrapper,
        _ if is_harmless(program) || is_in(ELSEWHERE, program) => return ProgramKind::Harmless,
        _ => return ProgramKind::Other,
    })
}

/// Homebrew's GNU tools have a `g` in front, and those for compressed files a `z`.
fn is_harmless(program: &str) -> bool {
    is_in(HARMLESS, program) || program.strip_prefix(['g', 'z']).is_some_and(|plain| is_in(HARMLESS, plain))
}

/// What the call does itself, apart from any command that it starts.
pub fn actions(call: &ShellCall) -> Vec<DeviceAction> {
    if has_any(call.arguments(), &["--help"]) {
        return Vec::new();
    }
    let mut actions = match kind(call.program()) {
        ProgramKind::Harmless | ProgramKind::Wrapper => Vec::new(),
        ProgramKind::Tool(actions) => actions(call),
        // An inline script is read by itself. A script file is a program like any other.
        ProgramKind::Shell => script_actions(call),
        ProgramKind::Other if launched_by(call).is_some() => Vec::new(),
        ProgramKind::Other => [unknown_program(call), tools::package_script(call)].concat(),
    };
    actions.extend(machine::write_files(call));
    actions
}

/// The command that an unknown program is told to start, as in `bundle exec fastlane scan`, `fvm flutter run`
/// or `retry 3 adb install app.apk`. It is recognised by the name of a known tool.
pub fn launched_by(call: &ShellCall) -> Option<&[String]> {
    let arguments = call.arguments();
    match kind(call.program()) {
        ProgramKind::Other => {}
        ProgramKind::Shell if program_name(arguments.first()?) == "gradlew" => return Some(arguments),
        _ => return None,
    }
    if is_in(RUNNERS, call.program()) {
        return arguments.get(arguments.iter().position(|word| !word.starts_with('-'))?..);
    }
    let is_tool = |word: &String| match program_name(word) {
        "xcrun" | "sh" | "bash" | "zsh" | "playwright" => true,
        // These are ordinary words too, as in `mytool shutdown`.
        "android" | "emulator" | "kill" | "shutdown" | "reboot" | "halt" | "rm" | "cp" | "mv" | "trash" => {
            false
        }
        name => !word.contains(' ') && matches!(kind(name), ProgramKind::Tool(_)),
    };
    let at = arguments.iter().take(8).position(is_tool)?;
    // In `mytool --udid X --with adb`, the device is still mytool's.
    let (before, command) = arguments.split_at(at);
    (command.len() > 1 && targets(before).is_empty()).then_some(command)
}

// A program that is not known. It is taken to drive any device that it is given.

/// As a subcommand, or its first word, these only read.
const READING_VERBS: &str = "describe devices doctor help info list log logs ls show status";
const STOPPING_VERBS: &[&str] = &["delete", "erase", "shutdown", "--erase", "--shutdown"];

pub fn unknown_program(call: &ShellCall) -> Vec<DeviceAction> {
    let arguments = call.arguments();
    let only_opens = call.program() == "open" && !has_any(arguments, &["--args"]);
    // Source code is not read. One that is given a listing only picks from it.
    let is_filter = is_interpreter(call.program()) && call.input.as_deref() == Some("booted");
    if only_opens || only_reads(arguments) || is_filter {
        return Vec::new();
    }
    given(call, arguments)
}

/// `sh script.sh ARGUMENTS`, or `sh -c SCRIPT NAME ARGUMENTS`.
fn script_actions(call: &ShellCall) -> Vec<DeviceAction> {
    let (options, rest) = split_options(call.arguments(), &["-o", "-eo", "-euo", "-euxo"]);
    let is_inline = options.iter().any(|option| !option.starts_with("--") && option.contains('c'));
    match rest {
        [] => Vec::new(),
        [_] if is_inline => Vec::new(),
        [_, arguments @ ..] => given(call, arguments),
    }
}

/// What a program does with the devices in these arguments and in its environment.
pub fn given(call: &ShellCall, arguments: &[String]) -> Vec<DeviceAction> {
    let effect = if has_any(arguments, STOPPING_VERBS) { DeviceEffect::Stop } else { DeviceEffect::Drive };
    let mut actions = Vec::from_iter(targets(arguments).into_iter().map(|target| effect.on(target)));
    for (name, value) in &call.environment.variables {
        if &**name == "SIMBROKER_USE_CLAIM" {
            actions.push(DeviceEffect::UseClaim.on(Target::Claim(value.to_string())));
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
    let mut targets = Vec::from_iter(action::target(key, value));
    if !value.contains([',', '=', ':', '"', '\'', ' ']) {
        return targets;
    }
    for entry in value.split([',', '&', '?', '\n']) {
        let mut inner_key = key;
        for piece in entry.split(['=', ':', '"', '\'', '[', ']', '{', '}']).map(str::trim) {
            if !piece.is_empty() {
                targets.extend(action::target(inner_key, piece));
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
        return Some(action::device(id));
    }
    let is_simulator = value("platform").is_none_or(|platform| platform.ends_with("Simulator"));
    let name = value("name").filter(|_| is_simulator)?.to_owned();
    let os = value("OS").filter(|os| *os != "latest").map(str::parse).transpose().ok()?;
    Some(Target::Destination { name, os })
}

/// Source code starts other programs only if it has one of these.
const STARTS_PROGRAMS: [&str; 5] = ["subprocess", "system(", "popen", "exec", "spawn"];
pub fn is_interpreter(program: &str) -> bool {
    program.starts_with("python") || is_in("node ruby perl", program)
}

pub fn starts_programs(source: &str) -> bool {
    STARTS_PROGRAMS.iter().any(|word| source.contains(word))
}

// simbroker's own commands. Asking for a device is always fine, since the asker waits its turn.

pub fn simbroker(call: &ShellCall) -> Vec<DeviceAction> {
    let own_arguments = call.arguments().split(|word| word == "--").next().unwrap_or_default();
    let mut operands = operands(own_arguments);
    let verb = operands.next();
    let is_text = |word: &str| {
        ["--reason", "--label"].iter().any(|option| values_of(own_arguments, option).next() == Some(word))
    };
    let claim = |id: &str| match id {
        SOME_CLAIM => Target::All(Devices::Both),
        id => Target::Claim(id.to_owned()),
    };
    let targets = match verb {
        Some("release") => {
            let mut ids = Vec::from_iter(operands.map(claim));
            if ids.is_empty() {
                ids.extend(call.environment.get("SIMBROKER_CLAIM_ID").map(Target::Claim));
            }
            ids
        }
        Some("revoke" | "take") => {
            let named = operands.take(8).filter(|word| !is_text(word));
            named.flat_map(|word| [claim(word), Target::Device(word.to_owned())]).collect()
        }
        Some("run") => {
            let given = values_of(own_arguments, "--claim").next().map(str::to_owned);
            Vec::from_iter(given.or_else(|| call.environment.get("SIMBROKER_USE_CLAIM")).map(Target::Claim))
        }
        _ => Vec::new(),
    };
    let known = targets.into_iter().filter(|target| *target != claim(UNKNOWN));
    known.map(|target| DeviceEffect::UseClaim.on(target)).collect()
}
