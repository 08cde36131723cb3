//! The server's entry in Codex's config.toml, edited in place so that order and comments stay.

use anyhow::{Context, Result, anyhow};
use toml_edit::{Array, DocumentMut, Item, Table, TableLike, TomlError, value};

use super::layout::{STATE_VARIABLE, is_remote};
use crate::agents::identity::SERVER;

const SERVERS: &str = "mcp_servers";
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
pub fn add_server(text: &str, pinned_state: Option<&str>) -> Result<String> {
    edit(text, |document| {
        let servers = table(document.as_item_mut(), SERVERS)?;
        let is_new = servers.get(SERVER).is_none();
        let server = table(servers, SERVER)?;
        if is_new {
            server["command"] = value(SERVER);
            server["args"] = value(Array::from_iter(["mcp"]));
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

pub fn remove_server(text: &str) -> Result<String> {
    edit(text, |document| {
        if let Some(servers) = document.as_table_mut().get_mut(SERVERS).and_then(Item::as_table_like_mut) {
            servers.remove(SERVER);
        }
        Ok(())
    })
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
