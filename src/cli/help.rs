//! The help as people read it: commands grouped by who needs them, and no flag where it means nothing.
//! It is put together only when it is asked for, so that other commands don't pay for it.

use clap::{Arg, ArgAction, Command};

use super::output::BOLD;

const WIDTH: usize = 80;

const GROUPS: [(&str, &[&str]); 6] = [
    ("Use a device", &["run", "claim", "release", "renew", "check"]),
    ("See who has what", &["list", "watch", "devices", "history", "stats"]),
    ("Step in", &["take", "revoke", "pause", "resume", "disable", "enable"]),
    ("Coding agents", &["setup", "mcp", "guard", "sandbox"]),
    ("Look after the Mac", &["doctor", "provision", "gc"]),
    ("About simbroker", &["demo", "completions", "man", "version"]),
];

const WITHOUT_JSON: [&str; 6] = ["mcp", "guard", "demo", "completions", "man", "serve"];
const WITHOUT_QUIET: [&str; 7] = ["mcp", "guard", "demo", "completions", "man", "serve", "version"];

pub fn for_people(command: Command) -> Command {
    let mut groups = String::new();
    for (title, names) in GROUPS {
        groups += &format!("{BOLD}{title}:{BOLD:#}\n");
        for inner in names.iter().filter_map(|name| command.find_subcommand(name)) {
            let about = inner.get_about().map(ToString::to_string).unwrap_or_default();
            groups += &format!("  {BOLD}{:12}{BOLD:#} {about}\n", inner.get_name());
        }
        groups.push('\n');
    }
    let template = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{groups}{BOLD}Options:{BOLD:#}\n{{options}}{{after-help}}"
    );
    hide_flags(command).max_term_width(WIDTH).help_template(template)
}

/// A command's own flag takes the place of the global one of that name.
fn hide_flags(mut command: Command) -> Command {
    let hidden = |name| Arg::new(name).long(name).action(ArgAction::SetTrue).hide(true);
    if WITHOUT_JSON.contains(&command.get_name()) {
        command = command.arg(hidden("json"));
    }
    if WITHOUT_QUIET.contains(&command.get_name()) {
        command = command.arg(hidden("quiet").short('q'));
    }
    command.mut_subcommands(hide_flags)
}
