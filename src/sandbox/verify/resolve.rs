//! Works out what a name or a member stands for, and what is wrong with using it.

use std::{collections::HashMap, rc::Rc};

use anyhow::Result;

use super::{
    Index, OsVersion, Sdk,
    model::{Declaration, Kind, Meaning, Shape, Side, TypeRef},
    runtime::{self, HostView},
    version::Availability,
};

/// What is known of an expression's value.
#[derive(Clone, Debug, Default)]
pub enum Value {
    #[default]
    Unknown,
    GlobalObject,
    HostView(HostView),
    Type(Rc<Shape>),
    Instance(Rc<Shape>, Class),
    /// A function, with its result.
    Callable(Rc<Value>),
}

/// How well an instance's class is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    Exact,
    OrSubclass,
}

impl Value {
    /// A new instance of a type.
    pub fn created(shape: &Rc<Shape>) -> Self {
        if runtime::is_bridged(&shape.name) && shape.name != ROOT_CLASS {
            return Self::Unknown;
        }
        Self::Instance(shape.clone(), Class::Exact)
    }
}

#[derive(Clone, Debug)]
pub enum Problem {
    MissingGlobal,
    MissingMember(Rc<Shape>, Side),
    /// An enum case under its full C name, which the iOS runtime may know. Holds `Enum.Case`.
    FullEnumName(String),
    /// Declared only further down, by the type named here.
    NeedsDowncast(String),
    TooNew {
        since: OsVersion,
        target: OsVersion,
    },
    Deprecated(OsVersion),
    /// A property that holds an object, used as a method.
    NotCallable,
}

#[derive(Clone, Default)]
pub struct Resolved {
    pub value: Value,
    pub problem: Option<Problem>,
}

impl From<Value> for Resolved {
    fn from(value: Value) -> Self {
        Self { value, problem: None }
    }
}

impl From<Problem> for Resolved {
    fn from(problem: Problem) -> Self {
        Self { value: Value::Unknown, problem: Some(problem) }
    }
}

const ROOT_CLASS: &str = "NSObject";

pub struct Resolver<'a> {
    index: &'a Index,
    target: Option<OsVersion>,
    shapes: HashMap<String, Option<Rc<Shape>>>,
    members: HashMap<(String, Side, Class, &'a str), Resolved>,
}

impl<'a> Resolver<'a> {
    pub fn new(index: &'a Index, target: Option<OsVersion>) -> Self {
        Self { index, target, shapes: HashMap::new(), members: HashMap::new() }
    }

    pub fn global(&mut self, name: &str) -> Result<Resolved> {
        let sdk = self.index.sdk;
        match (sdk, name, HostView::named(name)) {
            (_, "globalThis" | "global", _) => return Ok(Value::GlobalObject.into()),
            (Sdk::Ios, "rootVC", _) => return Ok(self.declared_as("UIViewController")?.into()),
            (Sdk::Ios, _, Some(view)) => return Ok(Value::HostView(view).into()),
            _ if runtime::has_global(sdk, name) => return Ok(Resolved::default()),
            _ => {}
        }
        let Some(Declaration(meaning, availability)) = self.index.global(name)? else {
            return Ok(self
                .enum_case_for(name, None)?
                .map_or(Problem::MissingGlobal, Problem::FullEnumName)
                .into());
        };
        let value = match meaning {
            Meaning::Type => self.shape(name)?.map(Value::Type).unwrap_or_default(),
            meaning => self.value_of(&meaning, None)?,
        };
        Ok(self.dated(value, availability))
    }

    pub fn member(&mut self, receiver: &Value, name: &'a str) -> Result<Resolved> {
        let (shape, side, class) = match receiver {
            Value::Type(shape) if name == "prototype" => {
                return Ok(Value::Instance(shape.clone(), Class::OrSubclass).into());
            }
            Value::Type(shape) => (shape, Side::Static, Class::Exact),
            Value::Instance(shape, class) => (shape, Side::Instance, *class),
            Value::HostView(view) => {
                let native = view.native_type(name).map(|native| self.declared_as(native)).transpose()?;
                return Ok(native.unwrap_or_default().into());
            }
            Value::Unknown | Value::GlobalObject | Value::Callable(_) => return Ok(Resolved::default()),
        };
        let key = (shape.name.clone(), side, class, name);
        if let Some(known) = self.members.get(&key) {
            return Ok(known.clone());
        }
        let resolved = self.look_up(shape, side, class, name)?;
        self.members.insert(key, resolved.clone());
        Ok(resolved)
    }

    fn look_up(&mut self, shape: &Rc<Shape>, side: Side, class: Class, name: &str) -> Result<Resolved> {
        let found = self.index.inherited(shape, side, name)?;
        let Some(Declaration(meaning, nearest)) = found.first() else {
            return self.undeclared(shape, side, class, name);
        };
        let value = match (side, meaning) {
            (Side::Static, Meaning::Callable(_)) if name == "alloc" => {
                Value::Callable(Value::Instance(shape.clone(), Class::Exact).into())
            }
            (Side::Static, Meaning::Callable(_)) if name == "new" => {
                Value::Callable(Value::created(shape).into())
            }
            // An initialiser that a protocol declares is typed as the protocol.
            (Side::Instance, Meaning::Callable(_)) if class == Class::Exact && is_initialiser(name) => {
                Value::Callable(Value::created(shape).into())
            }
            _ => self.value_of(meaning, Some(shape))?,
        };
        // A subclass may repeat an older member with a newer tag.
        let mut availability = *nearest;
        availability.since = found.iter().map(|declaration| declaration.1.since).min().flatten();
        if class == Class::OrSubclass
            && availability.arrives_after(self.target).is_some()
            && let Some(subclass) = self.downcast_with(shape, name, self.target)?
        {
            return Ok(Problem::NeedsDowncast(subclass).into());
        }
        Ok(self.dated(value, availability))
    }

