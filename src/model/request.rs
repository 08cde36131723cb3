//! What a caller asks for, and the conditions that it puts on each device.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::caller::Agent;
use super::claim::{Claim, Holder};
use super::device::Device;
use super::ids::{ClaimId, Class, DeviceId, Label, Workspace};
use super::process::JobToken;
use super::record::DeviceModel;
use super::text::{folded_name, serde_as_text};
use super::time::{Awake, Ttl, parse_duration};
use super::version::OsRange;

#[derive(Clone, Debug)]
pub struct Request {
    /// Granted together or not at all.
    pub needs: Vec<Need>,
    /// The claim that a `run --claim` waits to use. Its needs are then conditions on that claim's device.
    pub borrows: Option<ClaimId>,
    pub label: Label,
    pub holder: Holder,
    pub workspace: Option<Workspace>,
    pub agent: Option<Agent>,
    /// The process of the coding agent under which the request is made.
    pub agent_pid: Option<i32>,
    /// The claims that the caller's environment names.
    pub inherited: Vec<ClaimId>,
    pub ttl: Option<Ttl>,
    pub wait: Wait,
    /// Whether it stops waiting once it has been in a deadlock for a while, whatever `wait` says.
    pub gives_up_on_deadlock: bool,
    pub priority: Priority,
    /// Whether it goes ahead of every waiter, and revokes the claim on its device.
    pub is_take: bool,
    /// Whether it is a stand-in's, for an agent that has not asked for a device.
    pub is_implicit: bool,
    /// The innermost job that the caller is part of.
    pub job: Option<JobToken>,
    pub boot: bool,
    pub headless: bool,
}

impl Request {
    pub const MAX_NEEDS: usize = 64;

    /// A request with no holder, that neither waits nor boots.
    pub fn new(needs: Vec<Need>, label: Label) -> Self {
        Self {
            needs,
            borrows: None,
            label,
            holder: Holder::Anonymous,
            workspace: None,
            agent: None,
            agent_pid: None,
            inherited: Vec::new(),
            ttl: None,
            wait: Wait::NO,
            gives_up_on_deadlock: false,
            priority: Priority::Normal,
            is_take: false,
            is_implicit: false,
            job: None,
            boot: false,
            headless: false,
        }
    }
}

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

impl Priority {
    /// The place in the queue of a request that came at `arrived`.
    pub fn rank(self, arrived: Awake) -> Awake {
        let head_start = Duration::from_mins(10);
        match self {
            Self::High => arrived - head_start,
            Self::Normal => arrived,
            Self::Low => arrived + head_start,
        }
    }
}

/// How long a request may stay in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait(pub Duration);

impl Wait {
    pub const NO: Self = Self(Duration::ZERO);
    pub const FOREVER: Self = Self(Duration::MAX);

    /// What is left once `spent` has passed, in whole seconds so that a limit still reads as it was given.
    /// A request that was willing to wait stays so, if only for an instant.
    pub fn less(self, spent: Duration) -> Self {
        if self == Self::NO || self == Self::FOREVER {
            return self;
        }
        Self(self.0.saturating_sub(Duration::from_secs(spent.as_secs())).max(Duration::from_millis(1)))
    }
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Need {
    pub class: Class,
    pub name: Option<NameGlob>,
    /// The name is from the project's file or scripts. Whoever wrote those knew nothing of this person's own devices.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_name_pinned: bool,
    pub os: Option<OsRange>,
    /// An id or a name.
    pub device: Option<DeviceId>,
    pub erase: bool,
    /// It wants no device of its own, but a turn on this claim.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<ClaimId>,
    /// The devices that this request has tried, and that would not boot or erase.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed: Vec<DeviceId>,
    /// The devices that it has failed to delete, to make room for a new one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub undeletable: Vec<DeviceId>,
    #[serde(default, skip_serializing_if = "Supply::is_undecided")]
    pub supply: Supply,
}

/// What a need resolves to, in a class whose devices are made on demand.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Supply {
    #[default]
    Undecided,
    /// A device of this model, made for the request's workspace.
    Model(DeviceModel),
    /// No model meets the conditions. A name may still mean a device that exists.
    NoModel,
    /// No device could be made, so a simulator that has never been booted will do.
    Spare(Option<DeviceModel>),
}

impl Supply {
    fn is_undecided(&self) -> bool {
        *self == Self::Undecided
    }

    pub fn model(&self) -> Option<&DeviceModel> {
        match self {
            Self::Model(model) => Some(model),
            Self::Spare(model) => model.as_ref(),
            Self::Undecided | Self::NoModel => None,
        }
    }
}

impl Need {
    pub fn any(class: Class) -> Self {
        let (failed, undeletable, supply) = Default::default();
        Self {
            class,
            name: None,
            is_name_pinned: false,
            os: None,
            device: None,
            erase: false,
            claim: None,
            failed,
            undeletable,
            supply,
        }
    }

    pub fn to_borrow(claim: &Claim) -> Self {
        Self { claim: Some(claim.id.clone()), ..Self::any(claim.class.clone()) }
    }

    /// The conditions alone, without what the request has learnt since it came.
    pub fn as_asked(&self) -> Self {
        let Self { class, name, os, device, erase, claim, .. } = self.clone();
        Self { name, os, device, erase, claim, ..Self::any(class) }
    }

    /// Whether `device` is of the kind asked for, whatever state it is in.
    pub fn describes(&self, device: &Device) -> bool {
        // A made device is named after its workspace, so a name means its model too.
        let model = || device.model().filter(|_| device.record.made().is_some());
        let is_named =
            |glob: &NameGlob| glob.matches(&device.name) || model().is_some_and(|it| glob.matches(it));
        self.class == device.class
            && self.device.as_ref().is_none_or(|called| device.is_called(called))
            && self.name.as_ref().is_none_or(is_named)
            && self.os.is_none_or(|range| range.contains(device.version))
    }

    pub fn has_conditions(&self) -> bool {
        self.is_by_name() || self.os.is_some() || self.claim.is_some()
    }

    /// Whether it picks among the devices that exist, even in a class whose devices are made on demand.
    pub fn names_a_device(&self) -> bool {
        self.device.is_some()
            || (self.name.is_some() && !self.is_name_pinned && self.supply == Supply::NoModel)
    }

    /// Whether it picks by name or id.
    pub fn is_by_name(&self) -> bool {
        self.name.is_some() || self.device.is_some()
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
        self.device.iter().try_for_each(|device| write!(f, ",device={device}"))?;
        self.claim.iter().try_for_each(|claim| write!(f, ",claim={claim}"))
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
