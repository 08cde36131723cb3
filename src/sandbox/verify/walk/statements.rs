//! Declarations and control flow: what gives a variable its value, and what puts code under a guard.

use std::mem;

use anyhow::Result;
use oxc_ast::ast::{
    ArrowFunctionExpression, BindingIdentifier, BindingPattern, Class, Expression, ForStatementLeft,
    Function, IdentifierName, IdentifierReference, SimpleAssignmentTarget, Statement, VariableDeclarator,
};
use oxc_ast_visit::{Visit, walk};
use oxc_semantic::ScopeFlags;

use super::expressions::key_name;
use super::{NameAccess, Survey, Use, Variable, Walker};
use crate::sandbox::verify::OsVersion;
use crate::sandbox::verify::index::Index;
use crate::sandbox::verify::parse::ParsedSnippet;
use crate::sandbox::verify::resolve::{Problem, Resolver, Value};

const MAX_PASSES: usize = 6;
/// Comparing a method with the protocols is slow, so only so many are compared.
const MAX_METHODS: usize = 200;

/// A variable can be read above an assignment to it, so the walk repeats until it learns nothing new.
pub fn survey<'a>(
    parsed: &'a ParsedSnippet<'a>,
    index: &'a Index,
    target: Option<OsVersion>,
) -> Result<Survey<'a>> {
    let (resolver, variables, pass) = (Resolver::new(index, target), Default::default(), Default::default());
    let mut walker = Walker { parsed, resolver, variables, pass, failure: None };
    let mut passes = 0;
    loop {
        walker.visit_program(parsed.program);
        passes += 1;
        let mut pass = mem::take(&mut walker.pass);
        if !pass.is_stale || passes > MAX_PASSES {
            for (name, offset, base) in pass.methods.into_iter().take(MAX_METHODS) {
                if let Some((protocol, meant)) = walker.resolver.near_miss(name, &base, &pass.protocols)? {
                    let (problem, owner, access) =
                        (Problem::NearMiss(meant), Some(protocol), NameAccess::Write);
                    pass.survey.uses.push(Use {
                        problem,
                        owner,
                        name,
                        offset,
                        access,
                        is_guarded: false,
                        is_in_function: false,
                    });
                }
            }
            return walker.failure.map_or(Ok(pass.survey), Err);
        }
        if passes == MAX_PASSES {
            // Give up on the variables' types, so that the last pass relies on nothing that is unsettled.
            walker.variables.values_mut().for_each(|variable| variable.value = Value::Unknown);
        }
    }
}

impl<'a> Walker<'a> {
    /// Visits the declaration of a function or a class, whose name stands for `value`.
    fn definition(
        &mut self,
        id: Option<&BindingIdentifier<'a>>,
        value: Value,
        visit: impl FnOnce(&mut Self),
    ) {
        self.pass.bindings.extend(id.map(|id| (id.symbol_id(), value.clone())));
        let ((), is_os_test) = self.watching_for_os_tests(|walker| walker.function(visit));
        if let Some(id) = id {
            self.assign(id.symbol_id(), Variable { value, is_os_test, holds_function: true });
        }
    }

    /// A subclass of one of the SDK's classes has that class's value.
    pub fn class(&mut self, class: &Class<'a>) -> Value {
        let mut base = Value::Unknown;
        if let Some(Expression::Identifier(id)) = class.heritage_expression() {
            let uses = self.pass.survey.uses.len();
            base = Some(self.identifier(id, NameAccess::Receiver))
                .filter(|it| matches!(it, Value::Type(_)))
                .unwrap_or_default();
            // The walk below comes to this name again.
            self.pass.survey.uses.truncate(uses);
        }
        let keys = class.body.body.iter().filter_map(|element| element.property_key().map(key_name));
        self.note_members(&base, keys.collect(), true);
        self.definition(class.id.as_ref(), base.clone(), |walker| walk::walk_class(walker, class));
        base
    }

    /// Works out the value of each name in a pattern that is about to be visited.
    pub fn bind(&mut self, pattern: &BindingPattern<'a>, value: &Value) {
        match pattern {
            BindingPattern::BindingIdentifier(id) => {
                drop(self.pass.bindings.insert(id.symbol_id(), value.clone()))
            }
            BindingPattern::ArrayPattern(array) => {
                array.elements.iter().flatten().for_each(|part| self.bind(part, &value.element()));
            }
            BindingPattern::ObjectPattern(object) => {
                // A part with a default is expected to be missing.
                for part in object.properties.iter().filter(|part| !part.value.is_assignment_pattern()) {
                    let Some((name, offset)) = key_name(&part.key).filter(|_| !part.computed) else {
                        continue;
                    };
                    let member = self.named_member(value, name, offset, NameAccess::Read);
                    self.note_stored(part.value.get_binding_identifier().map(|id| id.symbol_id()), offset);
                    self.bind(&part.value, &member);
                }
            }
            BindingPattern::AssignmentPattern(_) => {}
        }
    }

    fn loop_variable(&mut self, left: &ForStatementLeft<'a>, value: &Value) {
        let ForStatementLeft::VariableDeclaration(declaration) = left else {
            return self.visit_for_statement_left(left);
        };
        for declarator in &declaration.declarations {
            self.bind(&declarator.id, value);
            self.visit_binding_pattern(&declarator.id);
        }
    }

