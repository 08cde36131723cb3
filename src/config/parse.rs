//! From the text of `config.json` to a [`Config`]: each key, and what it may hold.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use jsonc_parser::ast::{ObjectProp, Value};
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions};

use super::{Budget, Config, DeclaredIds, Provision};
use crate::model::{Class, DeviceId, Keep, Megabytes, NameGlob, OsRange, Request, Ttl, folded_name, shorten};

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
    "max_devices",
    "keep_devices_seconds",
];
const MEMORY_KEYS: &[&str] = &["budget_gb", "ios", "android"];
const RANGE_KEYS: &[&str] = &["from", "to"];
/// As many as there are ports.
const MAX_RANGE: usize = 65_536;
const PROVISION_KEYS: &[&str] = &["name", "type", "os", "count"];
/// With another AVD or port than its own, simbroker would lose track of the emulator.
const OWN_EMULATOR_OPTIONS: &[&str] = &["-avd", "-port", "-ports"];
const BUILT_IN_CLASSES: &[&str] = &["ios", "android"];

/// Gives nothing for a text that has only white space and comments.
pub fn parse(text: &str) -> Parsed<Option<Config>> {
    Ok(read_document(text, |reader, root| reader.read(root))?.map(|((), config)| config))
}

/// Gives what `read` makes of the text, and the settings and notes that it left in its reader.
pub fn read_document<T>(
    text: &str,
    read: impl FnOnce(&mut ConfigReader, &Value) -> Parsed<T>,
) -> Parsed<Option<(T, Config)>> {
    let mut reader = ConfigReader { text, config: Config::default() };
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let document = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options)
        .map_err(|fault| reader.syntax_error(fault.range().start, &fault.kind().to_string()))?;
    let Some(root) = &document.value else { return Ok(None) };
    Ok(Some((read(&mut reader, root)?, reader.config)))
}

