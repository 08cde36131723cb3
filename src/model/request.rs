//! What a caller asks for.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::{
    Class, Device, DeviceId, Label, OsRange, Process, Ttl, folded_name, parse_duration, serde_as_text,
};

#[derive(Clone, Debug)]
pub struct Request {
    /// Granted together or not at all.
    pub needs: Vec<Need>,
    pub label: Label,
    pub holder: Option<Process>,
    /// Whether the holder is `simbroker run`, standing in for a command that it has yet to start.
    pub for_command: bool,
    pub ttl: Option<Ttl>,
    pub wait: Wait,
    pub priority: Priority,
    pub boot: bool,
    pub headless: bool,
}

impl Request {
    pub const MAX_NEEDS: usize = 64;

    /// A request with no holder, that neither waits nor boots.
    pub fn new(needs: Vec<Need>, label: Label) -> Self {
        Self {
            needs,
            label,
            holder: None,
            for_command: false,
            ttl: None,
            wait: Wait::NO,
            priority: Priority::Normal,
            boot: false,
            headless: false,
        }
    }
}

/// The conditions on one device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Need {
    pub class: Class,
    pub name: Option<NameGlob>,
    pub os: Option<OsRange>,
    /// An id or a name.
    pub device: Option<DeviceId>,
    pub erase: bool,
}

impl Need {
    pub fn any(class: Class) -> Self {
        Self { class, name: None, os: None, device: None, erase: false }
    }

    /// Whether `device` is of the kind asked for, whatever state it is in.
    pub fn describes(&self, device: &Device) -> bool {
        self.class == device.class
            && self.device.as_ref().is_none_or(|called| device.is_called(called))
            && self.name.as_ref().is_none_or(|glob| glob.matches(&device.name))
            && self.os.is_none_or(|range| range.contains(device.version))
    }

    pub fn accepts(&self, device: &Device) -> bool {
        self.describes(device) && !(self.erase && device.is_started_outside())
    }
}

impl FromStr for Need {
    type Err = String;

    /// Reads `CLASS[,name=GLOB][,os=RANGE][,device=ID]`.
    fn from_str(spec: &str) -> Result<Self, String> {
        const FORM: &str = "the form is CLASS[,name=GLOB][,os=RANGE][,device=ID]";
        fn set<T: FromStr<Err = String>>(slot: &mut Option<T>, key: &str, text: &str) -> Result<(), String> {
            let value = text.trim().parse().map_err(|cause| format!("{key}: {cause}"))?;
            slot.replace(value).map_or(Ok(()), |_| Err(format!("{key} is given twice")))
        }

        let mut parts = spec.split(',');
        let class = parts.next().filter(|class| !class.contains('=') && !class.trim().is_empty());
        let mut need = Self::any(class.ok_or(format!("the class comes first; {FORM}"))?.trim().parse()?);
        for part in parts {
            match part.split_once('=').map(|(key, value)| (key.trim(), value)) {
                Some((key @ "name", value)) => set(&mut need.name, key, value)?,
                Some((key @ "os", value)) => set(&mut need.os, key, value)?,
                Some((key @ "device", value)) => set(&mut need.device, key, value)?,
                _ => return Err(format!("\"{part}\" is not a condition; {FORM}")),
            }
        }
        Ok(need)
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.class)?;
        self.name.iter().try_for_each(|name| write!(f, ",name={name}"))?;
        self.os.iter().try_for_each(|os| write!(f, ",os={os}"))?;
        self.device.iter().try_for_each(|device| write!(f, ",device={device}"))
    }
}

/// A pattern with `*`, `?` and `[…]`, in which letter case doesn't count.
#[derive(Clone, Debug, PartialEq)]
pub struct NameGlob {
    written: Label,
    pattern: glob::Pattern,
}

impl NameGlob {
    pub fn matches(&self, name: &str) -> bool {
        self.pattern.matches(&folded_name(name))
    }
}

impl FromStr for NameGlob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let written = text.parse().map_err(|_| "a glob takes from 1 to 1024 bytes")?;
        let pattern = glob::Pattern::new(&folded_name(text))
            .map_err(|cause| format!("bad glob: {}; a glob has *, ? and [abc]", cause.msg))?;
        Ok(Self { written, pattern })
    }
}

impl fmt::Display for NameGlob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.written.fmt(f)
    }
}
serde_as_text!(NameGlob);

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Display,
    EnumString,
    Serialize,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum Priority {
    Low,
    #[default]
    Normal,
    High,
}

/// How long a request may stay in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait(pub Duration);

impl Wait {
    pub const NO: Self = Self(Duration::ZERO);
    pub const FOREVER: Self = Self(Duration::MAX);
}

impl FromStr for Wait {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "forever" => Ok(Self::FOREVER),
            _ => parse_duration(text).map(Self).map_err(|cause| format!("{cause}, or \"forever\"")),
        }
    }
}
