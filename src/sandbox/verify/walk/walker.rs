//! The state of a walk: its variables, its guards, and what it has found.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use oxc_ast::ast::IdentifierReference;
use oxc_semantic::SymbolId;

use super::guards::Guards;
use super::survey::{NameAccess, Survey, Use};
use crate::sandbox::verify::parse::ParsedSnippet;
use crate::sandbox::verify::resolve::Resolver;
use crate::sandbox::verify::value::{Problem, Resolved, Value};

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
    /// The values that the SDK gives to the parameters of a callback that is about to be visited.
    pub parameters: HashMap<SymbolId, Value>,
    /// Variables that were given a member with a problem, each with the position of that use in the
    /// survey. Reading a missing member throws nothing, so the code can test the variable afterwards.
    pub stored_uses: HashMap<SymbolId, usize>,
    pub functions_seen: usize,
    function_depth: usize,
    read_variables: HashSet<SymbolId>,
    /// A variable has changed since it was read, so this pass has relied on too little.
    pub is_stale: bool,
}

impl<'a> Walker<'a> {
    pub fn new(parsed: &'a ParsedSnippet<'a>, resolver: Resolver<'a>) -> Self {
        Self { parsed, resolver, variables: HashMap::new(), pass: Pass::default(), failure: None }
    }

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