impl ConfigReader<'_> {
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
                "max_devices" => {
                    let max_devices = self.per_class(value, Self::whole_number)?;
                    self.config.max_devices.extend(max_devices);
                }
                "keep_devices_seconds" => self.config.keep_devices = self.seconds(value)?,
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
                "android_emulator_args" => self.config.emulator_arguments = self.emulator_arguments(value)?,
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
        self.config.globs =
            self.config.models.iter().map(|(class, models)| (class.clone(), globs(models))).collect();
        Ok(())
    }

    fn declared(&mut self, value: &Value) -> Parsed<BTreeMap<Class, DeclaredIds>> {
        let mut seen = HashSet::new();
        let mut declared = BTreeMap::new();
        for field in self.fields(value)? {
            let name = field.name.as_str();
            if let Some(built_in) = near_miss(name, BUILT_IN_CLASSES) {
                let cause = format!("\"{name}\" can't be declared: {built_in} devices are discovered");
                return Err(self.at(field, &format!("{cause}. To choose among them, use \"models\"")));
            }
            let devices = match field.value {
                Value::Object(_) => self.declared_range(&field.value)?,
                _ => self.declared_list(&field.value, &mut seen)?,
            };
            for earlier in declared.values() {
                if let Some(id) =
                    devices.overlap_of_range(earlier).or_else(|| earlier.overlap_of_range(&devices))
                {
                    return Err(self.declared_twice(&field.value, &id));
                }
            }
            declared.insert(name.parse().map_err(|cause: String| self.at(field, &cause))?, devices);
        }
        Ok(declared)
    }

    fn declared_list(&self, value: &Value, seen: &mut HashSet<String>) -> Parsed<DeclaredIds> {
        let mut ids = Vec::new();
        for item in self.items(value)? {
            let id: DeviceId =
                self.word(item)?.trim().parse().map_err(|cause: String| self.at(item, &cause))?;
            // `--device` ignores letter case, so it could not tell such twins apart.
            if !seen.insert(folded_name(id.as_str())) {
                return Err(self.declared_twice(item, &id));
            }
            ids.push(id);
        }
        Ok(DeclaredIds::list(ids))
    }

    fn declared_twice(&self, place: &Value, id: &DeviceId) -> String {
        self.at(place, &format!("the device \"{id}\" is declared twice"))
    }

    fn declared_range(&mut self, value: &Value) -> Parsed<DeclaredIds> {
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
        Ok(DeclaredIds::range(from..=to))
    }

    fn emulator_arguments(&self, value: &Value) -> Parsed<Vec<String>> {
        let mut arguments = Vec::new();
        for item in self.items(value)? {
            let argument = self.word(item)?;
            let words: Vec<_> = argument.split_whitespace().collect();
            if words.first().is_some_and(|word| OWN_EMULATOR_OPTIONS.contains(word)) {
                return Err(self.at(item, &format!("simbroker sets {} itself; remove it", words[0])));
            } else if argument.starts_with('-') && words.len() > 1 {
                let apart = format!("\"{}\"", words.join("\", \""));
                return Err(self.at(item, &format!("each argument is an item of its own; write {apart}")));
            } else if argument.contains('\0') {
                return Err(self.at(item, "an argument can't hold a NUL character"));
            }
            arguments.push(argument.to_owned());
        }
        Ok(arguments)
    }

    fn memory(&mut self, value: &Value) -> Parsed<()> {
        // To ignore `budget` or `budget_mb` would be to run with another budget than was meant.
        let is_slip = |name: &str| name.starts_with("budget") && name != "budget_gb";
        if let Some(field) = self.fields(value)?.into_iter().find(|field| is_slip(field.name.as_str())) {
            let cause = format!("unknown key \"{}\"; did you mean \"budget_gb\"?", field.name.as_str());
            return Err(self.at(field, &cause));
        }
        for (key, value) in self.known_fields(value, "key", MEMORY_KEYS)? {
            if key == "budget_gb" && number(value) == Some(0.0) {
                self.config.memory.budget = Budget::Off;
                continue;
            }
            let amount = number(value).filter(|gigabytes| (0.001..=1e6).contains(gigabytes));
            let amount = amount.ok_or_else(|| self.expected(value, "a number of gigabytes, above 0"))?;
            match key {
                "budget_gb" => self.config.memory.budget = Budget::Set(Megabytes::from_gb(amount)),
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
}

/// A name such as `iPhone [old` is no valid glob, and is then only a name.
fn globs(models: &[String]) -> Vec<(usize, NameGlob)> {
    let with_wildcards = models.iter().enumerate().filter(|(_, model)| model.contains(['*', '?', '[']));
    with_wildcards.filter_map(|(position, model)| Some((position, model.parse().ok()?))).collect()
}

fn unless_zero(span: Duration) -> Option<Duration> {
    (!span.is_zero()).then_some(span)
}

/// Past this many, unknown keys say nothing new.
const MAX_NOTES: usize = 20;

/// A fault reads `line:column: cause`.
pub type Parsed<T> = Result<T, String>;

pub struct ConfigReader<'a> {
    pub text: &'a str,
    /// What has been read so far.
    pub config: Config,
}

impl ConfigReader<'_> {
    /// The fields with `known` names. A name that is nearly one of them is a typo, and so an error.
    pub fn known_fields<'v>(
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
    pub fn fields<'v>(&self, value: &'v Value) -> Parsed<Vec<&'v ObjectProp<'v>>> {
        let object = value.as_object().ok_or_else(|| self.expected(value, "an object, {…}"))?;
        let mut seen = HashSet::new();
        if let Some(again) = object.properties.iter().find(|field| !seen.insert(field.name.as_str())) {
            return Err(self.at(again, &format!("\"{}\" is given twice; keep one", again.name.as_str())));
        }
        Ok(object.properties.iter().filter(|field| field.value.as_null_keyword().is_none()).collect())
    }

    pub fn items<'v>(&self, value: &'v Value) -> Parsed<&'v [Value<'v>]> {
        Ok(&value.as_array().ok_or_else(|| self.expected(value, "a list, […]"))?.elements)
    }

    pub fn names(&self, value: &Value) -> Parsed<Vec<String>> {
        self.items(value)?.iter().map(|item| self.name(item)).collect()
    }

    pub fn name(&self, value: &Value) -> Parsed<String> {
        let name = Some(self.word(value)?.trim()).filter(|name| !name.is_empty());
        name.map(str::to_owned).ok_or_else(|| self.expected(value, "a name"))
    }

    /// A string, or a number as it is written, so that `8082` does for `"8082"`.
    pub fn word<'v>(&self, value: &'v Value) -> Parsed<&'v str> {
        match value {
            Value::StringLit(string) => Ok(&string.value),
            Value::NumberLit(number) => Ok(number.value),
            _ => Err(self.expected(value, "a string")),
        }
    }

    pub fn os_range(&self, value: &Value) -> Parsed<OsRange> {
        self.word(value)?.parse().map_err(|cause: String| self.at(value, &cause))
    }

    fn whole_number(&self, value: &Value) -> Parsed<usize> {
        let whole = |number: &f64| number.fract() == 0.0 && (0.0..=1e9).contains(number);
        let number =
            number(value).filter(whole).ok_or_else(|| self.expected(value, "a whole number, 0 or more"))?;
        Ok(number as usize)
    }

    pub fn seconds(&self, value: &Value) -> Parsed<Duration> {
        self.span(value, 1.0, "seconds")
    }

    pub fn span(&self, value: &Value, unit_seconds: f64, unit: &str) -> Parsed<Duration> {
        let span = number(value).and_then(|count| Duration::try_from_secs_f64(count * unit_seconds).ok());
        span.ok_or_else(|| self.expected(value, &format!("a number of {unit}, 0 or more")))
    }

    pub fn expected(&self, found: &Value, what: &str) -> String {
        let written = shorten(found.text(self.text), 40, Keep::Start);
        self.at(found, &format!("expected {what}, but found {written}"))
    }

    /// Quotes the rest of the line, since the parser says no more than "Unexpected token".
    fn syntax_error(&self, offset: usize, cause: &str) -> String {
        let rest = self.text[self.text.floor_char_boundary(offset)..].lines().next().unwrap_or_default();
        match shorten(rest.trim(), 40, Keep::Start).as_str() {
            "" => self.at_offset(offset, cause),
            written if rest.contains(['“', '”', '„', '‘', '’']) => self.at_offset(
                offset,
                &format!(
                    "{cause} at {written}; JSON needs straight quotes (\"), and this line has curly ones"
                ),
            ),
            written => self.at_offset(offset, &format!("{cause} at {written}")),
        }
    }

    pub fn at(&self, place: &impl Ranged, cause: &str) -> String {
        self.at_offset(place.start(), cause)
    }

    pub fn at_offset(&self, offset: usize, cause: &str) -> String {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        format!("{line}:{column}: {cause}")
    }
}

/// A number, with or without quotes, so that `"8082"` does for `8082`.
pub fn number(value: &Value) -> Option<f64> {
    match value {
        Value::NumberLit(number) => number.value.parse().ok(),
        Value::StringLit(string) => string.value.trim().parse().ok(),
        _ => None,
    }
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
