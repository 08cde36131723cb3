//! The commands that `adb shell` and `simctl spawn` run inside a device.

use crate::agents::guard::shell::budget::Budget;
use crate::agents::guard::shell::call::{Environment, has_any, is_in, program_name};
use crate::agents::guard::shell::script;

const READERS: &str = "\
    [ [[ awk cat cd cut df du echo egrep exit false file free getenforce getprop grep head id ls lsof md5sum \
    netstat nproc pgrep pidof printenv printf ps pwd sha256sum sleep sort stat tail test top tr true uname uniq \
    uptime wc which whoami";
/// The subcommands with which other programs only read.
const READING_VERBS: &str = "\
    dump get get-config get-current-user getenv has-feature list path print query read read-type \
    resolve-activity show stream";
/// The arguments with which dumpsys changes things.
const DUMPSYS_CHANGES: &[&str] = &[
    "--reset",
    "disable",
    "enable",
    "force-idle",
    "force-inactive",
    "reset",
    "set",
    "step",
    "unforce",
    "unplug",
    "whitelist",
];

/// Whether every command of a device's shell only reads. An empty text starts an interactive shell.
pub fn script_only_reads(text: &str) -> bool {
    let mut budget = Budget::for_text(text, 0);
    let mut scripts = vec![text.to_owned()];
    while let Some(text) = scripts.pop() {
        budget.spend(text.len());
        let calls = script::calls(&text, Environment::default(), &mut budget);
        if calls.is_empty() || budget.is_spent() {
            return false;
        }
        for call in calls {
            match call.arguments() {
                _ if call.output_file.is_some() => return false,
                [option, script, ..] if call.program() == "sh" && option == "-c" => {
                    scripts.push(script.clone())
                }
                _ if only_reads(&call.words) => {}
                _ => return false,
            }
        }
    }
    true
}

pub fn only_reads(command: &[String]) -> bool {
    let wrapper_words = match command.first().map(String::as_str) {
        Some("run-as" | "timeout") => 2,
        Some("toybox") => 1,
        _ => 0,
    };
    let command = command.get(wrapper_words..).unwrap_or_default();
    let Some((program, arguments)) = command.split_first() else { return false };
    let verb_at = |at: usize| arguments.get(at).is_some_and(|verb| is_in(READING_VERBS, verb));
    match program_name(program) {
        "dumpsys" => !has_any(arguments, DUMPSYS_CHANGES),
        "logcat" => !has_any(arguments, &["-c", "--clear"]),
        "find" => !has_any(arguments, &["-delete", "-exec"]),
        "sed" => !has_any(arguments, &["-i"]),
        // With a value, these set it.
        "wm" => arguments.len() == 1 && has_any(arguments, &["size", "density"]),
        "env" | "ifconfig" | "mount" => arguments.is_empty(),
        "ip" => !has_any(arguments, &["add", "change", "del", "delete", "flush", "replace", "set"]),
        "date" => arguments.iter().all(|word| word.starts_with('+')),
        "am" | "cmd" => verb_at(0) || verb_at(1),
        "appops" | "content" | "defaults" | "ime" | "launchctl" | "log" | "pm" | "service" | "settings" => {
            verb_at(0)
        }
        program => is_in(READERS, program),
    }
}
