//! Follows types through a snippet, and notes each use of a name that has a problem.

mod expressions;
mod statements;

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use anyhow::Result;
use oxc_ast::ast::IdentifierReference;
use oxc_semantic::SymbolId;

pub use self::statements::survey;
use super::index::Type;
use super::parse::ParsedSnippet;
use super::resolve::{Problem, Resolved, Resolver, Value};

/// What is true of a variable wherever it is read. It covers every assignment, whatever their order.
#[derive(Clone, PartialEq)]
pub struct Variable {
    pub value: Value,
    /// Its value comes from an OS test, so a condition that reads it is a guard.
    pub is_os_test: bool,
    pub holds_function: bool,
}

impl From<Value> for Variable {
    fn from(value: Value) -> Self {
        Self { value, is_os_test: false, holds_function: false }
    }
}

pub struct Walker<'a> {
    parsed: &'a ParsedSnippet<'a>,
    pub resolver: Resolver<'a>,
    pub variables: HashMap<SymbolId, Variable>,
    pub pass: Pass<'a>,
    /// A visitor can't return an error, so one from the index is kept here.
    pub failure: Option<anyhow::Error>,
}

/// What starts afresh with each pass over the snippet.
#[derive(Default)]
pub struct Pass<'a> {
    pub survey: Survey<'a>,
    pub guards: Guards,
    /// The values of the parameters, or the parts of a pattern, that are about to be visited.
    pub bindings: HashMap<SymbolId, Value>,
    /// Variables that were given a member with a problem, each with the position of that use in the
    /// survey. Reading a missing member throws nothing, so the code can test the variable afterwards.
    pub stored_uses: HashMap<SymbolId, usize>,
    /// The SDK's protocols that the snippet names.
    pub protocols: Vec<Rc<Type>>,
    /// What its subclasses define, each with its offset and the base class.
    pub methods: Vec<(&'a str, u32, Rc<Type>)>,
    pub functions_seen: usize,
    function_depth: usize,
    read_variables: HashSet<SymbolId>,
    /// A variable has changed since it was read, so this pass has relied on too little.
    pub is_stale: bool,
}

impl<'a> Walker<'a> {
    /// Gives the default for a lookup that failed, and keeps the error.
    pub fn or_default<T: Default>(&mut self, lookup: Result<T>) -> T {
        lookup.unwrap_or_else(|error| {
            self.failure.get_or_insert(error);
            T::default()
        })
    }

    /// Notes the use of a global or a member, and gives its value.
    pub fn note(
        &mut self,
        resolved: Resolved,
        receiver: &Value,
        name: &'a str,
        offset: u32,
        access: NameAccess,
    ) -> Value {
        let Resolved { value, problem } = resolved;
        self.pass.guards.note_name(name, value == Value::Unknown);
        let Some(problem) = problem else { return value };
        self.pass.guards.os_tests += usize::from(is_os_test(&problem, access));
        let owner = match receiver {
            Value::HostView(view) => Some(view.to_string()),
            Value::Function(method) => Some(method.name.clone()),
            Value::JsClass(class) => Some((*class).to_owned()),
            other => other.sdk_type().map(|class| class.name.clone()),
        };
        let is_guarded = self.pass.guards.is_active();
        let is_in_function = self.pass.function_depth > self.parsed.wrapping_functions;
        self.pass.survey.uses.push(Use { problem, owner, name, offset, access, is_guarded, is_in_function });
        value
    }

    /// The snippet's own variable that `id` refers to.
    pub fn symbol_of(&self, id: &IdentifierReference) -> Option<SymbolId> {
        self.parsed.scoping.get_reference(id.reference_id.get()?).symbol_id()
    }

    pub fn read_variable(&mut self, symbol: SymbolId, name: &str, access: NameAccess) -> Value {
        let pass = &mut self.pass;
        pass.read_variables.insert(symbol);
        if let Some(&position) = pass.stored_uses.get(&symbol).filter(|_| access.is_test()) {
            let stored = &mut pass.survey.uses[position];
            if stored.access != NameAccess::PresenceTest {
                stored.access = access;
            }
            pass.guards.os_tests += usize::from(is_os_test(&stored.problem, access));
        }
        let variable = self.variables.get(&symbol).cloned().unwrap_or(Value::Nothing.into());
        pass.guards.os_tests += usize::from(variable.is_os_test);
        pass.guards.note_name(name, matches!(variable.value, Value::Unknown | Value::Nothing));
        pass.survey.guards_functions |= variable.holds_function && pass.guards.is_active();
        variable.value
    }

    pub fn assign(&mut self, symbol: SymbolId, assigned: Variable) {
        let before = self.variables.remove(&symbol).unwrap_or(Value::Nothing.into());
        let after = Variable {
            value: self.either(&before.value, &assigned.value),
            is_os_test: before.is_os_test || assigned.is_os_test,
            holds_function: before.holds_function || assigned.holds_function,
        };
        self.pass.is_stale |= after != before && self.pass.read_variables.contains(&symbol);
        self.variables.insert(symbol, after);
    }

