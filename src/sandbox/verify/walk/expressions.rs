//! The value of each expression, as far as it is certain.

use oxc_ast::ast::{
    Argument, AssignmentExpression, AssignmentTarget, BinaryExpression, BinaryOperator, CallExpression,
    ChainElement, Expression, IdentifierReference, LogicalExpression, MemberExpression, UnaryOperator,
};
use oxc_ast_visit::{Visit, walk};
use oxc_semantic::SymbolId;

use super::{Access, Walker};
use crate::sandbox::verify::resolve::{Problem, Resolved, Value};

impl<'a> Walker<'a> {
    pub(super) fn evaluate(&mut self, expression: &Expression<'a>, access: Access) -> Value {
        if let Some(member) = expression.as_member_expression() {
            return self.member(member, access);
        }
        match expression {
            Expression::Identifier(id) => return self.identifier(id, access),
            Expression::CallExpression(call) => return self.call(call),
            Expression::ParenthesizedExpression(inner) => return self.evaluate(&inner.expression, access),
            Expression::AwaitExpression(inner) => return self.evaluate(&inner.argument, access),
            Expression::ChainExpression(chain) => {
                match (&chain.expression, chain.expression.as_member_expression()) {
                    (ChainElement::CallExpression(call), _) => return self.call(call),
                    (_, Some(member)) => return self.member(member, access),
                    _ => {}
                }
            }
            Expression::NewExpression(new) => {
                let callee = self.evaluate(&new.callee, Access::Read);
                self.visit_arguments(&new.arguments);
                if let Value::Type(shape) = callee {
                    return Value::created(&shape);
                }
            }
            Expression::UnaryExpression(unary) => match unary.operator {
                UnaryOperator::Typeof => {
                    self.guards.probes += 1;
                    self.branch(true, |walker| drop(walker.evaluate(&unary.argument, Access::Probe)));
                }
                UnaryOperator::LogicalNot | UnaryOperator::Delete => drop(self.condition(&unary.argument)),
                _ => self.visit_expression(&unary.argument),
            },
            Expression::BinaryExpression(binary) => self.binary(binary),
            Expression::LogicalExpression(logical) => self.logical(logical, access),
            Expression::ConditionalExpression(choice) => {
                let is_guard = self.condition(&choice.test);
                self.branch(is_guard, |walker| {
                    walker.visit_expression(&choice.consequent);
                    walker.visit_expression(&choice.alternate);
                });
            }
            Expression::AssignmentExpression(assignment) => self.assignment(assignment),
            _ => walk::walk_expression(self, expression),
        }
        Value::Unknown
    }

    /// Visits an expression that is tested for truth, and tells whether it is a guard.
    pub(super) fn condition(&mut self, test: &Expression<'a>) -> bool {
        self.probes(|walker| drop(walker.evaluate(test, Access::Probe)))
    }

    pub(super) fn identifier(&mut self, id: &IdentifierReference<'a>, access: Access) -> Value {
        self.guards.probes += usize::from(access == Access::Probe);
        if let Some(symbol) = self.local(id) {
            return self.variable(symbol, access);
        }
        let name = id.name.as_str();
        if access == Access::Write {
            self.survey.defined_globals.insert(name);
            return Value::Unknown;
        }
        if matches!(name, "eval" | "Function") {
            self.open_up_everything();
        }
        let outcome = self.resolver.global(name);
        self.record(outcome, &Value::GlobalObject, name, id.span.start, access)
    }

    fn local(&self, id: &IdentifierReference) -> Option<SymbolId> {
        self.scoping.get_reference(id.reference_id.get()?).symbol_id()
    }

    fn variable(&mut self, symbol: SymbolId, access: Access) -> Value {
        if access == Access::Probe
            && let Some(&doubt) = self.holds_doubt.get(&symbol)
        {
            self.survey.doubts[doubt].guarded = true;
        }
        let flags = self.scoping.symbol_flags(symbol);
        // A function declaration may come after its use, with a probe that has not been passed yet.
        let may_probe = flags.is_function() || self.guards.probe_results.contains(&symbol);
        self.guards.probes += usize::from(may_probe);
        let is_code = flags.is_function() || flags.is_class() || self.holds_function.contains(&symbol);
        self.survey.functions_guarded |= is_code && self.guards.active();
        self.variables.get(&symbol).cloned().unwrap_or_default()
    }

    pub(super) fn member(&mut self, member: &MemberExpression<'a>, access: Access) -> Value {
        self.guards.probes += usize::from(access == Access::Probe);
        let receiver =
            self.evaluate(member.object(), if member.optional() { Access::Probe } else { Access::Read });
        if access == Access::Write {
            match (member.static_property_name(), &receiver) {
                (Some(name), Value::GlobalObject) => drop(self.survey.defined_globals.insert(name)),
                (Some(name), _) => drop(self.survey.defined_members.insert(name)),
                (None, _) => self.open_up(&receiver),
            }
        }
        match member {
            MemberExpression::StaticMemberExpression(dotted) => {
                let name = dotted.property.name.as_str();
                let mut outcome = self.resolver.member(&receiver, name);
                if let (Access::Call, Ok(Resolved { value: Value::Instance(..), problem })) =
                    (access, &mut outcome)
                {
                    problem.get_or_insert(Problem::NotCallable);
                }
                self.record(outcome, &receiver, name, dotted.property.span.start, access)
            }
            MemberExpression::ComputedMemberExpression(computed) => {
                self.visit_expression(&computed.expression);
                Value::Unknown
            }
            MemberExpression::PrivateFieldExpression(_) => Value::Unknown,
        }
    }

