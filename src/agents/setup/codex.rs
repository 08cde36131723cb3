//! Codex's config.toml, edited in place so that order and comments stay.

use anyhow::{Context, Result, anyhow};
use toml_edit::{Array, DocumentMut, Item, Table, TableLike, TomlError, value};

use super::client::{Registered, is_remote};
use super::{SERVER, STATE_VARIABLE};

/// An entry that is there keeps its command, which may be a path or `ssh`.
pub fn with_server(text: &str, pinned_state: Option<&str>) -> Result<Registered> {
    let mut document: DocumentMut = text.parse().map_err(|fault| located(&fault, text))?;
    let untouched = document.to_string();
    let servers = table(document.as_item_mut(), "mcp_servers")?;
    let is_new = servers.get(SERVER).is_none();
    let server = table(servers, SERVER)?;
    if is_new {
        server["command"] = value(SERVER);
        server["args"] = value(Array::from_iter(["mcp"]));
    }
    match pinned_state {
        _ if is_remote(server.get("command").and_then(Item::as_str)) => {}
        Some(folder) => {
            let pinned = &mut table(server, "env")?[STATE_VARIABLE];
            if pinned.as_str() != Some(folder) {
                *pinned = value(folder);
            }
        }
        None => {
            let variables =
                server.as_table_like_mut().and_then(|server| server.get_mut("env")?.as_table_like_mut());
            variables.map(|variables| variables.remove(STATE_VARIABLE));
        }
    }
    // The library tidies a little, such as a missing last line end, which is no reason to write.
    let edited = document.to_string();
    Ok(Registered { text: if edited == untouched { text.to_owned() } else { edited }, is_new })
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
