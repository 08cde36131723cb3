//! Leaving other people's simulators out of what a tool prints. All else stays as it is, down to the spaces.

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstNode, CstRootNode};

use super::call::ListingKind;
use super::choose::family;
use crate::model::{Device, same_name};

const UDID_LENGTH: usize = 36;

pub fn filter(printed: &str, listing: ListingKind, own: &[&Device]) -> String {
    // Some versions of simctl print a warning first.
    let start = printed
        .match_indices(['{', '['])
        .map(|(at, _)| at)
        .find(|&at| at == 0 || printed[..at].ends_with('\n'));
    let as_json =
        start.and_then(|start| Some(printed[..start].to_owned() + &filter_json(&printed[start..], own)?));
    as_json.unwrap_or_else(|| filter_text(printed, listing, own))
}

/// Scripts look for "iPhone", and tools for a model's name. A second of one model must still be told apart.
fn listed_name<'a>(device: &'a Device, own: &[&Device]) -> &'a str {
    let is_first =
        own.iter().find(|it| it.model() == device.model()).is_some_and(|first| first.id == device.id);
    device.model().filter(|_| is_first && family(&device.name).is_none()).unwrap_or(&device.name)
}

fn find<'a>(id: &str, own: &[&'a Device]) -> Option<&'a Device> {
    own.iter().copied().find(|device| same_name(device.id.as_str(), id))
}

fn filter_json(text: &str, own: &[&Device]) -> Option<String> {
    let root = CstRootNode::parse(text, &ParseOptions::default()).ok()?;
    let field = |entry: &CstNode, key: &str| entry.as_object()?.get(key)?.value();
    let id_of = |entry: &CstNode, key: &str| field(entry, key)?.as_string_lit()?.decoded_value().ok();
    let keep_own = |list: CstArray, key: &str, is_simulator: &dyn Fn(&CstNode) -> bool| {
        for entry in list.elements().into_iter().filter(is_simulator) {
            match id_of(&entry, key).and_then(|id| find(&id, own)) {
                Some(device) => {
                    let name = entry.as_object().and_then(|entry| entry.get("name"));
                    name.into_iter().for_each(|name| name.set_value(listed_name(device, own).into()));
                }
                None => entry.remove(),
            }
        }
    };
    if let Some(all) = root.array_value() {
        keep_own(all, "identifier", &|entry| {
            field(entry, "simulator").is_some_and(|it| it.to_string() == "true")
        });
    }
    let section = |key| {
        root.object_value().and_then(|top| top.object_value(key)).map_or(Vec::new(), |it| it.properties())
    };
    for runtime in section("devices").iter().filter_map(|runtime| runtime.array_value()) {
        keep_own(runtime, "udid", &|_| true);
    }
    for pair in section("pairs") {
        let is_own = |half| {
            pair.value()
                .and_then(|it| id_of(&field(&it, half)?, "udid"))
                .is_some_and(|id| find(&id, own).is_some())
        };
        if !(is_own("phone") && is_own("watch")) {
            pair.remove();
        }
    }
    Some(root.to_string())
}

fn filter_text(text: &str, listing: ListingKind, own: &[&Device]) -> String {
    let mut is_under_simulators = false;
    let mut kept = String::new();
    for line in text.split_inclusive('\n') {
        if line.starts_with("==") {
            is_under_simulators = line.contains("Simulators");
        }
        // The Mac itself has an id of the same shape.
        let is_of_simulator =
            listing != ListingKind::Mixed || is_under_simulators || line.contains("Simulator");
        let mut words = line.split(|c: char| !c.is_ascii_hexdigit() && c != '-');
        match words.find(|word| word.len() == UDID_LENGTH).filter(|_| is_of_simulator).map(|id| find(id, own))
        {
            None => kept += line,
            Some(Some(device)) => kept += &line.replacen(&device.name, listed_name(device, own), 1),
            Some(None) => {}
        }
    }
    kept
}