    fn call(&mut self, call: &CallExpression<'a>) -> Value {
        let mut callee = Value::Unknown;
        let access = if call.optional { Access::Probe } else { Access::Call };
        let probed = self.probes(|walker| callee = walker.evaluate(&call.callee, access));
        let method = call.callee.get_member_expr().and_then(MemberExpression::static_property_name);
        // `a?.b(c)` does not evaluate `c` when `a` is absent.
        let may_skip =
            call.optional || (probed && call.callee.get_member_expr().is_some_and(|m| m.optional()));
        self.survey.functions_guarded |= self.guards.active() && self.may_be_own_code(&call.callee);
        let argument_access =
            if call.callee.is_specific_id("Boolean") { Access::Probe } else { Access::Read };

        self.branch(may_skip, |walker| {
            for (position, argument) in call.arguments.iter().enumerate() {
                match argument.as_expression() {
                    Some(expression) => {
                        let value = walker.evaluate(expression, argument_access);
                        if position == 0 && adds_members(call) {
                            walker.open_up(&value);
                        }
                    }
                    None => walker.visit_argument(argument),
                }
            }
        });
        match method {
            Some("extend") => self.note_subclass_members(call.arguments.first()),
            Some("exit") => self.guards.exits += 1,
            // The promise forms of `try`.
            Some("catch" | "allSettled" | "any") => self.survey.functions_guarded = true,
            Some("then") if call.arguments.len() > 1 => self.survey.functions_guarded = true,
            Some("has") if call.callee.is_specific_member_access("Reflect", "has") => self.guards.probes += 1,
            _ => {}
        }
        match callee {
            Value::Callable(result) => Value::clone(&result),
            _ => Value::Unknown,
        }
    }

    /// Whether it is reached through a variable that could hold any of the snippet's functions.
    fn may_be_own_code(&self, mut callee: &Expression<'a>) -> bool {
        while let Some(member) = callee.get_member_expr() {
            callee = member.object();
        }
        let symbol = callee.get_identifier_reference().and_then(|id| self.local(id));
        symbol.is_some_and(|symbol| matches!(self.variables.get(&symbol), None | Some(Value::Unknown)))
    }

    /// An instance of the new subclass can come back from the SDK under its parent's type.
    fn note_subclass_members(&mut self, members: Option<&Argument<'a>>) {
        let Some(Argument::ObjectExpression(literal)) = members else {
            self.survey.dynamic_members = true;
            return;
        };
        for property in &literal.properties {
            match property.as_property() {
                Some(property) => self.define_member(&property.key),
                None => self.survey.dynamic_members = true,
            }
        }
    }

    fn binary(&mut self, binary: &BinaryExpression<'a>) {
        self.guards.probes +=
            usize::from(matches!(binary.operator, BinaryOperator::In | BinaryOperator::Instanceof));
        let is_absent = |side: &Expression| side.is_null_or_undefined() || side.is_void();
        let tests_presence =
            binary.operator.is_equality() && (is_absent(&binary.left) || is_absent(&binary.right));
        let access = if tests_presence { Access::Probe } else { Access::Read };
        self.evaluate(&binary.left, access);
        self.evaluate(&binary.right, access);
    }

    fn logical(&mut self, logical: &LogicalExpression<'a>, access: Access) {
        let is_guard = self.condition(&logical.left);
        self.branch(is_guard, |walker| drop(walker.evaluate(&logical.right, access)));
    }

    fn assignment(&mut self, assignment: &AssignmentExpression<'a>) {
        let symbol = match &assignment.left {
            AssignmentTarget::AssignmentTargetIdentifier(id) => self.local(id),
            _ => None,
        };
        self.visit_assignment_target(&assignment.left);
        // `a ??= b` runs `b` only when `a` is absent.
        self.branch(assignment.operator.is_logical(), |walker| {
            walker.store(symbol.as_slice(), &assignment.right);
        });
    }

    /// Evaluates what is put in variables, and remembers what a later use of them implies.
    pub(super) fn store(&mut self, symbols: &[SymbolId], source: &Expression<'a>) -> Value {
        let functions_before = self.functions_seen;
        let mut value = Value::Unknown;
        if self.probes(|walker| value = walker.evaluate(source, Access::Read))
            || self.guards.in_guarded_branch
        {
            self.guards.probe_results.extend(symbols);
        }
        if self.functions_seen > functions_before {
            self.holds_function.extend(symbols);
        }
        if let Expression::StaticMemberExpression(read) = source.without_parentheses()
            && self.survey.doubts.last().is_some_and(|doubt| doubt.offset == read.property.span.start)
        {
            self.holds_doubt.extend(symbols.iter().map(|&symbol| (symbol, self.survey.doubts.len() - 1)));
        }
        value
    }
}

fn adds_members(call: &CallExpression) -> bool {
    ["assign", "defineProperties", "defineProperty", "set", "setPrototypeOf"].iter().any(|method| {
        ["Object", "Reflect"].iter().any(|object| call.callee.is_specific_member_access(object, method))
    })
}
