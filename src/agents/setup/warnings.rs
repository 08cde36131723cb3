//! How far each client is set up, and what setup can't put right by itself and so tells the user.

use std::path::{Path, PathBuf};

use clap::ValueEnum;

use super::layout::{SetupScope, is_in_use, parts, user_folder, wishes};
use super::part::{PartKind, SetupPart, Wishes};
use super::{Change, TextFile, codex, json, part};
use crate::agents::identity::{Client, SERVER};
use crate::error::Result;
use crate::home::Home;
use crate::host::{find_on_path, user_home};

/// Codex reads no more of its rules than this.
const CODEX_RULES_BYTES: usize = 32 << 10;

/// What will keep these clients from working well, even after the changes.
pub fn warnings(clients: &[Client], scope: SetupScope, home: &Home) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    if scope == SetupScope::Project {
        if !home.is_default() {
            warnings.push(format!(
                "a project's files name no folder of this machine, so start the agents with SIMBROKER_HOME={}, or use --user",
                home.folder().display()
            ));
        }
        if user_home().is_some_and(|home| std::env::current_dir().is_ok_and(|folder| folder == home)) {
            warnings.push(
                "this is your home folder, not a project. To set up every project, use --user".to_owned(),
            );
        }
    }
    if find_on_path(SERVER).is_none() {
        warnings.push("simbroker is not on the PATH, where the agents will look for it".to_owned());
    }
    // Agents read the project's rules as well as the user's.
    let mut rules_files: Vec<PathBuf> = vec!["CLAUDE.md".into(), "AGENTS.md".into()];
    for &client in clients {
        warnings.extend(why_hooks_are_off(client));
        for part in parts(client, scope)?.into_iter().filter(|part| part.kind == PartKind::Rules) {
            if client == Client::Codex {
                warnings.extend(unread_by_codex(&part.path));
            }
            if !rules_files.contains(&part.path) {
                rules_files.push(part.path);
            }
        }
    }
    warnings.extend(rules_files.iter().filter_map(|path| old_pid_rule(path)));
    Ok(warnings)
}

/// A client can be told to run no hooks at all.
pub fn why_hooks_are_off(client: Client) -> Option<String> {
    let folder = user_folder(client).ok()?;
    let text = |path: &Path| TextFile::read(path).map(|file| file.text().to_owned()).unwrap_or_default();
    // Of each client's files, the first that says anything counts.
    let (file, setting) = match client {
        Client::Claude => {
            let files = [
                ".claude/settings.local.json".into(),
                ".claude/settings.json".into(),
                folder.join("settings.json"),
            ];
            let said = |file: PathBuf| Some((json::value(&text(&file))["disableAllHooks"].as_bool()?, file));
            (files.into_iter().find_map(said).filter(|(is_off, _)| *is_off)?.1, "\"disableAllHooks\"")
        }
        Client::Codex => {
            let files = [".codex/config.toml".into(), folder.join("config.toml")];
            let said = |file: PathBuf| Some((codex::has_hooks_on(&text(&file))?, file));
            (
                files.into_iter().find_map(said).filter(|(is_on, _)| !is_on)?.1,
                "`hooks = false` under [features]",
            )
        }
        _ => return None,
    };
    Some(format!("{client} runs no hooks, because {} has {setting}", file.display()))
}

fn unread_by_codex(path: &Path) -> Option<String> {
    let read_instead = path.with_file_name("AGENTS.override.md");
    if let Ok(file) = TextFile::read(&read_instead)
        && !file.text().trim().is_empty()
    {
        let has_rules = matches!(part::find_section(file.text()), Ok(Some(_)));
        return (!has_rules).then(|| {
            format!(
                "Codex won't read the rules in {}, because it reads {} instead. Copy the simbroker section there",
                path.display(),
                read_instead.display()
            )
        });
    }
    let text = part::add_rules(TextFile::read(path).ok()?.text()).ok()?;
    let section = part::find_section(&text).ok()??;
    (section.end > CODEX_RULES_BYTES).then(|| {
        format!(
            "Codex reads only the first 32 KiB of {}, and the rules end after that. Move the simbroker \
             section, with its two markers, to the top",
            path.display()
        )
    })
}

