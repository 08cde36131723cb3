//! Editing a JSON file in place, so that its order and comments stay.

use anyhow::{Context, Result, ensure};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstNode, CstObject, CstObjectProp, CstRootNode};

use super::layout::STATE_VARIABLE;

pub fn add(text: &str, change: impl FnOnce(&CstObject) -> Result<()>) -> Result<String> {
    let options = ParseOptions {
        allow_missing_commas: false,
        allow_loose_object_property_names: false,
        allow_single_quoted_strings: false,
        ..ParseOptions::default()
    };
    let document = CstRootNode::parse(text, &options)?;
    change(&document.object_value_or_create().context("it is not a JSON object")?)?;
    Ok(document.to_string())
}

/// Like `add`, but a missing file stays missing, and one that the change empties becomes "".
pub fn remove(text: &str, change: impl FnOnce(&CstObject) -> Result<()>) -> Result<String> {
    let mut is_changed = false;
    let edited = add(text, |root| {
        let before = root.to_string();
        change(root)?;
        is_changed = root.to_string() != before;
        Ok(())
    })?;
    Ok(if !is_changed {
        text.to_owned()
    } else if edited.split_whitespace().collect::<String>() == "{}" {
        String::new()
    } else {
        edited
    })
}

/// Makes it if it is missing.
pub fn object(parent: &CstObject, key: &str) -> Result<CstObject> {
    property(parent, key)?;
    parent.object_value_or_create(key).with_context(|| format!("\"{key}\" is not an object"))
}

/// Makes it if it is missing.
pub fn array(parent: &CstObject, key: &str) -> Result<CstArray> {
    property(parent, key)?;
    parent.array_value_or_create(key).with_context(|| format!("\"{key}\" is not a list"))
}

/// Of two with one name, a client would read the last and this library would edit the first.
pub fn property(parent: &CstObject, key: &str) -> Result<Option<CstObjectProp>> {
    let mut named = parent.properties();
    named.retain(|property| property.decoded_name().as_deref() == Some(key));
    ensure!(named.len() < 2, "\"{key}\" appears more than once");
    Ok(named.pop())
}

pub fn string(node: &CstNode) -> Option<String> {
    node.as_string_lit()?.decoded_value().ok()
}

pub fn string_at(parent: &CstObject, key: &str) -> Option<String> {
    string(&parent.get(key)?.value()?)
}

/// Lets `take_out` work on the object under `key`, and removes that object if this empties it.
pub fn remove_within(parent: &CstObject, key: &str, take_out: impl FnOnce(&CstObject)) {
    let Some(child) = parent.object_value(key).filter(|child| !child.properties().is_empty()) else { return };
    take_out(&child);
    if child.properties().is_empty() && !has_comments(&child.children()) {
        remove_key(parent, key);
    }
}

/// Removes the unwanted elements of the list under `key`, and the list if this empties it.
pub fn remove_elements(parent: &CstObject, key: &str, is_unwanted: impl Fn(&CstNode) -> bool) {
    let Some(list) = parent.array_value(key).filter(|list| !list.elements().is_empty()) else { return };
    for element in list.elements() {
        if is_unwanted(&element) {
            element.remove();
        }
    }
    if list.elements().is_empty() && !has_comments(&list.children()) {
        remove_key(parent, key);
    }
}

pub fn remove_key(parent: &CstObject, key: &str) {
    if let Some(property) = parent.get(key) {
        property.remove();
    }
}

fn has_comments(nodes: &[CstNode]) -> bool {
    nodes.iter().any(CstNode::is_comment)
}

/// The text as a plain value, or null if it is not JSON.
pub fn value(text: &str) -> serde_json::Value {
    jsonc_parser::parse_to_serde_value(text, &ParseOptions::default()).unwrap_or_default()
}

/// Names the state folder among the variables under `key`. With no folder, it takes out one named earlier,
/// which would give the agents a database of their own.
pub fn pin_state(owner: &CstObject, key: &str, folder: Option<&str>) -> Result<()> {
    let Some(folder) = folder else {
        remove_within(owner, key, |variables| remove_key(variables, STATE_VARIABLE));
        return Ok(());
    };
    let variables = object(owner, key)?;
    match property(&variables, STATE_VARIABLE)? {
        Some(_) if string_at(&variables, STATE_VARIABLE).as_deref() == Some(folder) => {}
        Some(pinned) => pinned.set_value(folder.into()),
        None => drop(variables.append(STATE_VARIABLE, folder.into())),
    }
    Ok(())
}
