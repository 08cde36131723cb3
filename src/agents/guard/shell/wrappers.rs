//! Seeing through the programs that only start another.

use super::{Call, Setting, has_any, split_options};

pub enum Unwrapped {
    Call(Call),
    /// The text given to `sh -c` or `eval`.
    Script(String, Setting),
}

/// More than anybody stacks.
const MAX_WRAPPERS: usize = 16;

pub fn unwrap(mut call: Call) -> Unwrapped {
    for _ in 0..MAX_WRAPPERS {
        if let Some(script) = script_of(&call) {
            return Unwrapped::Script(script, call.setting);
        }
        let Some(wrapped) = wrapped_by(&call) else { break };
        let (assignments, words) =
            wrapped.split_at(wrapped.iter().take_while(|word| word.contains('=')).count());
        let mut inner = Call { words: words.to_vec(), setting: call.setting.clone() };
        if call.program() == "simbroker" {
            let options = &call.words[..call.words.len() - wrapped.len()];
            let names_device = |word: &String| word.starts_with("--device") || word.contains(",device=");
            inner.setting =
                Setting { android_serial: None, claims_by_name: options.iter().any(names_device) };
        }
        assignments.iter().for_each(|assignment| inner.assign(assignment));
        call = inner;
    }
    Unwrapped::Call(call)
}

fn script_of(call: &Call) -> Option<String> {
    match call.program() {
        "eval" => Some(call.arguments().join(" ")),
        "sh" | "bash" | "zsh" | "dash" => {
            let (options, rest) = split_options(call.arguments(), &["-o", "-eo", "-euo"]);
            let is_inline = |option: &String| {
                option.starts_with('-') && !option.starts_with("--") && option.contains('c')
            };
            rest.first().filter(|_| options.iter().any(is_inline)).cloned()
        }
        _ => None,
    }
}

/// The words of the command that `call` starts, with any `NAME=value` before them.
fn wrapped_by(call: &Call) -> Option<&[String]> {
    // `lookups` are the options with which it starts nothing.
    let after_options = |with_value: &[&str], lookups: &[&str]| {
        let (options, rest) = split_options(call.arguments(), with_value);
        (!has_any(options, lookups)).then_some(rest)
    };
    match call.program() {
        "nohup" | "time" | "setsid" => after_options(&[], &[]),
        "arch" => after_options(&["-arch", "-d", "-e"], &[]),
        "caffeinate" => after_options(&["-t", "-w"], &[]),
        "command" => after_options(&[], &["-v", "-V"]),
        "env" => after_options(&["-u", "-C", "-P"], &[]),
        "exec" => after_options(&["-a"], &[]),
        "nice" => after_options(&["-n"], &[]),
        "simbroker" if has_any(call.arguments(), &["run"]) => {
            call.arguments().splitn(2, |word| word == "--").nth(1)
        }
        "stdbuf" => after_options(&["-i", "-o", "-e"], &[]),
        "sudo" => after_options(&["-u", "-g", "-p", "-C", "-D"], &["-l"]),
        "timeout" | "gtimeout" => after_options(&["-k", "-s", "--kill-after", "--signal"], &[])?.get(1..),
        "xargs" => after_options(&["-I", "-J", "-L", "-n", "-P"], &[]),
        "xcrun" => after_options(&["-sdk", "--sdk", "-toolchain", "--toolchain"], &["-f", "-find", "--find"]),
        _ => None,
    }
}
