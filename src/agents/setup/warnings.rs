//! What setup can't put right by itself, and so tells the user.

use std::path::{Path, PathBuf};

use super::change::Change;
use super::file::TextFile;
use super::layout::{SetupScope, parts};
use super::part::PartKind;
use super::rules;
use super::state::pinned_state;
use crate::agents::client::{Client, SERVER};
use crate::error::Result;
use crate::home::Home;
use crate::host::{find_on_path, user_home};

/// Codex reads no more of its rules than this.
const CODEX_RULES_BYTES: usize = 32 << 10;

/// What will keep these clients from working well, even after the changes.
pub fn warnings(
    clients: &[Client],
    scope: SetupScope,
    home: &Home,
    changes: &[Change],
) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    if scope == SetupScope::Project {
        if !changes.is_empty()
            && let Some(folder) = pinned_state(home)?
        {
            warnings.push(format!(
                "the files will name {folder}, which is this machine's: don't commit those lines"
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

fn unread_by_codex(path: &Path) -> Option<String> {
    let read_instead = path.with_file_name("AGENTS.override.md");
    if let Ok(file) = TextFile::read(&read_instead)
        && !file.text().trim().is_empty()
    {
        let has_rules = matches!(rules::find_section(file.text()), Ok(Some(_)));
        return (!has_rules).then(|| {
            format!(
                "Codex won't read the rules in {}, because it reads {} instead. Copy the simbroker section there",
                path.display(),
                read_instead.display()
            )
        });
    }
    let text = rules::add_rules(TextFile::read(path).ok()?.text()).ok()?;
    let section = rules::find_section(&text).ok()??;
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
    let section = rules::find_section(text).ok()?.unwrap_or_default();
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
