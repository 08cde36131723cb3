//! From the text of `config.json` to a [`Config`], with the line and column of whatever is wrong.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use jsonc_parser::ast::{ObjectProp, Value};
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions};

use super::{Config, Provision};
use crate::model::{Class, DeviceId, Megabytes, OsRange, Request, Ttl, folded_name};

const KEYS: &[&str] = &[
    "capacity",
    "models",
    "devices",
    "default_ttl_seconds",
    "grace_seconds",
    "android_keep_emulator_on_release",
    "os",
    "max_hold_seconds",
    "idle_shutdown_seconds",
    "provision",
    "history_days",
    "max_idle_seconds",
    "memory",
    "android_emulator_args",
];
const MEMORY_KEYS: &[&str] = &["budget_gb", "ios", "android"];
const RANGE_KEYS: &[&str] = &["from", "to"];
/// As many as there are ports.
const MAX_RANGE: usize = 65_536;
const PROVISION_KEYS: &[&str] = &["name", "type", "os", "count"];
const BUILT_IN_CLASSES: &[&str] = &["ios", "android"];
/// Past this many, unknown keys say nothing new.
const MAX_NOTES: usize = 20;

/// A fault reads `line:column: cause`.
type Parsed<T> = Result<T, String>;

pub fn parse(text: &str) -> Parsed<Config> {
    let mut reader = Reader { text, config: Config::default() };
    if let Some(at) = text.find(char::REPLACEMENT_CHARACTER) {
        return Err(reader.at_offset(at, "this character is not UTF-8; save the file as UTF-8"));
    }
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let document = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options)
        .map_err(|fault| reader.at_offset(fault.range().start, &fault.kind().to_string()))?;
    if let Some(root) = &document.value {
        reader.read(root)?;
    }
    Ok(reader.config)
}

struct Reader<'a> {
    text: &'a str,
    config: Config,
}

