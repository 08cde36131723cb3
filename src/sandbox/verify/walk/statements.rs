//! Declarations and control flow: what binds a variable, and what puts code under a guard.

use oxc_ast::ast::{
    ArrowFunctionExpression, BindingPattern, ClassElement, Expression, Function, IdentifierName,
    IdentifierReference, PropertyKey, SimpleAssignmentTarget, Statement, VariableDeclarator,
};
use oxc_ast_visit::{Visit, walk};
use oxc_semantic::ScopeFlags;

use super::{Access, Walker};

impl<'a> Walker<'a> {
    pub(super) fn define_member(&mut self, key: &PropertyKey<'a>) {
        match key {
            PropertyKey::StaticIdentifier(id) => drop(self.survey.defined_members.insert(id.name.as_str())),
            PropertyKey::StringLiteral(text) => drop(self.survey.defined_members.insert(text.value.as_str())),
            _ => {}
        }
    }
}

impl<'a> Visit<'a> for Walker<'a> {
    fn visit_expression(&mut self, expression: &Expression<'a>) {
        self.evaluate(expression, Access::Read);
    }

    /// Reached only outside expressions, as in `({ name } = source)`.
    fn visit_identifier_reference(&mut self, id: &IdentifierReference<'a>) {
        self.identifier(id, Access::Write);
    }

    fn visit_simple_assignment_target(&mut self, target: &SimpleAssignmentTarget<'a>) {
        match target.as_member_expression() {
            Some(member) => drop(self.member(member, Access::Write)),
            None => walk::walk_simple_assignment_target(self, target),
        }
    }

    fn visit_variable_declarator(&mut self, declarator: &VariableDeclarator<'a>) {
        let picks_a_probe = self.probes(|walker| walker.visit_binding_pattern(&declarator.id));
        let Some(source) = &declarator.init else { return };
        let symbols: Vec<_> =
            declarator.id.get_binding_identifiers().iter().map(|id| id.symbol_id()).collect();
        let value = self.store(&symbols, source);
        if picks_a_probe {
            self.guards.probe_results.extend(&symbols);
        }
        if let BindingPattern::BindingIdentifier(id) = &declarator.id
            && !self.scoping.symbol_is_mutated(id.symbol_id())
            && self.scoping.symbol_redeclarations(id.symbol_id()).is_empty()
        {
            self.variables.insert(id.symbol_id(), value);
        }
    }

    /// Reached for the keys of objects and patterns, as in `const { systemVersion } = device`.
    fn visit_identifier_name(&mut self, key: &IdentifierName<'a>) {
        self.guards.note_name(&key.name);
    }

    fn visit_class_element(&mut self, element: &ClassElement<'a>) {
        if let Some(key) = element.property_key() {
            self.define_member(key);
        }
        self.function(|walker| walk::walk_class_element(walker, element));
    }

    fn visit_function(&mut self, function: &Function<'a>, flags: ScopeFlags) {
        self.function(|walker| walk::walk_function(walker, function, flags));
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
            Statement::SwitchStatement(switch) => {
                let is_guard = self.probes(|walker| {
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
            Statement::TryStatement(attempt) => {
                if let Some(handler) = &attempt.handler {
                    // A `return` in the block is how it succeeds, so it guards nothing after it.
                    let outer = std::mem::replace(&mut self.guards.in_guarded_branch, true);
                    self.visit_block_statement(&attempt.block);
                    self.guards.in_guarded_branch = outer;
                    self.branch(true, |walker| walker.visit_catch_clause(handler));
                } else {
                    self.visit_block_statement(&attempt.block);
                }
                attempt.finalizer.iter().for_each(|finalizer| self.visit_block_statement(finalizer));
            }
            // Any name in the body may be a member of the object.
            Statement::WithStatement(with) => self.visit_expression(&with.object),
            Statement::ReturnStatement(_)
            | Statement::ThrowStatement(_)
            | Statement::BreakStatement(_)
            | Statement::ContinueStatement(_) => {
                walk::walk_statement(self, statement);
                self.guards.exits += 1;
            }
            _ => walk::walk_statement(self, statement),
        }
    }
}
