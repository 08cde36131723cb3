//! The server's entry and the stand-ins in Codex's config.toml, edited in place so that order and comments stay.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use toml_edit::{Array, DocumentMut, Item, Table, TableLike, TomlError, value};

use super::layout::{STATE_VARIABLE, is_own_command, is_remote, is_stale};
use crate::agents::identity::SERVER;
use crate::aim::{CHAINED, StandIns};
use crate::host::env_path;

const SERVERS: &str = "mcp_servers";
const POLICY: &str = "shell_environment_policy";
/// Codex starts a server with almost no variables. These tell it where the devices and their tools are.
const PASSED_VARIABLES: [&str; 11] = [
    "ANDROID_HOME",
    "ANDROID_SDK_ROOT",
    "ANDROID_SDK_HOME",
    "ANDROID_USER_HOME",
    "ANDROID_PREFS_ROOT",
    "ANDROID_EMULATOR_HOME",
    "ANDROID_AVD_HOME",
    "DEVELOPER_DIR",
    "XDG_CONFIG_HOME",
    "XDG_RUNTIME_DIR",
    "XDG_STATE_HOME",
];

/// An entry that is there keeps its command, which may be a path or `ssh`, and any value that the user chose.
pub fn add_server(text: &str, program: &str, pinned_state: Option<&str>) -> Result<String> {
    edit(text, |document| {
        let servers = table(document.as_item_mut(), SERVERS)?;
        let is_new = servers.get(SERVER).is_none();
        let server = table(servers, SERVER)?;
        if is_new {
            server["command"] = value(program);
            server["args"] = value(Array::from_iter(["mcp"]));
        } else if server.get("command").and_then(Item::as_str).is_some_and(|it| is_stale(it, program)) {
            server["command"] = value(program);
        }
        // `codex exec` has nobody to ask, and would cancel every claim.
        server["default_tools_approval_mode"].or_insert(value("approve"));
        // A call may wait for four minutes, and older versions of Codex give up after one.
        server["tool_timeout_sec"].or_insert(value(300));
        if is_remote(server.get("command").and_then(Item::as_str)) {
            return Ok(());
        }
        pass_variables(server)?;
        pin_state(server, pinned_state)
    })
}

pub fn has_server(text: &str) -> bool {
    text.parse::<DocumentMut>()
        .is_ok_and(|it| it.get(SERVERS).and_then(|servers| servers.get(SERVER)).is_some())
}

pub fn remove_server(text: &str) -> Result<String> {
    edit(text, |document| {
        let Some(server) = document.get(SERVERS).and_then(|servers| servers.get(SERVER)) else {
            return Ok(());
        };
        let arguments = server.get("args").and_then(Item::as_array).into_iter().flatten();
        let arguments: Vec<_> = arguments.filter_map(|word| word.as_str().map(str::to_owned)).collect();
        let variables = server.get("env").and_then(Item::as_table_like);
        let has_users_variables =
            variables.is_some_and(|it| it.iter().any(|(name, _)| name != STATE_VARIABLE));
        if !has_users_variables
            && server.get("command").and_then(Item::as_str).is_some_and(|it| is_own_command(it, &arguments))
        {
            remove_table(document, SERVERS, SERVER);
        }
        Ok(())
    })
}

/// The library counts the comments above a table as part of it, but those are the user's.
fn remove_table(document: &mut DocumentMut, parent: &str, key: &str) {
    let removed = document.get_mut(parent).and_then(Item::as_table_like_mut).and_then(|it| it.remove(key));
    let above = removed.as_ref().and_then(Item::as_table).and_then(|table| table.decor().prefix()?.as_str());
    if let Some(comments) = above.filter(|text| text.contains('#')) {
        let trailing =
            format!("{}\n{}", comments.trim_end(), document.trailing().as_str().unwrap_or_default());
        document.set_trailing(trailing);
    }
}

/// Codex takes `PATH` itself as a literal, and its login shell would undo it.
pub fn add_stand_ins(text: &str, stand_ins: &StandIns) -> Result<String> {
    edit(text, |document| {
        let set = table(table(document.as_item_mut(), POLICY)?, "set")?;
        for (name, keeper, file) in CHAINED {
            let ours = stand_ins.start_up_path(file).to_string_lossy().into_owned();
            let present = set.get(name).and_then(Item::as_str).map(str::to_owned);
            let own = present.clone().map(Into::into).or_else(|| env_path(name));
            if let Some(own) = own.filter(|own| !StandIns::is_start_up_path(own)) {
                set[keeper] = value(&*own.to_string_lossy());
            }
            if present.as_ref() != Some(&ours) {
                set[name] = value(ours);
            }
        }
        Ok(())
    })
}