    /// What a loop over `iterated` gives. An array literal's type is certain only here, where nothing can add to it.
    fn element_of(&mut self, iterated: &Expression<'a>) -> Value {
        match iterated {
            Expression::ArrayExpression(array) if array.elements.iter().all(|it| it.is_expression()) => {
                let mut element = Value::Nothing;
                for item in array.elements.iter().filter_map(|it| it.as_expression()) {
                    let value = self.evaluate(item, NameAccess::Read);
                    element = self.either(&element, &value);
                }
                element
            }
            _ => self.evaluate(iterated, NameAccess::Read).element(),
        }
    }
}

impl<'a> Visit<'a> for Walker<'a> {
    fn visit_expression(&mut self, expression: &Expression<'a>) {
        self.evaluate(expression, NameAccess::Read);
    }

    /// Reached only for the target of an assignment, since `evaluate` handles all that is read.
    fn visit_identifier_reference(&mut self, id: &IdentifierReference<'a>) {
        self.identifier(id, NameAccess::Write);
    }

    /// Reached for parameters, imports and the names in patterns.
    fn visit_binding_identifier(&mut self, id: &BindingIdentifier<'a>) {
        let value = self.pass.bindings.remove(&id.symbol_id()).unwrap_or_default();
        self.assign(id.symbol_id(), value.into());
    }

    /// Reached for the keys of objects and patterns, as in `const { systemVersion } = device`.
    fn visit_identifier_name(&mut self, key: &IdentifierName<'a>) {
        self.pass.guards.note_name(&key.name, false);
    }

    fn visit_simple_assignment_target(&mut self, target: &SimpleAssignmentTarget<'a>) {
        match target.as_member_expression() {
            Some(member) => drop(self.member(member, NameAccess::Write)),
            None => walk::walk_simple_assignment_target(self, target),
        }
    }

    fn visit_variable_declarator(&mut self, declarator: &VariableDeclarator<'a>) {
        let Some(source) = &declarator.init else { return };
        if let BindingPattern::BindingIdentifier(id) = &declarator.id {
            return self.store(id.symbol_id(), source);
        }
        let origin = self.variable_from(|walker| {
            let value = walker.evaluate(source, NameAccess::Read);
            walker.bind(&declarator.id, &value);
            walker.visit_binding_pattern(&declarator.id);
            Value::Nothing
        });
        for id in declarator.id.get_binding_identifiers() {
            self.assign(id.symbol_id(), origin.clone());
        }
    }

    fn visit_class(&mut self, class: &Class<'a>) {
        self.class(class);
    }

    fn visit_function(&mut self, function: &Function<'a>, flags: ScopeFlags) {
        self.definition(function.id.as_ref(), Value::Unknown, |walker| {
            walk::walk_function(walker, function, flags)
        });
    }

    fn visit_arrow_function_expression(&mut self, arrow: &ArrowFunctionExpression<'a>) {
        self.function(|walker| walk::walk_arrow_function_expression(walker, arrow));
    }

    fn visit_statement(&mut self, statement: &Statement<'a>) {
        match statement {
            Statement::IfStatement(choice) => {
                let is_guard = self.condition(&choice.test);
                self.branch(is_guard, |walker| {
                    walker.visit_statement(&choice.consequent);
                    choice.alternate.iter().for_each(|alternate| walker.visit_statement(alternate));
                });
            }
            Statement::WhileStatement(repeat) => {
                let is_guard = self.condition(&repeat.test);
                self.branch(is_guard, |walker| walker.visit_statement(&repeat.body));
            }
            Statement::ForStatement(repeat) => {
                repeat.init.iter().for_each(|init| self.visit_for_statement_init(init));
                let is_guard = repeat.test.as_ref().is_some_and(|test| self.condition(test));
                self.branch(is_guard, |walker| {
                    walker.visit_statement(&repeat.body);
                    repeat.update.iter().for_each(|update| walker.visit_expression(update));
                });
            }
            Statement::ForOfStatement(repeat) => {
                let element = self.element_of(&repeat.right);
                self.loop_variable(&repeat.left, &element);
                self.visit_statement(&repeat.body);
            }
            Statement::ForInStatement(repeat) => {
                self.visit_expression(&repeat.right);
                self.loop_variable(&repeat.left, &Value::Unknown);
                self.visit_statement(&repeat.body);
            }
            Statement::SwitchStatement(switch) => {
                let ((), is_guard) = self.watching_for_os_tests(|walker| {
                    walker.visit_expression(&switch.discriminant);
                    switch
                        .cases
                        .iter()
                        .flat_map(|case| &case.test)
                        .for_each(|test| walker.visit_expression(test));
                });
                self.branch(is_guard, |walker| {
                    switch.cases.iter().for_each(|case| walker.visit_statements(&case.consequent));
                });
            }
            // The body is left out, because any name in it may be a member of the object.
            Statement::WithStatement(with) => self.visit_expression(&with.object),
            Statement::ReturnStatement(_)
            | Statement::ThrowStatement(_)
            | Statement::BreakStatement(_)
            | Statement::ContinueStatement(_) => {
                walk::walk_statement(self, statement);
                self.pass.guards.exits += 1;
            }
            _ => walk::walk_statement(self, statement),
        }
    }
}
