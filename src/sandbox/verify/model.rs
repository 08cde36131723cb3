//! What the index knows about a name.

use serde::{Deserialize, Serialize};

use super::version::Availability;

/// The type of a constant, a property or a call's result, as it is declared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TypeRef {
    Unknown,
    /// An instance of whichever class the member is reached through.
    Receiver,
    /// A type of the SDK, or one of `string`, `number`, `boolean` and `Date`.
    Named(String),
    /// An array or a set, and the type of its elements.
    Collection(String, String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Meaning {
    /// A class, protocol, struct or enum, which has a `Type` of the same name.
    Type,
    Value(TypeRef),
    Function(Signature),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub arity: Arity,
    pub result: TypeRef,
    /// The position of the last parameter that is a function, and the types that it is called with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub callback: Option<(usize, Vec<TypeRef>)>,
}

/// The least and the most arguments that a function takes. A variadic one has no most.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arity(pub usize, pub Option<usize>);

impl Arity {
    pub const ANY: Self = Self(0, None);

    pub fn allows(self, count: usize) -> bool {
        count >= self.0 && self.1.is_none_or(|most| count <= most)
    }

    pub fn widest(self, other: Self) -> Self {
        Self(self.0.min(other.0), self.1.zip(other.1).map(|(a, b)| a.max(b)))
    }
}

/// A global, or a member of a type.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Declaration(pub Meaning, pub Availability);

impl Declaration {
    /// Takes in an overload or a repeat, keeping only what both agree on.
    pub fn merge(&mut self, other: Self) {
        self.0 = match (&self.0, other.0) {
            (mine, theirs) if *mine == theirs => theirs,
            // Some macOS classes share their name with a number.
            (Meaning::Type, Meaning::Value(_)) | (Meaning::Value(_), Meaning::Type) => Meaning::Type,
            _ => Meaning::Value(TypeRef::Unknown),
        };
        self.1 = self.1.widest(other.1);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Side {
    Static,
    Instance,
}

impl Side {
    pub fn other(self) -> Self {
        match self {
            Self::Static => Self::Instance,
            Self::Instance => Self::Static,
        }
    }

    pub fn with_article(self) -> &'static str {
        match self {
            Self::Static => "a static",
            Self::Instance => "an instance",
        }
    }
}

/// When a name is declared in several ways, the kind that is later here wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum NameKind {
    #[default]
    Class,
    Protocol,
    Struct,
    Enum,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Type {
    pub name: String,
    pub kind: NameKind,
    /// The type itself, then what it extends and implements, nearest first.
    pub ancestry: Vec<String>,
    /// False when an ancestor is not declared, so that any member may exist.
    pub is_complete: bool,
}

impl Type {
    pub fn is_a(&self, ancestor: &str) -> bool {
        self.ancestry.iter().any(|name| name == ancestor)
    }
}
