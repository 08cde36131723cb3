//! One pass over a snippet that follows types and notes each doubtful use of a name.

mod expressions;
mod statements;

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use oxc_ast_visit::Visit;
use oxc_semantic::{Scoping, SymbolId};

use super::{
    Index, OsVersion,
    guards::Guards,
    resolve::{Problem, Resolved, Resolver, Value},
    snippet::Snippet,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    /// Read only to see whether it is there.
    Probe,
    Call,
    Write,
}

pub struct Doubt<'a> {
    pub problem: Problem,
    /// The type that `name` was looked for in. None for a global.
    pub owner: Option<String>,
    pub name: &'a str,
    pub offset: u32,
    pub access: Access,
    pub guarded: bool,
    pub in_function: bool,
}

/// Doubts are judged after the pass, since what excuses one can come later in the text.
#[derive(Default)]
pub struct Survey<'a> {
    pub doubts: Vec<Doubt<'a>>,
    /// Names that the snippet assigns or defines, on any object.
    pub defined_members: HashSet<&'a str>,
    pub defined_globals: HashSet<&'a str>,
    /// The snippet adds names that cannot be read from its text.
    pub dynamic_members: bool,
    pub dynamic_globals: bool,
    /// One of the snippet's functions is used under a guard, so any of them may run only there.
    pub functions_guarded: bool,
}

pub fn survey<'a>(
    snippet: &'a Snippet<'a>,
    index: &'a Index,
    target: Option<OsVersion>,
) -> Result<Survey<'a>> {
    let mut walker = Walker {
        scoping: &snippet.scoping,
        resolver: Resolver::new(index, target),
        variables: HashMap::new(),
        holds_function: HashSet::new(),
        holds_doubt: HashMap::new(),
        guards: Guards::default(),
        function_depth: 0,
        top_depth: snippet.wrapping_functions,
        functions_seen: 0,
        survey: Survey::default(),
        failure: None,
    };
    walker.visit_program(snippet.program);
    walker.failure.map_or(Ok(walker.survey), Err)
}

struct Walker<'a> {
    scoping: &'a Scoping,
    resolver: Resolver<'a>,
    /// The variables that are never assigned again.
    variables: HashMap<SymbolId, Value>,
    holds_function: HashSet<SymbolId>,
    /// Variables that were given a doubtful member, each with its place in the survey. Reading a
    /// missing member throws nothing, so testing the variable later guards it.
    holds_doubt: HashMap<SymbolId, usize>,
    guards: Guards,
    function_depth: usize,
    top_depth: usize,
    functions_seen: usize,
    survey: Survey<'a>,
    /// A visitor cannot return an error, so one from the index waits here.
    failure: Option<anyhow::Error>,
}

impl<'a> Walker<'a> {
    fn record(
        &mut self,
        outcome: Result<Resolved>,
        receiver: &Value,
        name: &'a str,
        offset: u32,
        access: Access,
    ) -> Value {
        self.guards.note_name(name);
        let Resolved { value, problem } = outcome.unwrap_or_else(|error| {
            self.failure.get_or_insert(error);
            Resolved::default()
        });
        if let Some(problem) = problem {
            let owner = match receiver {
                Value::Type(shape) | Value::Instance(shape, _) => Some(shape.name.clone()),
                _ => None,
            };
            let guarded = self.guards.active() || access == Access::Probe;
            let in_function = self.function_depth > self.top_depth;
            self.survey.doubts.push(Doubt { problem, owner, name, offset, access, guarded, in_function });
        }
        value
    }

    /// Whether `visit` passes a probe.
    fn probes(&mut self, visit: impl FnOnce(&mut Self)) -> bool {
        let before = self.guards.probes;
        visit(self);
        self.guards.probes > before
    }

    /// Visits code that depends on a condition, which may be a guard.
    fn branch(&mut self, is_guard: bool, visit: impl FnOnce(&mut Self)) {
        let (outer, exits) = (self.guards.in_guarded_branch, self.guards.exits);
        self.guards.in_guarded_branch |= is_guard;
        visit(self);
        self.guards.in_guarded_branch = outer;
        self.guards.after_guarded_exit |= is_guard && self.guards.exits > exits;
    }

    fn function(&mut self, visit: impl FnOnce(&mut Self)) {
        let outer = (self.guards.exits, self.guards.after_guarded_exit);
        self.functions_seen += 1;
        self.function_depth += 1;
        visit(self);
        self.function_depth -= 1;
        (self.guards.exits, self.guards.after_guarded_exit) = outer;
    }

    /// Notes that `target` gets members whose names are not in the text.
    fn open_up(&mut self, target: &Value) {
        match target {
            Value::GlobalObject => self.survey.dynamic_globals = true,
            Value::Type(_) | Value::Instance(..) => self.survey.dynamic_members = true,
            Value::Unknown | Value::HostView(_) | Value::Callable(_) => {}
        }
    }

    fn open_up_everything(&mut self) {
        self.survey.dynamic_globals = true;
        self.survey.dynamic_members = true;
    }
}