    pub fn either(&mut self, a: &Value, b: &Value) -> Value {
        let value = self.resolver.either(a, b);
        self.or_default(value)
    }

    /// Gives the result of `visit`, and whether it came across an OS test.
    pub fn watching_for_os_tests<T>(&mut self, visit: impl FnOnce(&mut Self) -> T) -> (T, bool) {
        let before = self.pass.guards.os_tests;
        let result = visit(self);
        (result, self.pass.guards.os_tests > before)
    }

    /// Visits code that depends on a condition.
    pub fn branch<T>(&mut self, is_guard: bool, visit: impl FnOnce(&mut Self) -> T) -> T {
        let (outer, exits) = (self.pass.guards.in_guarded_branch, self.pass.guards.exits);
        self.pass.guards.in_guarded_branch |= is_guard;
        let result = visit(self);
        self.pass.guards.in_guarded_branch = outer;
        self.pass.guards.after_guarded_exit |= is_guard && self.pass.guards.exits > exits;
        result
    }

    pub fn function(&mut self, visit: impl FnOnce(&mut Self)) {
        let outer = (self.pass.guards.exits, self.pass.guards.after_guarded_exit);
        self.pass.functions_seen += 1;
        self.pass.function_depth += 1;
        visit(self);
        self.pass.function_depth -= 1;
        (self.pass.guards.exits, self.pass.guards.after_guarded_exit) = outer;
    }

    /// Notes that `target` gets members whose names are not in the text.
    pub fn note_computed_members(&mut self, target: &Value) {
        let survey = &mut self.pass.survey;
        survey.has_computed_globals |= *target == Value::GlobalObject;
        survey.has_computed_members |= *target == Value::Unknown;
        if let Some(class) = target.sdk_type().filter(|class| !survey.extended_types.contains(class)) {
            survey.extended_types.push(class.clone());
        }
    }
}

/// Whether using a name in this way tells what the OS offers.
fn is_os_test(problem: &Problem, access: NameAccess) -> bool {
    match problem {
        Problem::TooNew { .. } => access.is_test(),
        // It may come with an OS that is newer than the declarations.
        Problem::MissingMember(..) => access == NameAccess::PresenceTest,
        _ => false,
    }
}

// Tracks whether the code being visited is guarded, which excuses an API that is newer than the target.
//
// An *OS test* is anything that tells the system's version, or whether it has an API. A *guard* is a
// condition that contains one. It covers both of its branches, and if one of them leaves the function,
// the rest of that. Which API a guard is about is not worked out.

/// Calls whose arguments name the API that they test for.
pub const PRESENCE_TESTS: [&str; 8] = [
    "NSClassFromString",
    "NSProtocolFromString",
    "hasOwn",
    "hasOwnProperty",
    "instancesRespondToSelector",
    "objc_getClass",
    "objc_lookUpClass",
    "respondsToSelector",
];

const VERSION_APIS: [&str; 6] = [
    "NSFoundationVersionNumber",
    "isOperatingSystemAtLeastVersion",
    "kCFCoreFoundationVersionNumber",
    "operatingSystemVersion",
    "operatingSystemVersionString",
    "systemVersion",
];

#[derive(Default)]
pub struct Guards {
    /// How many OS tests have been visited. If it grows across an expression, that contains one.
    pub os_tests: usize,
    /// The same for `return`, `throw`, `break` and `continue` in the current function.
    pub exits: usize,
    pub in_guarded_branch: bool,
    /// A guard earlier in the current function may have left it.
    pub after_guarded_exit: bool,
}

impl Guards {
    fn is_active(&self) -> bool {
        self.in_guarded_branch || self.after_guarded_exit
    }

    /// Counts a name that is an OS test. One whose value is unknown may be a helper from elsewhere, such
    /// as `SDK_VERSION`, `isIOS26` or `supportsGlass`, and is judged by its sound.
    pub fn note_name(&mut self, name: &str, is_unknown: bool) {
        let sounds_like_one = || {
            let name = name.to_ascii_lowercase();
            ["version", "supports", "available", "ios1", "ios2"].iter().any(|word| name.contains(word))
        };
        self.os_tests += usize::from(VERSION_APIS.contains(&name) || (is_unknown && sounds_like_one()));
    }
}

// What the walk finds. It is judged afterwards, since what excuses a problem can come later in the text.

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
    /// It adds such members to something unknown, which may be the `this` of one of its subclasses.
    pub has_computed_members: bool,
    /// The classes that it extends. An instance of its own subclass counts as one of the base.
    pub subclassed: HashSet<String>,
    /// It asks for an object's class, so it presumably knows when that is a subclass.
    pub tests_classes: bool,
    /// One of its functions is used under a guard, so any of them may run only there.
    pub guards_functions: bool,
}

impl Survey<'_> {
    pub fn may_be_own_class(&self, used: &Use) -> bool {
        used.owner.as_ref().is_some_and(|owner| self.subclassed.contains(owner))
    }
}