    fn undeclared(&mut self, shape: &Rc<Shape>, side: Side, class: Class, name: &str) -> Result<Resolved> {
        // A struct's constructor has helpers that come from the bridge.
        let open = !shape.complete || (side == Side::Static && shape.kind == Kind::Struct);
        if open || runtime::has_member(side, name) {
            return Ok(Resolved::default());
        }
        if shape.kind == Kind::Enum {
            if self.enum_case_for(name, Some(shape))?.is_some() {
                return Ok(Resolved::default());
            }
        } else if side == Side::Static {
            // A class is an object too, and answers the root class's instance methods.
            if let Some(root) = self.shape(ROOT_CLASS)?
                && !self.index.inherited(&root, Side::Instance, name)?.is_empty()
            {
                return Ok(Resolved::default());
            }
        } else if class == Class::OrSubclass
            && let Some(subclass) = self.downcast_with(shape, name, None)?
        {
            return Ok(Problem::NeedsDowncast(subclass).into());
        }
        Ok(Problem::MissingMember(shape.clone(), side).into())
    }

    /// A type that a value declared as `shape` may really have, and that has the member on `target`.
    fn downcast_with(&self, shape: &Shape, name: &str, target: Option<OsVersion>) -> Result<Option<String>> {
        let owners = self.index.owners(Side::Instance, name)?;
        if owners.is_empty() {
            return Ok(None);
        }
        let downcasts = self.index.downcasts(&shape.name)?;
        // Any class can adopt a protocol, and a private one does so unseen.
        let any_class = shape.kind == Kind::Protocol && target.is_none();
        let mut usable = Vec::new();
        for owner in owners.into_iter().filter(|owner| any_class || downcasts.contains(owner)) {
            let declared = [self.index.member(owner, Side::Instance, name)?, self.index.global(owner)?];
            if declared.iter().flatten().all(|declaration| declaration.1.arrives_after(target).is_none()) {
                usable.push(owner);
            }
        }
        // The shortest name tends to be the best-known class.
        Ok(usable.into_iter().min_by_key(|owner| owner.len()).map(str::to_owned))
    }

    /// The declarations cut from each case the start that it shares with its enum's name. The iOS
    /// runtime keeps the full name as well.
    fn enum_case_for(&mut self, full_name: &str, within: Option<&Shape>) -> Result<Option<String>> {
        const LONGEST_NAME: usize = 200;
        if self.index.sdk != Sdk::Ios || full_name.len() > LONGEST_NAME {
            return Ok(None);
        }
        let name = full_name.strip_prefix('k').unwrap_or(full_name);
        let cuts = name.char_indices().skip(2).filter(|(_, c)| !c.is_lowercase());
        // A plain C enum's cases are declared whole.
        let whole = (within.is_none() && name != full_name).then_some(("", full_name));
        for (start, case) in cuts.map(|(cut, _)| name.split_at(cut)).chain(whole) {
            for owner in self.index.owners(Side::Static, case)? {
                let fits = match within {
                    Some(shape) => shape.name == owner && start.chars().take(2).eq(owner.chars().take(2)),
                    None => owner.starts_with(start.trim_end_matches('_')),
                };
                if fits && self.shape(owner)?.is_some_and(|shape| shape.kind == Kind::Enum) {
                    return Ok(Some(format!("{owner}.{case}")));
                }
            }
        }
        Ok(None)
    }

    fn dated(&self, value: Value, availability: Availability) -> Resolved {
        match availability.arrives_after(self.target).zip(self.target) {
            // The rest of the chain is dropped, so that one cause gives one finding.
            Some((since, target)) => Problem::TooNew { since, target }.into(),
            None => {
                Resolved { value, problem: availability.deprecated_by(self.target).map(Problem::Deprecated) }
            }
        }
    }

    fn value_of(&mut self, meaning: &Meaning, receiver: Option<&Rc<Shape>>) -> Result<Value> {
        let mut instance = |declared: &TypeRef| match (declared, receiver) {
            (TypeRef::Named(name), _) => self.declared_as(name),
            (TypeRef::Receiver, Some(receiver)) => self.declared_as(&receiver.name),
            _ => Ok(Value::Unknown),
        };
        match meaning {
            Meaning::Value(declared) => instance(declared),
            Meaning::Callable(result) => Ok(Value::Callable(instance(result)?.into())),
            Meaning::Type => Ok(Value::Unknown),
        }
    }

    fn declared_as(&mut self, name: &str) -> Result<Value> {
        let shape = self.shape(name)?.filter(|shape| shape.kind != Kind::Enum && !runtime::is_bridged(name));
        Ok(shape.map(|shape| Value::Instance(shape, Class::OrSubclass)).unwrap_or_default())
    }

    fn shape(&mut self, name: &str) -> Result<Option<Rc<Shape>>> {
        if !self.shapes.contains_key(name) {
            self.shapes.insert(name.to_owned(), self.index.shape(name)?.map(Rc::new));
        }
        Ok(self.shapes[name].clone())
    }
}

fn is_initialiser(name: &str) -> bool {
    name.strip_prefix("init").is_some_and(|rest| !rest.starts_with(char::is_lowercase))
}
