//! What the walk finds. It is judged afterwards, since what excuses a problem can come later in the text.

use std::collections::HashSet;
use std::rc::Rc;

use crate::sandbox::verify::model::Type;
use crate::sandbox::verify::value::Problem;

/// What the code does with a name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NameAccess {
    Read,
    /// Reads one of its members.
    Receiver,
    Call,
    Write,
    /// Uses it as a condition. It may be a flag, so this is no sure sign that the code expects it to be missing.
    Condition,
    /// Tests whether it exists, with `typeof`, `?.`, `??` or a comparison with `undefined`.
    PresenceTest,
}

impl NameAccess {
    pub fn is_test(self) -> bool {
        matches!(self, Self::Condition | Self::PresenceTest)
    }
}

/// A use of a name that has a problem.
pub struct Use<'a> {
    pub problem: Problem,
    /// What `name` was looked for in. It is `None` for a global.
    pub owner: Option<String>,
    pub name: &'a str,
    pub offset: u32,
    pub access: NameAccess,
    pub is_guarded: bool,
    pub is_in_function: bool,
}

#[derive(Default)]
pub struct Survey<'a> {
    pub uses: Vec<Use<'a>>,
    /// Names whose presence the snippet tests by a string, as `in` and `respondsToSelector` do.
    pub tested_names: HashSet<String>,
    /// Members that it assigns to, on any object.
    pub assigned_members: HashSet<&'a str>,
    /// Members that it defines in a class, or with `extend`, `Object.assign` and the like.
    pub defined_members: HashSet<&'a str>,
    pub defined_globals: HashSet<&'a str>,
    /// Types to which it adds members whose names can't be read from its text.
    pub extended_types: Vec<Rc<Type>>,
    pub has_computed_globals: bool,
    /// It asks for an object's class, so it presumably knows when that is a subclass.
    pub tests_classes: bool,
    /// One of its functions is used under a guard, so any of them may run only there.
    pub guards_functions: bool,
}