impl Reader<'_> {
    fn read(&mut self, root: &Value) -> Parsed<()> {
        let fields = self.known_fields(root, "key", KEYS)?;
        // Other keys name the classes that this one declares.
        if let Some(devices) = fields.get("devices") {
            self.config.declared = self.declared(devices)?;
        }
        for (&key, value) in &fields {
            match key {
                "capacity" => {
                    let capacity = self.per_class(value, Self::whole_number)?;
                    self.config.capacity.extend(capacity);
                }
                "models" => self.config.models = self.per_class(value, Self::names)?,
                "os" => self.config.os = self.per_class(value, Self::os_range)?,
                "default_ttl_seconds" => {
                    let ttl = Ttl::try_from(self.seconds(value)?);
                    self.config.default_ttl = ttl.map_err(|cause| self.at(*value, &cause))?;
                }
                "grace_seconds" => self.config.grace = self.seconds(value)?,
                "max_hold_seconds" => self.config.max_hold = unless_zero(self.seconds(value)?),
                "max_idle_seconds" => self.config.max_idle = unless_zero(self.seconds(value)?),
                "memory" => self.memory(value)?,
                "android_emulator_args" => {
                    let words = self.items(value)?.iter().map(|item| self.word(item).map(str::to_owned));
                    self.config.emulator_arguments = words.collect::<Parsed<_>>()?;
                }
                "idle_shutdown_seconds" => self.config.idle_shutdown = unless_zero(self.seconds(value)?),
                "history_days" => self.config.history = unless_zero(self.span(value, 86_400.0, "days")?),
                "android_keep_emulator_on_release" => {
                    let keep = value.as_boolean_lit().ok_or_else(|| self.expected(value, "true or false"))?;
                    self.config.keep_emulator = keep.value;
                }
                "provision" => self.config.provision = self.provision(value)?,
                _ => {}
            }
        }
        let provisioned = self.config.provision.iter().flat_map(|entry| entry.names.clone());
        self.config.models.entry(Class::IOS).or_default().extend(provisioned);
        Ok(())
    }

    fn declared(&mut self, value: &Value) -> Parsed<BTreeMap<Class, Vec<DeviceId>>> {
        let mut seen = HashSet::new();
        let mut declared = BTreeMap::new();
        for field in self.fields(value)? {
            let name = field.name.as_str();
            if let Some(built_in) = near_miss(name, BUILT_IN_CLASSES) {
                let cause = format!("\"{name}\" can't be declared: {built_in} devices are discovered");
                return Err(self.at(field, &format!("{cause}. To choose among them, use \"models\"")));
            }
            let mut ids = Vec::new();
            for (id, item) in self.declared_ids(&field.value)? {
                // `--device` ignores letter case, so it could not tell such twins apart.
                if !seen.insert(folded_name(id.as_str())) {
                    return Err(self.at(item, &format!("the device \"{id}\" is declared twice")));
                }
                ids.push(id);
            }
            declared.insert(name.parse().map_err(|cause: String| self.at(field, &cause))?, ids);
        }
        Ok(declared)
    }

    /// A list of ids or a range of numbers, each with the place where it is written.
    fn declared_ids<'v>(&mut self, value: &'v Value) -> Parsed<Vec<(DeviceId, &'v Value<'v>)>> {
        if value.as_object().is_none() {
            let id = |item| self.word(item)?.trim().parse().map_err(|cause: String| self.at(item, &cause));
            return self.items(value)?.iter().map(|item| Ok((id(item)?, item))).collect();
        }
        let fields = self.known_fields(value, "key", RANGE_KEYS)?;
        let bound = |key| match fields.get(key) {
            Some(bound) => self.whole_number(bound),
            None => Err(self.at(value, &format!("\"{key}\" is missing from the range"))),
        };
        let (from, to) = (bound("from")?, bound("to")?);
        if to < from {
            return Err(self.at(value, "the range runs backwards; swap \"from\" and \"to\""));
        } else if to - from >= MAX_RANGE {
            return Err(self.at(value, &format!("a range has at most {MAX_RANGE} numbers")));
        }
        Ok((from..=to).map(|number| (DeviceId::trusted(number.to_string()), value)).collect())
    }

    fn memory(&mut self, value: &Value) -> Parsed<()> {
        for (key, value) in self.known_fields(value, "key", MEMORY_KEYS)? {
            let amount = number(value).filter(|gigabytes| (0.001..=1e6).contains(gigabytes));
            let amount = amount.ok_or_else(|| self.expected(value, "a number of gigabytes, above 0"))?;
            match key {
                "budget_gb" => self.config.memory.budget = Some(Megabytes::from_gb(amount)),
                "ios" => self.config.memory.ios = Megabytes::from_gb(amount),
                _ => self.config.memory.android = Megabytes::from_gb(amount),
            }
        }
        Ok(())
    }

    fn provision(&mut self, value: &Value) -> Parsed<Vec<Provision>> {
        let mut seen = HashSet::new();
        let mut entries = Vec::new();
        for item in self.items(value)? {
            let fields = self.known_fields(item, "key", PROVISION_KEYS)?;
            let required = |key| {
                let value = fields.get(key).ok_or_else(|| self.at(item, &format!("\"{key}\" is missing")))?;
                self.name(value)
            };
            let (name, device_type) = (required("name")?, required("type")?);
            let os = fields.get("os").map(|os| self.os_range(os)).transpose()?;
            let count = fields.get("count").map_or(Ok(1), |count| self.whole_number(count))?;
            if count > Request::MAX_NEEDS {
                return Err(self.at(item, &format!("\"count\" is at most {}", Request::MAX_NEEDS)));
            }
            if !seen.insert(folded_name(&name)) {
                return Err(self.at(item, &format!("\"{name}\" is provisioned twice")));
            }
            let names = (1..=count).map(|number| format!("{name}-{number}")).collect();
            entries.push(Provision { names, device_type, os });
        }
        Ok(entries)
    }

    /// Reads an object with a value for each class. A bare value is for iOS.
    fn per_class<T>(
        &mut self,
        value: &Value,
        read: fn(&Self, &Value) -> Parsed<T>,
    ) -> Parsed<BTreeMap<Class, T>> {
        if value.as_object().is_none() {
            return Ok(BTreeMap::from([(Class::IOS, read(self, value)?)]));
        }
        let classes = self.config.classes();
        let names: Vec<_> = classes.iter().map(Class::as_str).collect();
        let fields = self.known_fields(value, "class", &names)?;
        fields.into_iter().map(|(class, value)| Ok((Class::trusted(class), read(self, value)?))).collect()
    }

    /// The fields with `known` names. A name that is nearly one of them is a typo, and so an error.
    fn known_fields<'v>(
        &mut self,
        value: &'v Value,
        noun: &str,
        known: &[&str],
    ) -> Parsed<BTreeMap<&'v str, &'v Value<'v>>> {
        let exact: HashSet<_> = known.iter().copied().collect();
        let mut fields = BTreeMap::new();
        for field in self.fields(value)? {
            let name = field.name.as_str();
            if exact.contains(name) {
                fields.insert(name, &field.value);
            } else if let Some(meant) = near_miss(name, known) {
                return Err(self.at(field, &format!("unknown {noun} \"{name}\"; did you mean \"{meant}\"?")));
            } else if self.config.unknown.len() < MAX_NOTES {
                self.config.unknown.push(self.at(field, &format!("unknown {noun} \"{name}\" is ignored")));
            }
        }
        Ok(fields)
    }

    /// An object's fields, less those that are null.
    fn fields<'v>(&self, value: &'v Value) -> Parsed<Vec<&'v ObjectProp<'v>>> {
        let object = value.as_object().ok_or_else(|| self.expected(value, "an object, {…}"))?;
        let mut seen = HashSet::new();
        if let Some(again) = object.properties.iter().find(|field| !seen.insert(field.name.as_str())) {
            return Err(self.at(again, &format!("\"{}\" is given twice; keep one", again.name.as_str())));
        }
        Ok(object.properties.iter().filter(|field| field.value.as_null_keyword().is_none()).collect())
    }

    fn items<'v>(&self, value: &'v Value) -> Parsed<&'v [Value<'v>]> {
        Ok(&value.as_array().ok_or_else(|| self.expected(value, "a list, […]"))?.elements)
    }

    fn names(&self, value: &Value) -> Parsed<Vec<String>> {
        self.items(value)?.iter().map(|item| self.name(item)).collect()
    }

    fn name(&self, value: &Value) -> Parsed<String> {
        let name = Some(self.word(value)?.trim()).filter(|name| !name.is_empty());
        name.map(str::to_owned).ok_or_else(|| self.expected(value, "a name"))
    }

    /// A string, or a number as it is written, so that `8082` does for `"8082"`.
    fn word<'v>(&self, value: &'v Value) -> Parsed<&'v str> {
        match value {
            Value::StringLit(string) => Ok(&string.value),
            Value::NumberLit(number) => Ok(number.value),
            _ => Err(self.expected(value, "a string")),
        }
    }

    fn os_range(&self, value: &Value) -> Parsed<OsRange> {
        self.word(value)?.parse().map_err(|cause: String| self.at(value, &cause))
    }

    fn whole_number(&self, value: &Value) -> Parsed<usize> {
        let whole = |number: &f64| number.fract() == 0.0 && (0.0..=1e9).contains(number);
        let number =
            number(value).filter(whole).ok_or_else(|| self.expected(value, "a whole number, 0 or more"))?;
        Ok(number as usize)
    }

    fn seconds(&self, value: &Value) -> Parsed<Duration> {
        self.span(value, 1.0, "seconds")
    }

    fn span(&self, value: &Value, unit_seconds: f64, unit: &str) -> Parsed<Duration> {
        let span = number(value).and_then(|count| Duration::try_from_secs_f64(count * unit_seconds).ok());
        span.ok_or_else(|| self.expected(value, &format!("a number of {unit}, 0 or more")))
    }

    fn expected(&self, found: &Value, what: &str) -> String {
        let written: String = found.text(self.text).chars().take(40).collect();
        self.at(found, &format!("expected {what}, but found {written}"))
    }

    fn at(&self, place: &impl Ranged, cause: &str) -> String {
        self.at_offset(place.start(), cause)
    }

    fn at_offset(&self, offset: usize, cause: &str) -> String {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        format!("{line}:{column}: {cause}")
    }
}

fn number(value: &Value) -> Option<f64> {
    value.as_number_lit()?.value.parse().ok()
}

fn unless_zero(span: Duration) -> Option<Duration> {
    (!span.is_zero()).then_some(span)
}

/// The known name that differs from `name` by no more than letter case and one edit.
fn near_miss<'k>(name: &str, known: &[&'k str]) -> Option<&'k str> {
    let name = name.trim().to_lowercase();
    let close_in_length = |known: &&str| known.len().abs_diff(name.len()) <= char::MAX.len_utf8();
    known
        .iter()
        .copied()
        .filter(close_in_length)
        .find(|known| strsim::osa_distance(&name, &known.to_lowercase()) <= 1)
}
