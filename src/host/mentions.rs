//! Whether a running program may be using a device, going by its command line and its environment.

use std::collections::HashSet;
use std::time::Duration;

use super::entry::Invocation;
use super::process::{ancestry, invocation, live_processes, me, started_at};
use crate::model::Timestamp;

/// These are the device itself, or stay beside it whether or not anybody is using it.
const DEVICE_PROGRAMS: [&str; 7] =
    ["launchd_sim", "Simulator", "idb_companion", "emulator", "qemu-system-", "crashpad_handler", "netsimd"];

pub fn is_named_by_a_program(name: &str) -> bool {
    let name = name.to_lowercase();
    let programs: Vec<_> =
        live_processes().into_iter().filter_map(|process| Some((process, invocation(process)?))).collect();

    // A request names the device that it waits for, and so may the shells that started it. An agent's client,
    // which is above its MCP server, may have the name in its prompt.
    let mut askers = HashSet::new();
    for (process, program) in &programs {
        let is_server = program.arguments.get(1).is_some_and(|command| command == "mcp");
        if *process == me() || (file_name(program) == "simbroker" && (is_server || names(program, &name))) {
            askers.extend(ancestry(*process).into_iter().map(|process| process.pid));
        }
    }

    // A shell's subshells have its command line.
    let asking: Vec<_> = programs
        .iter()
        .filter(|(process, _)| askers.contains(&process.pid))
        .map(|(_, it)| &it.arguments)
        .collect();

    let mut naming = programs.iter().filter(|(_, it)| names(it, &name) && !asking.contains(&&it.arguments));
    naming.any(|(process, program)| {
        // An app is run from the simulator's own folder, and its services descend from `launchd_sim`.
        let is_installed_on_it = program
            .arguments
            .first()
            .is_some_and(|path| path.to_lowercase().contains(&format!("/coresimulator/devices/{name}/")));
        !is_installed_on_it && !ancestry(*process).into_iter().filter_map(invocation).any(|it| is_device(&it))
    })
}

/// Whether a program that was started since then has a conversation's id in its environment. Daemons don't count.
pub fn has_program_since(session: &str, since: Timestamp) -> bool {
    // The system keeps a start time less exactly than the clock does.
    let since = since - Duration::from_millis(50);
    let mut recent = live_processes();
    recent.retain(|&process| process != me() && started_at(process).is_some_and(|start| start >= since));
    recent.into_iter().filter_map(invocation).any(|program| {
        let has_id = |pair: &String| pair.split_once('=').is_some_and(|(_, value)| value == session);
        program.environment.iter().any(has_id) && !is_daemon(&program) && !is_device(&program)
    })
}

/// The daemons of adb and Gradle keep the environment of the command that started them, and stay for hours.
fn is_daemon(program: &Invocation) -> bool {
    program.arguments.iter().any(|word| word == "fork-server" || word.ends_with("Daemon"))
}

fn file_name(program: &Invocation) -> &str {
    program.arguments.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
}

fn is_device(program: &Invocation) -> bool {
    let name = file_name(program);
    DEVICE_PROGRAMS.iter().any(|known| name == *known || (known.ends_with('-') && name.starts_with(known)))
}

/// `name` is in lower case.
fn names(program: &Invocation, name: &str) -> bool {
    // Gradle takes its device from the first, and `claim --env` sets the second along with the device's id.
    let has_it = |variable| program.variable(variable) == Some(name);
    ((has_it("ANDROID_SERIAL") || has_it("SIMBROKER_CLAIM_ID")) && !is_daemon(program))
        || program.arguments.iter().any(|argument| has_whole(&argument.to_lowercase(), name))
}

/// Whether `name` stands in `text` other than as a part of a longer name, as "iPhone 16" does in "iPhone 16 Pro".
fn has_whole(text: &str, name: &str) -> bool {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    text.match_indices(name).any(|(at, _)| {
        let after = &text[at + name.len()..];
        // A name with a space is quoted in a script, so a word after it belongs to a longer name. A version
        // in brackets, as fastlane takes it, does not.
        let goes_on =
            after.strip_prefix(' ').filter(|_| name.contains(' ')).unwrap_or(after).starts_with(is_word);
        !text[..at].ends_with(is_word) && !goes_on
    })
}
