//! `simbroker setup` and `simbroker doctor`

use std::io;
use std::io::IsTerminal;

use clap::ValueEnum;
use serde::Serialize;
use serde_json::{Value, json};

use super::output::{BAD, BOLD, GOOD, Page, WARNING, eprint};
use super::terminal::{Terminal, confirm};
use super::{Context, self_test};
use crate::agents::setup::{Change, SetupScope, Wiring};
use crate::agents::{Client, setup};
use crate::aim::StandIns;
use crate::broker::{Checkup, Finding, Reporter, Verdict, examine};
use crate::error::{Code, Result};
use crate::home::Home;
use crate::model::{counted, listed};

#[derive(clap::Args)]
#[command(after_help = "\
It gives each agent the MCP server, a few rules, and the hooks that run
`simbroker guard`. In Claude Code and Codex, the first use of xcrun or
xcodebuild then claims the worktree's own simulator. Without --user, run it in
a project's top folder. Running it again brings the settings up to date.

Examples:
  simbroker setup --user
  simbroker setup --client claude --client codex --yes
  simbroker setup --user --remove")]
pub struct SetupArgs {
    /// The agent to set up [default: each that is installed, or has left its files]
    #[arg(long = "client", value_enum, value_name = "CLIENT")]
    clients: Vec<Client>,
    /// Change your own settings, which cover every project, worktree and subfolder
    #[arg(long)]
    user: bool,
    /// Take out what setup added
    #[arg(long)]
    remove: bool,
    /// Keep the stand-ins for xcrun and xcodebuild out of the agents' shells
    #[arg(long)]
    no_aim: bool,
    /// Show the changes, and make none
    #[arg(long)]
    dry_run: bool,
    /// Make the changes without asking
    #[arg(long, short)]
    yes: bool,
}

#[derive(Serialize)]
struct SetupReport<'a> {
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

pub fn setup(args: SetupArgs, context: &Context) -> Result<()> {
    let scope = if args.user { SetupScope::User } else { SetupScope::Project };
    let clients = chosen(&args, scope)?;
    let home = Home::locate()?;
    // Codex's shells read their start-up files from there, so those must be written first.
    let install = || match clients.contains(&Client::Codex) && !(args.remove || args.no_aim || args.dry_run) {
        true => StandIns::of(&home).install(),
        false => Ok(()),
    };
    let changes = if args.remove {
        setup::plan_removal(&clients, scope, &home)?
    } else {
        let changes = setup::plan_setup(&clients, scope, &home, !args.no_aim)?;
        for warning in setup::warnings(&clients, scope, &home)? {
            Terminal::default().warn(&warning);
        }
        changes
    };
    let report =
        SetupReport { clients: &clients, changes: changes.iter().map(view).collect(), applied: false };
    if changes.is_empty() {
        install()?;
        let outcome = match (args.remove, scope) {
            (true, SetupScope::User) => "Nothing to remove from your own settings.".to_owned(),
            (true, SetupScope::Project) => {
                "Nothing to remove here. For your own settings, add --user.".to_owned()
            }
            (false, _) => format!("Already set up: {}", listed(&clients)),
        };
        return context.out.show(&report, |_| Page::of(outcome));
    } else if args.dry_run {
        return context.out.show(&report, preview);
    } else if !args.yes && !io::stdin().is_terminal() {
        return Err(Code::Usage
            .because(format!("setup would change {}, and there is no terminal to ask on", files(&report)))
            .hint("see the changes with --dry-run, then make them with --yes"));
    }

    if !(args.yes && context.out.json) {
        eprint(&(preview(&report).0 + "\n"));
    }
    if !args.yes && !confirm(&format!("Change {}?", counted(changes.len(), "file"))) {
        return context.out.show(&report, |_| Page::of("Nothing was changed."));
    }
    install()?;
    changes.iter().try_for_each(Change::apply)?;
    context.out.show(&SetupReport { applied: true, ..report }, |report| {
        let mut page = Page::default();
        if args.remove {
            page.tagged(GOOD, "Removed", format!("simbroker from {}", files(report)));
        } else {
            page.tagged(GOOD, "Set up", listed(&clients));
            setup::next_steps(&clients, &changes).iter().for_each(|step| page.line(step));
        }
        page
    })
}

