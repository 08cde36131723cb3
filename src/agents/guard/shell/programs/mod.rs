//! What a program does to devices, by its kind.
//!
//! Most programs are not known here, and are taken to drive whatever device they are given (`other`). The
//! lists are of the exceptions: programs that only read or print, and the few whose own rules matter because
//! they pick a device unasked, take all of them down, or are given one without driving it.

mod android;
mod apple;
mod frameworks;
mod inline;
mod inside;
mod machine;
mod other;
mod simbroker;

pub use self::inline::{is_interpreter, starts_programs};
pub use self::other::without_prose;
use super::call::{Call, has_any, is_in, program_name};
use crate::agents::guard::action::Action;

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
/// `wrappers` knows how each of them starts its command.
const WRAPPERS: &str = "\
    arch builtin caffeinate command env eval exec gtimeout nice noglob nohup setsid stdbuf sudo time timeout \
    trap xargs xcrun";
/// They run a package's program, whichever it is.
const RUNNERS: &str = "bunx npx pnpx uvx";

pub enum ProgramKind {
    Harmless,
    Wrapper,
    Shell,
    Tool(fn(&Call) -> Vec<Action>),
    Other,
}

pub fn kind(program: &str) -> ProgramKind {
    ProgramKind::Tool(match program {
        "simctl" => apple::simctl,
        "xcodebuild" => apple::xcodebuild,
        "adb" => android::adb,
        "emulator" => android::emulator,
        "avdmanager" => android::avdmanager,
        "gradle" | "gradlew" => android::gradle,
        "killall" | "pkill" | "kill" => machine::kill,
        "launchctl" => machine::launchctl,
        "osascript" => machine::osascript,
        "reboot" | "shutdown" | "halt" => machine::reboot,
        "rm" | "trash" | "mv" | "cp" | "rsync" => machine::change_files,
        "simbroker" => simbroker::simbroker,
        "sh" | "bash" | "zsh" | "dash" | "ksh" | "fish" | "source" | "." => return ProgramKind::Shell,
        _ if frameworks::is_known(program) => frameworks::framework,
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
pub fn actions(call: &Call) -> Vec<Action> {
    if has_any(call.arguments(), &["--help"]) {
        return Vec::new();
    }
    let mut actions = match kind(call.program()) {
        ProgramKind::Harmless | ProgramKind::Wrapper => Vec::new(),
        ProgramKind::Tool(actions) => actions(call),
        // An inline script is read by itself. A script file is a program like any other.
        ProgramKind::Shell => other::script_actions(call),
        ProgramKind::Other if launched_by(call).is_some() => Vec::new(),
        ProgramKind::Other => [other::unknown_program(call), frameworks::package_script(call)].concat(),
    };
    actions.extend(machine::write_files(call));
    actions
}

/// The command that an unknown program is told to start, as in `bundle exec fastlane scan`, `fvm flutter run`
/// or `retry 3 adb install app.apk`. It is recognised by the name of a known tool.
pub fn launched_by(call: &Call) -> Option<&[String]> {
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
        "emulator" | "kill" | "shutdown" | "reboot" | "halt" | "rm" | "cp" | "mv" | "trash" => false,
        name => !word.contains(' ') && matches!(kind(name), ProgramKind::Tool(_)),
    };
    let at = arguments.iter().take(8).position(is_tool)?;
    // In `mytool --udid X --with adb`, the device is still mytool's.
    let (before, command) = arguments.split_at(at);
    (command.len() > 1 && other::targets(before).is_empty()).then_some(command)
}
