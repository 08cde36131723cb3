//! The help as people read it, the completions and man pages that are made from it, and the version.

use std::path::{Path, PathBuf};
use std::{fs, io};

use clap::{Arg, ArgAction, Command};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use serde_json::{Value, json};

use super::Context;
use super::output::{BOLD, Page};
use crate::error::{Code, Result};
use crate::store::sqlite_version;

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

#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  eval "$(simbroker completions bash)"
  simbroker completions zsh > ~/.zfunc/_simbroker
  simbroker completions fish > ~/.config/fish/completions/simbroker.fish"#)]
pub struct CompletionsArgs {
    /// The shell that will read the script
    shell: Shell,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  simbroker man ~/.local/share/man/man1")]
pub struct ManArgs {
    /// Where to put simbroker.1, and a page for each command
    folder: PathBuf,
}

pub fn completions(args: &CompletionsArgs, command: clap::Command, context: &Context) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut built(command), "simbroker", &mut script);
    let script = String::from_utf8_lossy(&script);
    context.out.show(&json!({ "script": script }), |_| Page(script.to_string()))
}

pub fn man(ManArgs { folder }: &ManArgs, command: clap::Command, context: &Context) -> Result<()> {
    let shown = folder.display().to_string();
    fs::create_dir_all(folder).and_then(|()| write_pages(&built(command), folder)).map_err(|cause| {
        Code::Usage
            .because(format!("can't write the man pages to {shown}: {cause}"))
            .hint("name a folder that you can write")
    })?;
    context.out.show(&json!({ "folder": shown }), |_| Page::of(format!("Wrote the man pages to {shown}")))
}

fn write_pages(command: &clap::Command, folder: &Path) -> io::Result<()> {
    let source = concat!("simbroker ", env!("CARGO_PKG_VERSION"));
    // An empty date would be left out, and the source be read in its place.
    let page = Man::new(command.clone().after_help(None)).date(" ").source(source);
    let mut file = fs::File::create(folder.join(page.get_filename()))?;
    page.render(&mut file)?;
    // The library would fill these lines, and run the examples together.
    if let Some(notes) = command.get_after_help() {
        let mut section = Roff::new();
        section.control("SH", ["NOTES"]).control("nf", []).text([roman(notes.to_string())]).control("fi", []);
        section.to_writer(&mut file)?;
    }
    let mut shown = command.get_subcommands().filter(|inner| !inner.is_hide_set());
    shown.try_for_each(|inner| write_pages(inner, folder))
}

/// A deferred subcommand has no arguments until it is built.
fn built(command: clap::Command) -> clap::Command {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    command
}

pub fn version(context: &Context) -> Result<()> {
    context.out.show(&versions(), |_| Page::of(concat!("simbroker ", env!("CARGO_PKG_VERSION"))))
}

pub fn versions() -> Value {
    let commit = Some(env!("SIMBROKER_COMMIT")).filter(|commit| !commit.is_empty());
    json!({ "version": env!("CARGO_PKG_VERSION"), "commit": commit, "sqlite": sqlite_version() })
}
