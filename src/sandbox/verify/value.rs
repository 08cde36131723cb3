//! What the check knows of an expression's value, and what can be wrong with a name.

use std::rc::Rc;

use super::model::{Arity, Side, Type};
use super::runtime::HostView;
use super::version::OsVersion;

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
