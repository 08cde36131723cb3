//! What the index knows about a name.

use serde::{Deserialize, Serialize};

use super::version::Availability;

/// The type of a constant or property, or of a call's result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TypeRef {
    Unknown,
    /// An instance of whichever class the member is reached through.
    Receiver,
    Named(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Meaning {
    /// A class, protocol or enum, which has a `Shape` of the same name.
    Type,
    Value(TypeRef),
    Callable(TypeRef),
}

/// A global, or a member of a type.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Declaration(pub Meaning, pub Availability);

impl Declaration {
    /// Takes in an overload or a repeat, keeping only what both agree on.
    pub fn merge(&mut self, other: Self) {
        const UNKNOWN: Meaning = Meaning::Value(TypeRef::Unknown);
        self.0 = match (&self.0, other.0) {
            (mine, theirs) if *mine == theirs => theirs,
            // Some macOS classes share their name with a number, which has no members to confuse.
            (&Meaning::Type, UNKNOWN) | (&UNKNOWN, Meaning::Type) => Meaning::Type,
            _ => UNKNOWN,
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
pub enum Kind {
    #[default]
    Class,
    Protocol,
    Struct,
    Enum,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Shape {
    pub name: String,
    pub kind: Kind,
    /// The type itself, then what it extends and implements, nearest first.
    pub ancestry: Vec<String>,
    /// False when an ancestor is not declared, so that any member may exist.
    pub complete: bool,
}
