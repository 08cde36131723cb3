//! Works out what a global or a member stands for, and what is wrong with using it.

use std::collections::hash_map::{Entry, HashMap};
use std::rc::Rc;

use anyhow::Result;

use super::index::{Arity, Declaration, Index, Meaning, NameKind, Side, Type, TypeRef};
use super::runtime::{HostView, SWIFT_HOMONYMS};
use super::{Availability, OsVersion, runtime, verdict};
use crate::sandbox::Sdk;

/// The methods of a JavaScript array that call their first argument with each element.
const ITERATING_METHODS: [&str; 7] = ["every", "filter", "find", "flatMap", "forEach", "map", "some"];

/// It remembers what it has looked up, for the length of one check.
pub struct Resolver<'a> {
    index: &'a Index,
    pub target: Option<OsVersion>,
    types: HashMap<String, Option<Rc<Type>>>,
    lookups: HashMap<Lookup<'a>, Resolved>,
    member_names: HashMap<(String, Side), Vec<String>>,
    /// Whether no class has a member of this name on the target, although some class has it later.
    new_members: HashMap<&'a str, bool>,
}

#[derive(PartialEq, Eq, Hash)]
enum Lookup<'a> {
    Global { name: &'a str, is_receiver: bool },
    Member { class: String, side: Side, is_exact: bool, name: &'a str, is_assigned: bool },
}

impl<'a> Resolver<'a> {
    pub fn new(index: &'a Index, target: Option<OsVersion>) -> Self {
        let (types, lookups, member_names, new_members) = Default::default();
        Self { index, target, types, lookups, member_names, new_members }
    }

    fn once(
        &mut self,
        key: Lookup<'a>,
        look_up: impl FnOnce(&mut Self) -> Result<Resolved>,
    ) -> Result<Resolved> {
        if let Some(known) = self.lookups.get(&key) {
            return Ok(known.clone());
        }
        let resolved = look_up(self)?;
        Ok(self.lookups.entry(key).or_insert(resolved).clone())
    }

    /// `is_receiver` tells that the code goes on to use a member of it.
    pub fn global(&mut self, name: &'a str, is_receiver: bool) -> Result<Resolved> {
        self.once(Lookup::Global { name, is_receiver }, |resolver| resolver.look_up_global(name, is_receiver))
    }

    fn look_up_global(&mut self, name: &str, is_receiver: bool) -> Result<Resolved> {
        let sdk = self.index.sdk;
        if let Some(class) = SWIFT_HOMONYMS.iter().find(|class| **class == name) {
            return Ok(Value::JsClass(class).into());
        }
        match (sdk, name, name.parse()) {
            (_, "globalThis" | "global", _) => return Ok(Value::GlobalObject.into()),
            (_, "undefined", _) => return Ok(Value::Nothing.into()),
            (Sdk::Ios, "rootVC", _) => return Ok(self.declared_as("UIViewController")?.into()),
            (Sdk::Ios, _, Ok(view)) => return Ok(Value::HostView(view).into()),
            _ if runtime::has_global(sdk, name) => return Ok(Resolved::default()),
            _ => {}
        }
        let Some(Declaration(meaning, availability)) = self.index.global(name)? else {
            // `UIAlert.new()` is meant for a class, although the name could also be read as an enum's case.
            let is_case = !is_receiver && self.is_enum_case(name, None)?;
            return Ok(if is_case { Value::Primitive.into() } else { Problem::MissingGlobal.into() });
        };
        let value = match meaning {
            Meaning::Type => self.type_named(name)?.map(Value::Type).unwrap_or_default(),
            meaning => self.value_of(name, &meaning, None)?,
        };
        Ok(Resolved { value, problem: self.version_problem(availability) })
    }

    pub fn member(&mut self, receiver: &Value, name: &'a str, is_assigned: bool) -> Result<Resolved> {
        let (class, side, is_exact) = match receiver {
            Value::Type(class) if name == "prototype" => return Ok(Value::instance(class, false).into()),
            Value::Type(class) => (class, Side::Static, true),
            Value::Instance(Instance { element: Some(element), .. })
                if matches!(name, "firstObject" | "lastObject" | "anyObject" | "objectAtIndex") =>
            {
                let element = Value::clone(element);
                let getter = || function(name, Arity(1, Some(1)), element.clone(), None);
                return Ok(if name == "objectAtIndex" { getter() } else { element }.into());
            }
            Value::Instance(instance) => (&instance.class, Side::Instance, instance.is_exact),
            Value::Array(element) if ITERATING_METHODS.contains(&name) => {
                return Ok(function(
                    name,
                    Arity::ANY,
                    Value::Unknown,
                    Some((0, vec![Value::clone(element)])),
                )
                .into());
            }
            Value::Function(method) if !runtime::function_has(name) => {
                // Code may mark a function with a property of its own.
                let class = method.result.sdk_type().map_or("", |class| &class.name);
                let is_own = is_assigned && !self.index.has_member(class, Side::Instance, name)?;
                return Ok(if is_own { Resolved::default() } else { Problem::NotCalled.into() });
            }
            Value::HostView(view) => return self.host_view_member(*view, name),
            Value::JsClass(class) => return self.js_class_member(class, name),
            Value::Nothing => return Ok(Value::Nothing.into()),
            _ => return Ok(Resolved::default()),
        };
        let key = Lookup::Member { class: class.name.clone(), side, is_exact, name, is_assigned };
        self.once(key, |resolver| match resolver.look_up_member(class, side, is_exact, name)? {
            Resolved { problem: Some(Problem::MissingMember(..)), .. } if is_assigned => {
                resolver.missing_assigned_member(class, side, name)
            }
            resolved => Ok(resolved),
        })
    }

    /// Assigning to a missing member is a problem only if it looks like a mistake.
    fn missing_assigned_member(&mut self, class: &Type, side: Side, name: &str) -> Result<Resolved> {
        let mut meant = verdict::assigned_member(name, self.member_names(class, side)?);
        if let (None, Some(flag)) = (&meant, verdict::without_is(name))
            && self.subclass_with(class, &flag, None)?.is_some()
        {
            meant = Some(flag);
        }
        Ok(match meant {
            Some(meant) => Problem::MisspeltAssignment(meant).into(),
            None if self.index.owners(Side::Instance, name, None)?.is_empty() => Resolved::default(),
            None => Problem::ForeignAssignment.into(),
        })
    }

    fn look_up_member(
        &mut self,
        class: &Rc<Type>,
        side: Side,
        is_exact: bool,
        name: &str,
    ) -> Result<Resolved> {
        if runtime::has_member(class, side, name) {
            return Ok(Resolved::default());
        }
        let found = self.index.member(&class.name, side, name)?;
        let Some(Declaration(mut meaning, mut availability)) = found.first().cloned() else {
            return self.undeclared_member(class, side, is_exact, name);
        };
        // Two selectors can have one name here, as `copy` and `copy:` do, and either may be meant.
        for Declaration(inherited, inherited_availability) in &found[1..] {
            match (&mut meaning, inherited) {
                (Meaning::Function(own), Meaning::Function(other)) => {
                    own.arity = own.arity.widest(other.arity)
                }
                (Meaning::Value(_), Meaning::Value(_)) => {}
                _ => meaning = Meaning::Value(TypeRef::Unknown),
            }
            // A subclass may repeat an older member with a newer tag.
            availability.since = availability.since.min(inherited_availability.since);
        }
        let mut value = self.value_of(name, &meaning, Some(class))?;
        // These may be declared to return an ancestor or a protocol, but they make the receiver's own class.
        let makes_instance = match side {
            Side::Static => name == "alloc" || name == "new",
            Side::Instance => is_exact && (name == "init" || verdict::adds_words(name, "init")),
        };
        if let Value::Function(function) = &mut value
            && makes_instance
        {
            Rc::make_mut(function).result = Value::instance(class, true);
        }
        let mut problem = self.version_problem(availability);
        if let Some(Problem::TooNew { since, .. }) = problem {
            if self.index.global(&class.name)?.is_some_and(|declared| declared.1.since >= Some(since)) {
                // The class is as new as its member, and one cause should give one finding.
                problem = problem.filter(|_| !is_exact);
            } else if !is_exact && let Some(subclass) = self.subclass_with(class, name, self.target)? {
                return Ok(Problem::NeedsSubclass(subclass).into());
            }
        }
        Ok(Resolved { value, problem })
    }

    fn undeclared_member(
        &mut self,
        class: &Rc<Type>,
        side: Side,
        is_exact: bool,
        name: &str,
    ) -> Result<Resolved> {
        let exists = match (class.kind, side) {
            _ if !class.is_complete => true,
            (NameKind::Enum, _) => self.is_enum_case(name, Some(class))?,
            // A struct's constructor has helpers that come from the runtime.
            (NameKind::Struct, Side::Static) => true,
            // A class is an object too, and answers the root class's instance methods.
            (_, Side::Static) => self.index.has_member("NSObject", Side::Instance, name)?,
            (_, Side::Instance) => false,
        };
        if exists {
            return Ok(Resolved::default());
        }
        let is_swift_name = match verdict::without_is(name) {
            Some(flag) => self.index.has_member(&class.name, side, &flag)?,
            None => false,
        };
        if !is_exact
            && !is_swift_name
            && let Some(subclass) = self.subclass_with(class, name, None)?
        {
            return Ok(Problem::NeedsSubclass(subclass).into());
        }
        Ok(Problem::MissingMember(class.clone(), side).into())
    }

    /// The protocol and the method of it that a method of a subclass of `base` was probably meant to be.
    pub fn near_miss(
        &mut self,
        name: &str,
        base: &Type,
        protocols: &[Rc<Type>],
    ) -> Result<Option<(String, String)>> {
        let mut nearest = None;
        for protocol in protocols {
            let names = self.member_names(protocol, Side::Instance)?;
            if names.iter().any(|known| known == name) {
                return Ok(None);
            }
            nearest =
                nearest.or_else(|| Some((protocol.name.clone(), verdict::implemented_member(name, names)?)));
        }
        // Every protocol has NSObject's members, which no delegate has to implement.
        let Some((_, meant)) = &nearest else { return Ok(None) };
        let is_inherited = self.index.has_member(&base.name, Side::Instance, name)?
            || self.index.has_member("NSObject", Side::Instance, meant)?;
        Ok(nearest.filter(|_| !is_inherited))
    }

    fn member_names(&mut self, class: &Type, side: Side) -> Result<&[String]> {
        Ok(match self.member_names.entry((class.name.clone(), side)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(self.index.member_names(&class.name, side)?),
        })
    }

    /// The members of NativeScript's views are not known, so only those of UIKit count as mistakes.
    fn host_view_member(&mut self, view: HostView, name: &str) -> Result<Resolved> {
        if let Some((_, class)) = view.native_members().find(|(member, _)| *member == name) {
            return Ok(self.declared_as(class)?.into());
        }
        for (member, class) in view.native_members() {
            if !view.shares(name) && self.index.has_member(class, Side::Instance, name)? {
                return Ok(Problem::NotUiKit(format!("{view}.{member}.{name}")).into());
            }
        }
        Ok(Resolved::default())
    }

    fn js_class_member(&self, class: &str, name: &str) -> Result<Resolved> {
        let foundation = format!("NS{class}");
        // `Date.now` is the only static member that both have.
        let is_swift = name != "now" && self.index.has_member(&foundation, Side::Static, name)?;
        Ok(if is_swift { Problem::SwiftClass(foundation).into() } else { Resolved::default() })
    }

    /// A type that a value declared as `class` may really have, and that has the member on `target`.
    fn subclass_with(&self, class: &Type, name: &str, target: Option<OsVersion>) -> Result<Option<String>> {
        // Any class can adopt a protocol, and a private one does so without a declaration.
        let any_class = class.kind == NameKind::Protocol && target.is_none();
        self.first_owner(name, (!any_class).then_some(&class.name), target)
    }

    fn first_owner(
        &self,
        name: &str,
        below: Option<&str>,
        target: Option<OsVersion>,
    ) -> Result<Option<String>> {
        for owner in self.index.owners(Side::Instance, name, below)? {
            let member = self.index.member(&owner, Side::Instance, name)?;
            let class = self.index.global(&owner)?;
            if member.iter().take(1).chain(&class).all(|declared| declared.1.arrives_after(target).is_none())
            {
                return Ok(Some(owner));
            }
        }
        Ok(None)
    }

    /// Whether a member tells the target from newer systems, although the lookup found no problem with it.
    /// Its receiver may be unknown, or its declaration may lack the tag that its type has.
    pub fn is_new_member(&mut self, receiver: &Value, name: &'a str, value: &Value) -> Result<bool> {
        if let Some(class) = value.sdk_type() {
            let declared = self.index.global(&class.name)?;
            return Ok(declared.is_some_and(|declared| declared.1.arrives_after(self.target).is_some()));
        }
        if *receiver == Value::Unknown && !self.new_members.contains_key(name) {
            let is_old = self.first_owner(name, None, self.target)?.is_some();
            self.new_members.insert(name, !is_old && self.first_owner(name, None, None)?.is_some());
        }
        Ok(*receiver == Value::Unknown && self.new_members[name])
    }

    /// Whether this is the C name of an enum's case, such as `NSOrderedAscending`. The declarations cut
    /// off the start that a case shares with its enum, but the iOS runtime knows the full name too.
    fn is_enum_case(&mut self, full_name: &str, within: Option<&Type>) -> Result<bool> {
        if self.index.sdk != Sdk::Ios || full_name.len() > verdict::LONGEST_NAME {
            return Ok(false);
        }
        let name = full_name.strip_prefix('k').unwrap_or(full_name);
        let cuts = name.char_indices().skip(2).filter(|(_, c)| !c.is_lowercase());
        // A plain C enum's cases are declared whole.
        let whole = (within.is_none() && name != full_name).then_some(("", full_name));
        for (start, case) in cuts.map(|(cut, _)| name.split_at(cut)).chain(whole) {
            for owner in self.index.owners(Side::Static, case, None)? {
                let fits = owner.starts_with(start.trim_end_matches('_'))
                    && within.is_none_or(|wanted| wanted.name == owner);
                if fits && self.type_named(&owner)?.is_some_and(|owner| owner.kind == NameKind::Enum) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// What is known of a value that is one of these two.
    pub fn either(&mut self, a: &Value, b: &Value) -> Result<Value> {
        match (a, b) {
            (Value::Nothing, other) | (other, Value::Nothing) => return Ok(other.clone()),
            _ if a == b => return Ok(a.clone()),
            (Value::Instance(a), Value::Instance(b)) => {
                for ancestor in a.class.ancestry.iter().filter(|ancestor| b.class.is_a(ancestor)) {
                    if self
                        .type_named(ancestor)?
                        .is_some_and(|it| it.kind == NameKind::Class || it == a.class)
                    {
                        return self.declared_as(ancestor);
                    }
                }
            }
            _ => {}
        }
        Ok(Value::Unknown)
    }

    fn version_problem(&self, availability: Availability) -> Option<Problem> {
        match availability.arrives_after(self.target).zip(self.target) {
            Some((since, target)) => Some(Problem::TooNew { since, target }),
            None => availability.deprecated_by(self.target).map(Problem::Deprecated),
        }
    }

    fn value_of(&mut self, name: &str, meaning: &Meaning, receiver: Option<&Type>) -> Result<Value> {
        let mut value = |declared: &TypeRef| match (declared, receiver) {
            (TypeRef::Named(name), _) => self.declared_as(name),
            (TypeRef::Receiver, Some(receiver)) => self.declared_as(&receiver.name),
            (TypeRef::Collection(name, element), _) => {
                let mut collection = self.declared_as(name)?;
                if let Value::Instance(instance) = &mut collection {
                    instance.element = Some(self.declared_as(element)?.into());
                }
                Ok(collection)
            }
            _ => Ok(Value::Unknown),
        };
        match meaning {
            Meaning::Value(declared) => value(declared),
            Meaning::Function(signature) => {
                let mut callback = None;
                if let Some((position, parameters)) = &signature.callback {
                    callback = Some((*position, parameters.iter().map(&mut value).collect::<Result<_>>()?));
                }
                Ok(function(name, signature.arity, value(&signature.result)?, callback))
            }
            Meaning::Type => Ok(Value::Unknown),
        }
    }

    fn declared_as(&mut self, name: &str) -> Result<Value> {
        let converted = runtime::class_for(name);
        Ok(match self.type_named(converted.unwrap_or(name))? {
            Some(class) if class.kind == NameKind::Enum => Value::Primitive,
            Some(class) if !runtime::is_vague(name) => Value::instance(&class, false),
            None if converted.is_some() || name == "boolean" => Value::Primitive,
            _ => Value::Unknown,
        })
    }

    fn type_named(&mut self, name: &str) -> Result<Option<Rc<Type>>> {
        if !self.types.contains_key(name) {
            self.types.insert(name.to_owned(), self.index.type_named(name)?.map(Rc::new));
        }
        Ok(self.types[name].clone())
    }
}

fn function(name: &str, arity: Arity, result: Value, callback: Option<(usize, Vec<Value>)>) -> Value {
    Value::Function(Rc::new(Function { name: name.to_owned(), arity, result, callback }))
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    #[default]
    Unknown,
    /// Null, or a variable that has not been given a value yet.
    Nothing,
    /// A boolean, an enum's value or the like. Its members are not known, but it is no function.
    Primitive,
    GlobalObject,
    /// One of the `SWIFT_HOMONYMS`.
    JsClass(&'static str),
    /// A JavaScript array of such values.
    Array(Rc<Value>),
    HostView(HostView),
    Type(Rc<Type>),
    Instance(Instance),
    Function(Rc<Function>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    pub class: Rc<Type>,
    /// False when it may be of a subclass.
    pub is_exact: bool,
    /// What it holds, if it is an array or a set.
    pub element: Option<Rc<Value>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    pub name: String,
    pub arity: Arity,
    pub result: Value,
    /// The position of an argument that is a function, and the values that it is called with.
    pub callback: Option<(usize, Vec<Value>)>,
}

impl Value {
    pub fn instance(class: &Rc<Type>, is_exact: bool) -> Self {
        Self::Instance(Instance { class: class.clone(), is_exact, element: None })
    }

    /// The SDK type that has this value's members.
    pub fn sdk_type(&self) -> Option<&Rc<Type>> {
        match self {
            Self::Type(class) | Self::Instance(Instance { class, .. }) => Some(class),
            _ => None,
        }
    }

    /// What a loop over it gives.
    pub fn element(&self) -> Self {
        match self {
            Self::Array(element) | Self::Instance(Instance { element: Some(element), .. }) => {
                Self::clone(element)
            }
            Self::Nothing => Self::Nothing,
            _ => Self::Unknown,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Problem {
    MissingGlobal,
    MissingMember(Rc<Type>, Side),
    /// An assignment to a missing member, with the real one that it resembles.
    MisspeltAssignment(String),
    /// An assignment to a missing member, of a name that unrelated classes have.
    ForeignAssignment,
    /// A static member of this Foundation class, used on the JavaScript class that has its Swift name.
    SwiftClass(String),
    /// A member of UIKit, used on a NativeScript view. It holds the expression that would work.
    NotUiKit(String),
    /// Only a subclass declares it, such as the one named here.
    NeedsSubclass(String),
    TooNew {
        since: OsVersion,
        target: OsVersion,
    },
    Deprecated(OsVersion),
    NotCallable,
    /// A member of a method's result, used on the method itself.
    NotCalled,
    /// A class or an enum that is called like a function.
    CalledType(NameKind),
    /// A subclass defines a method that resembles this one of a protocol, and so is never called.
    NearMiss(String),
    WrongArgumentCount {
        arity: Arity,
        given: usize,
    },
}

/// The result of looking up a name.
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
