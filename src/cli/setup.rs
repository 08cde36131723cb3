//! `simbroker setup`

use std::io::{self, IsTerminal};

use clap::ValueEnum;
use serde::Serialize;

use super::Context;
use super::output::{BOLD, GOOD, Page, eprint};
use super::terminal::Terminal;
use crate::agents::setup::{self, Change, Client, SERVER};
use crate::broker::Reporter;
use crate::error::{Code, Result};
use crate::home::Home;
use crate::host::{find_on_path, user_home};
use crate::model::{counted, listed};

#[derive(clap::Args)]
#[command(after_help = "Run it in a project's top folder. Running it again changes nothing.

Examples:
  simbroker setup
  simbroker setup --client claude --client codex --yes")]
pub struct Args {
    /// The agent to set up [default: each that is installed, or has files in this folder]
    #[arg(long = "client", value_enum, value_name = "CLIENT")]
    clients: Vec<Client>,
    /// Show the changes, and make none
    #[arg(long)]
    dry_run: bool,
    /// Make the changes without asking
    #[arg(long, short)]
    yes: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    clients: &'a [Client],
    changes: Vec<ChangeView<'a>>,
    applied: bool,
}

#[derive(Serialize)]
struct ChangeView<'a> {
    file: String,
    /// The client's own command, where that makes the change.
    command: Option<&'a [String]>,
    diff: Vec<String>,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let clients = chosen(args.clients)?;
    let home = Home::locate()?;
    let changes = setup::plan(&clients, &home)?;
    if !changes.is_empty()
        && let Some(folder) = setup::pinned_state(&home)?
    {
        Terminal::default().warn(&format!(
            "the files will name {folder}, which is this machine's: don't commit those lines"
        ));
    }
    if user_home().is_some_and(|home| std::env::current_dir().is_ok_and(|folder| folder == home)) {
        Terminal::default()
            .warn("this is your home folder, not a project: settings here count for every project");
    }
    if find_on_path(SERVER).is_none() {
        Terminal::default().warn("simbroker is not on the PATH, where the agents will look for it");
    }
    let report = Report { clients: &clients, changes: changes.iter().map(view).collect(), applied: false };
    if changes.is_empty() {
        return context.out.show(&report, |_| Page::of(format!("Already set up: {}", listed(&clients))));
    } else if args.dry_run {
        return context.out.show(&report, preview);
    } else if !args.yes && !io::stdin().is_terminal() {
        let files = listed(report.changes.iter().map(|change| &change.file));
        return Err(Code::Usage
            .because(format!("setup would change {files}, and there is no terminal to ask on"))
            .hint("see the changes with --dry-run, then make them with --yes"));
    }

    if !(args.yes && context.out.json) {
        eprint(&(preview(&report).0 + "\n"));
    }
    if !args.yes && !confirm(changes.len()) {
        return context.out.show(&report, |_| Page::of("Nothing was changed."));
    }
    changes.iter().try_for_each(Change::apply)?;
    context.out.show(&Report { applied: true, ..report }, |_| {
        let mut page = Page::default();
        page.tagged(GOOD, "Set up", listed(&clients));
        page.line("Restart any agent that is running, and approve the simbroker server if it asks.");
        page
    })
}

fn chosen(mut clients: Vec<Client>) -> Result<Vec<Client>> {
    if clients.is_empty() {
        clients.extend(Client::value_variants().iter().filter(|client| client.is_in_use()));
    }
    if clients.is_empty() {
        return Err(Code::Usage
            .because("found no sign of Claude Code, Codex or Cursor, on the PATH or in this folder")
            .hint("name one with --client claude, codex or cursor"));
    }
    clients.sort();
    clients.dedup();
    Ok(clients)
}

fn view(change: &Change) -> ChangeView<'_> {
    ChangeView {
        file: change.path().display().to_string(),
        command: change.command.as_deref(),
        diff: change.diff(),
    }
}

fn preview(report: &Report) -> Page {
    let mut page = Page::default();
    for ChangeView { file, command, diff } in &report.changes {
        page.gap();
        let how =
            command.map_or_else(|| counted(diff.len(), "line"), |words| format!("by `{}`", words.join(" ")));
        page.tagged(BOLD, &format!("{file}:"), how);
        diff.iter().for_each(|line| page.line(line));
    }
    page
}

fn confirm(files: usize) -> bool {
    eprint(&format!("Change {}? [y/N] ", counted(files, "file")));
    let answer = io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
    matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}