/// The Go simbroker told agents to claim with `--pid $$`. An agent's shell ends with each command, and so
/// would the claim.
fn old_pid_rule(path: &Path) -> Option<String> {
    let file = TextFile::read(path).ok()?;
    let text = file.text();
    let section = part::find_section(text).ok()?.unwrap_or_default();
    let mut mentions = text.match_indices("--pid $$").chain(text.match_indices("--pid=$$"));
    let (offset, _) = mentions.find(|(offset, _)| !section.contains(offset))?;
    let line = text[..offset].matches('\n').count() + 1;
    Some(format!(
        "{} has an older rule about `--pid $$`, on line {line}. An agent that follows it loses its claim \
         at once, so delete it",
        path.display()
    ))
}

/// What is left for the user to do, once the changes are made.
pub fn next_steps(clients: &[Client], changes: &[Change]) -> Vec<String> {
    let mut steps = vec!["Restart any agent that is running.".to_owned()];
    if clients.contains(&Client::Codex) {
        steps.push(
            "Start `codex` once and trust the simbroker hooks (/hooks). Until then it skips them.".to_owned(),
        );
    }
    if clients.contains(&Client::Copilot) {
        steps.push(
            "Copilot asks before its first claim. With `copilot -p`, pass --allow-tool=simbroker.".to_owned(),
        );
    }
    let in_project: Vec<_> = changes.iter().map(Change::path).filter(|path| path.is_relative()).collect();
    if !in_project.is_empty() {
        steps.push(
            "An agent that starts in a subfolder may miss these settings; `simbroker setup --user` covers it."
                .to_owned(),
        );
        let files: Vec<_> = in_project.iter().map(|path| path.display().to_string()).collect();
        steps.push(format!(
            "Commit these, so that new worktrees and teammates have them: {}",
            files.join(" ")
        ));
    }
    steps
}

pub struct Wiring {
    pub client: Client,
    /// Where it is set up best, or `None` if it has the server nowhere.
    pub scope: Option<SetupScope>,
    /// The names of the parts that are as setup would write them, such as "server" and "hooks".
    pub current: Vec<String>,
    /// The names of those that are missing or out of date.
    pub lacking: Vec<String>,
}

/// The clients that are installed or set up, as seen from the current folder.
pub fn wiring(home: &Home) -> Result<Vec<Wiring>> {
    let wishes = wishes(home, true)?;
    let mut found = Vec::new();
    for &client in Client::value_variants() {
        let is_used = is_in_use(client, SetupScope::User) || is_in_use(client, SetupScope::Project);
        if !is_used {
            continue;
        }
        let mut best = Wiring { client, scope: None, current: Vec::new(), lacking: Vec::new() };
        for scope in [SetupScope::User, SetupScope::Project] {
            let parts = parts(client, scope)?;
            if !parts.iter().any(|part| part.has_server_entry()) {
                continue;
            }
            let is_off = |part: &SetupPart| {
                matches!(part.kind, PartKind::Hooks(_)) && why_hooks_are_off(client).is_some()
            };
            // With --no-aim there are no stand-ins, and that is no fault.
            let parts = parts
                .iter()
                .filter(|part| !is_off(part) && (part.kind != PartKind::CodexStandIns || part.is_present()));
            let (current, lacking): (Vec<_>, Vec<_>) = parts.partition(|part| is_current(part, &wishes));
            if best.scope.is_none() || lacking.len() < best.lacking.len() {
                let names = |parts: Vec<&SetupPart>| parts.iter().map(|part| part.kind.to_string()).collect();
                best =
                    Wiring { client, scope: Some(scope), current: names(current), lacking: names(lacking) };
            }
        }
        found.push(best);
    }
    Ok(found)
}

fn is_current(part: &SetupPart, wishes: &Wishes) -> bool {
    let Ok(file) = TextFile::read(&part.path) else { return false };
    let stays = |aims| {
        part.added_to(file.text(), &Wishes { aims, ..wishes.clone() }).is_ok_and(|it| it == file.text())
    };
    stays(true) || stays(false)
}