pub fn remove_stand_ins(text: &str) -> Result<String> {
    edit(text, |document| {
        let set = document.as_table_mut().get_mut(POLICY).and_then(Item::as_table_like_mut);
        let Some(set) = set.and_then(|policy| policy.get_mut("set")?.as_table_like_mut()) else {
            return Ok(());
        };
        let had_any = !set.is_empty();
        for (name, keeper, _) in CHAINED {
            if set
                .get(name)
                .and_then(Item::as_str)
                .is_some_and(|it| StandIns::is_start_up_path(Path::new(it)))
            {
                // A value that was taken from the environment is still there.
                match set.remove(keeper).filter(|own| own.as_str().map(Into::into) != env_path(name)) {
                    Some(own) => set.insert(name, own),
                    None => set.remove(name),
                };
            }
        }
        if had_any && set.is_empty() {
            remove_table(document, POLICY, "set");
        }
        Ok(())
    })
}

/// Whether Codex's shells get both variables.
pub fn is_aimed(text: &str, stand_ins: &StandIns) -> bool {
    let Some(policy) = text.parse::<DocumentMut>().ok().and_then(|it| it.get(POLICY).cloned()) else {
        return false;
    };
    let is_set = |(name, _, file): (&str, &str, &str)| {
        policy
            .get("set")
            .and_then(|set| set.get(name)?.as_str())
            .is_some_and(|it| stand_ins.start_up_path(file) == Path::new(it))
    };
    policy.get("include_only").is_none() && CHAINED.into_iter().all(is_set)
}

/// `None` if the file does not say.
pub fn has_hooks_on(text: &str) -> Option<bool> {
    let features =
        text.parse::<DocumentMut>().ok().and_then(|it| it.get("features").cloned()).unwrap_or_default();
    ["hooks", "codex_hooks"].iter().find_map(|key| features.get(key)?.as_bool())
}

fn pass_variables(server: &mut Item) -> Result<()> {
    let passed = server["env_vars"].or_insert(value(Array::new()));
    let passed = passed.as_array_mut().context("`env_vars` is not a list")?;
    for name in PASSED_VARIABLES {
        if !passed.iter().any(|passed| passed.as_str() == Some(name)) {
            passed.push(name);
        }
    }
    Ok(())
}

fn pin_state(server: &mut Item, folder: Option<&str>) -> Result<()> {
    if let Some(folder) = folder {
        let pinned = &mut table(server, "env")?[STATE_VARIABLE];
        if pinned.as_str() != Some(folder) {
            *pinned = value(folder);
        }
    } else if let Some(variables) =
        server.as_table_like_mut().and_then(|server| server.get_mut("env")?.as_table_like_mut())
    {
        variables.remove(STATE_VARIABLE);
    }
    Ok(())
}

fn edit(text: &str, change: impl FnOnce(&mut DocumentMut) -> Result<()>) -> Result<String> {
    let mut document: DocumentMut = text.parse().map_err(|fault| located(&fault, text))?;
    let untouched = document.to_string();
    change(&mut document)?;
    // The library tidies a little, such as a missing last line end, which is no reason to write.
    let edited = document.to_string();
    Ok(if edited == untouched { text.to_owned() } else { edited })
}

/// Makes it if it is missing, inline where its parent is.
fn table<'a>(parent: &'a mut Item, key: &str) -> Result<&'a mut Item> {
    let mut blank = Table::new();
    blank.set_implicit(true);
    let blank = if parent.is_inline_table() { value(blank.into_inline_table()) } else { Item::Table(blank) };
    let child =
        parent.as_table_like_mut().map(|parent: &mut dyn TableLike| parent.entry(key).or_insert(blank));
    child.filter(|child| child.is_table_like()).with_context(|| format!("`{key}` is not a table"))
}

/// The library's own message quotes the line, which may hold a secret.
fn located(fault: &TomlError, text: &str) -> anyhow::Error {
    let before = fault.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    anyhow!("{} on line {}", fault.message(), before.matches('\n').count() + 1)
}
