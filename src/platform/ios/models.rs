//! Which type and runtime a new simulator gets.
//!
//! Nothing goes by position, since some versions of Xcode list the oldest first, and others the newest.

use std::cmp::Reverse;

use super::catalog::{Catalog, DeviceType, Runtime, form};
use crate::error::{Code, Result};
use crate::model::{DeviceModel, Form, ModelChoice, ModelQuery, Os, OsRange, Version, listed, same_name};

impl Catalog {
    /// The newest type that the query admits, on the newest runtime that has one. Runtimes that are newer than
    /// the selected Xcode's SDK come last, as they are mostly a beta's.
    pub(super) fn choose_model(
        &self,
        query: &ModelQuery,
        sdk_version: impl FnOnce(Os) -> anyhow::Result<Option<Version>>,
    ) -> anyhow::Result<ModelChoice> {
        let mut pairs: Vec<_> = self.pairs().filter(|(runtime, _)| query.admits(runtime.version())).collect();
        pairs.retain(|(runtime, kind)| match &query.name {
            Some(glob) => glob.matches(&kind.name),
            None => runtime.os() == Some(Os::Ios),
        });
        // iOS comes first in this order.
        let Some(os) = pairs.iter().filter_map(|(runtime, _)| runtime.os()).min_by_key(|&os| os as u8) else {
            return Ok(Err(format!("there is no simulator model{query}; {}", self.what_there_is(query))));
        };
        let sdk = sdk_version(os)?;
        let best = pairs.into_iter().filter(|(runtime, _)| runtime.os() == Some(os)).max_by_key(
            |&(runtime, kind)| {
                let is_usable =
                    sdk.zip(runtime.version()).is_none_or(|(sdk, it)| it.release() <= sdk.release());
                let is_phone = kind.name.starts_with("iPhone");
                let plain_number = plain_iphone_number(kind).filter(|_| query.name.is_none());
                (
                    is_phone,
                    is_usable,
                    runtime.version(),
                    !runtime.seems_beta(),
                    plain_number,
                    self.newness(kind),
                )
            },
        );
        Ok(best.map(model_of).ok_or_else(|| format!("there is no simulator model{query}")))
    }

    /// The newest runtime in `range` that supports the type, which is given by name or identifier.
    pub fn model_of_type(&self, wanted: &str, range: Option<OsRange>) -> Result<DeviceModel> {
        let is_wanted = |kind: &DeviceType| same_name(&kind.name, wanted) || kind.identifier == wanted;
        let supporting: Vec<_> = self.pairs().filter(|(_, kind)| is_wanted(kind)).collect();
        let best = supporting
            .iter()
            .filter(|(runtime, _)| range.is_none_or(|range| range.contains(runtime.version())))
            .max_by_key(|(runtime, _)| runtime.version());
        best.copied().map(model_of).ok_or_else(|| {
            let range = range.map_or_else(String::new, |range| format!(" in the range {range}"));
            let hint = if supporting.is_empty() {
                let nearest = self.nearest_type(wanted).map(|name| format!("; the nearest is \"{name}\""));
                format!(
                    "install a runtime for it in Xcode, or change \"type\"{}",
                    nearest.unwrap_or_default()
                )
            } else {
                let names = listed(supporting.iter().map(|(runtime, _)| &runtime.name));
                format!("install one in Xcode, or change \"os\": the type is supported by {names}")
            };
            Code::NoMatch
                .because(format!(
                    "no runtime{range} supports \"{wanted}\"; installed: {}",
                    self.runtime_names()
                ))
                .hint(hint)
        })
    }

    /// Every simulator that could be made.
    fn pairs(&self) -> impl Iterator<Item = (&Runtime, &DeviceType)> {
        self.installed().flat_map(|runtime| self.types_of(runtime).map(move |kind| (runtime, kind)))
    }

    /// Greater is newer. Of the models of one year, the one with the plainest name counts as the newest.
    fn newness<'k>(&self, kind: &'k DeviceType) -> impl Ord + use<'k> {
        let supporting = self.pairs().filter(|(_, other)| other.identifier == kind.identifier);
        let oldest_runtime = supporting.map(|(runtime, _)| runtime.version()).min();
        (self.first_os_of(kind), oldest_runtime, generation(&kind.name), Reverse(kind.name.len()), &kind.name)
    }

    fn what_there_is(&self, query: &ModelQuery) -> String {
        let Some(glob) = &query.name else { return format!("the runtimes are: {}", self.runtime_names()) };
        let mut runtimes: Vec<_> = self
            .pairs()
            .filter(|(_, kind)| glob.matches(&kind.name))
            .map(|(runtime, _)| &runtime.name)
            .collect();
        runtimes.dedup();
        match self.nearest_type(&glob.to_string()) {
            _ if !runtimes.is_empty() => format!("that model runs on {}", listed(runtimes)),
            Some(name) => format!("the nearest is \"{name}\""),
            None => "no runtime is installed".to_owned(),
        }
    }

    fn runtime_names(&self) -> String {
        Some(listed(self.installed().map(|it| &it.name))).filter(|it| !it.is_empty()).unwrap_or("none".into())
    }

    fn nearest_type(&self, wanted: &str) -> Option<&str> {
        let distance = |name: &&str| strsim::levenshtein(&name.to_lowercase(), &wanted.to_lowercase());
        self.pairs().map(|(_, kind)| kind.name.as_str()).min_by_key(distance)
    }
}

fn model_of((runtime, kind): (&Runtime, &DeviceType)) -> DeviceModel {
    DeviceModel {
        id: kind.identifier.clone(),
        name: kind.name.clone(),
        os: runtime.os(),
        version: runtime.version(),
        runtime: Some(runtime.identifier.clone()),
    }
}

pub(super) fn form_of(model: &DeviceModel) -> Form {
    form(model.os, &model.id)
}

/// The 17 of `iPhone 17`. `iPhone 17 Pro` and `iPhone 16e` have none.
fn plain_iphone_number(kind: &DeviceType) -> Option<u32> {
    kind.name.strip_prefix("iPhone ")?.parse().ok()
}

/// The first number in a name that is no size, as in `iPad Pro 11-inch (M4)` or `iPad (10th generation)`.
fn generation(name: &str) -> Option<u32> {
    let mut words =
        name.split([' ', '(', ')']).filter(|word| !word.ends_with("inch") && !word.ends_with("mm"));
    words.find_map(|word| word.trim_matches(char::is_alphabetic).parse().ok())
}