fn chosen(args: &SetupArgs, scope: SetupScope) -> Result<Vec<Client>> {
    let mut clients = args.clients.clone();
    if clients.is_empty() {
        // A client that has been uninstalled may have left settings to remove.
        let known = Client::value_variants().iter();
        clients.extend(known.filter(|&&client| args.remove || setup::is_in_use(client, scope)));
    }
    if clients.is_empty() {
        let place = if args.user { "your home folder" } else { "this folder" };
        return Err(Code::Usage
            .because(format!("found no sign of a coding agent, on the PATH or in {place}"))
            .hint("name one with --client claude, codex, cursor, gemini, copilot or opencode"));
    }
    clients.sort();
    clients.dedup();
    Ok(clients)
}

fn files(report: &SetupReport) -> String {
    listed(report.changes.iter().map(|change| &change.file))
}

fn view(change: &Change) -> ChangeView<'_> {
    ChangeView { file: change.path().display().to_string(), command: change.command(), diff: change.diff() }
}

fn preview(report: &SetupReport) -> Page {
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

#[derive(clap::Args)]
#[command(after_help = "\
Each problem comes with its fix. It exits 1 if there is any.

The self-test has a state folder of its own. Its JSON has no path, user name or
secret, so it can go into a bug report.

Examples:
  simbroker doctor
  simbroker doctor --self-test --with-device --json")]
pub struct DoctorArgs {
    /// Try each thing that simbroker assumes about the system, in place of the usual checks
    #[arg(long)]
    self_test: bool,
    /// Also make, boot, stop and delete a simulator and an emulator, which takes minutes
    #[arg(long, requires = "self_test")]
    with_device: bool,
}

pub fn doctor(args: &DoctorArgs, context: &Context) -> Result<()> {
    if args.self_test {
        let (mut checkup, versions) = self_test::run(args.with_device, &context.interrupt)?;
        if context.out.json {
            self_test::redact(&mut checkup);
        }
        return conclude(&checkup, Some(versions), context);
    }
    let mut checkup = Checkup::default();
    match Home::locate() {
        Ok(home) => {
            checkup = examine(&home, context.interrupt.clone());
            match setup::wiring(&home) {
                Ok(clients) => clients.iter().for_each(|client| add_client(&mut checkup, client)),
                Err(error) => {
                    checkup.warning("agents", error.message, "run `simbroker setup --dry-run` for more")
                }
            }
        }
        Err(error) => checkup.failure("state", error),
    }
    conclude(&checkup, None, context)
}

fn conclude(checkup: &Checkup, versions: Option<Value>, context: &Context) -> Result<()> {
    let problems = checkup.problems();
    let mut report = json!({ "ok": problems == 0, "findings": checkup.findings });
    if let Some(versions) = versions {
        report["versions"] = versions;
    }
    context.out.show(&report, |_| describe(checkup))?;
    if problems == 0 {
        return Ok(());
    }
    Err(Code::Internal
        .because(format!("found {}", counted(problems, "problem")))
        .hint("the report gives a fix for each"))
}

/// A client that isn't set up is no problem, since it may never be used with devices.
fn add_client(checkup: &mut Checkup, Wiring { client, scope, current, lacking }: &Wiring) {
    let (place, flag) = match scope {
        Some(SetupScope::Project) => ("in this project", ""),
        Some(SetupScope::User) | None => ("for all projects", " --user"),
    };
    let fix = format!("run `simbroker setup{flag} --client {}`", client.key());
    if let Some(why) = scope.and_then(|_| setup::why_hooks_are_off(*client)) {
        checkup.warning("agents", why, "take that setting out, or nothing guards its commands");
    }
    if scope.is_none() {
        checkup.warning("agents", format!("{client} is not set up"), &fix);
    } else if lacking.is_empty() {
        checkup.fine("agents", format!("{client} is set up {place}: {}", listed(current)));
    } else {
        let message =
            format!("{client} is partly set up {place}; missing or out of date: {}", listed(lacking));
        checkup.warning("agents", message, &fix);
    }
}

fn describe(checkup: &Checkup) -> Page {
    let mut page = Page::default();
    for Finding { subject, verdict, message, fix } in &checkup.findings {
        let (style, tag) = match verdict {
            Verdict::Ok => (GOOD, "ok     "),
            Verdict::Warning => (WARNING, "warning"),
            Verdict::Problem => (BAD, "problem"),
        };
        page.tagged(style, tag, format!("{subject:9} {message}"));
        fix.iter().for_each(|fix| page.line(format!("{:18}fix: {fix}", "")));
    }
    page
}
