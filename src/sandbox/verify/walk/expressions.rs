//! The value of each expression, as far as it is certain.

use oxc_ast::ast::{
    Argument, ArrayExpressionElement, AssignmentExpression, AssignmentTarget, AssignmentTargetProperty,
    BinaryExpression, BinaryOperator, CallExpression, ChainElement, Expression, IdentifierReference,
    LogicalExpression, LogicalOperator, MemberExpression, PropertyKey, UnaryExpression, UnaryOperator,
};
use oxc_ast_visit::{Visit, walk};
use oxc_semantic::SymbolId;

use super::{NameAccess, PRESENCE_TESTS, Variable, Walker};
use crate::sandbox::verify::index::NameKind;
use crate::sandbox::verify::resolve::{Problem, Value};

impl<'a> Walker<'a> {
    pub fn evaluate(&mut self, expression: &Expression<'a>, access: NameAccess) -> Value {
        if let Some(member) = expression.as_member_expression() {
            return self.member(member, access);
        }
        match expression {
            Expression::NullLiteral(_) => return Value::Nothing,
            Expression::ClassExpression(class) => return self.class(class),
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
                let callee = self.evaluate(&new.callee, NameAccess::Receiver);
                self.visit_arguments(&new.arguments);
                if let Value::Type(class) = callee {
                    return Value::instance(&class, true);
                }
            }
            Expression::ArrayExpression(array) => match &array.elements[..] {
                [ArrayExpressionElement::SpreadElement(spread)] => {
                    return Value::Array(self.evaluate(&spread.argument, NameAccess::Read).element().into());
                }
                _ => self.visit_array_expression(array),
            },
            Expression::UnaryExpression(unary) => self.unary(unary),
            Expression::BinaryExpression(binary) => self.binary(binary),
            Expression::LogicalExpression(logical) => return self.logical(logical, access),
            Expression::ConditionalExpression(choice) => {
                let is_guard = self.condition(&choice.test);
                let [a, b] = [&choice.consequent, &choice.alternate]
                    .map(|branch| self.branch(is_guard, |walker| walker.evaluate(branch, NameAccess::Read)));
                return self.either(&a, &b);
            }
            Expression::AssignmentExpression(assignment) => self.assignment(assignment),
            _ => walk::walk_expression(self, expression),
        }
        Value::Unknown
    }

    /// Visits a condition, and tells whether it is a guard.
    pub fn condition(&mut self, test: &Expression<'a>) -> bool {
        self.watching_for_os_tests(|walker| walker.evaluate(test, NameAccess::Condition)).1
    }

    pub fn identifier(&mut self, id: &IdentifierReference<'a>, access: NameAccess) -> Value {
        let name = id.name.as_str();
        match (self.symbol_of(id), access) {
            (Some(symbol), NameAccess::Write) => self.assign(symbol, Value::Unknown.into()),
            (Some(symbol), _) => return self.read_variable(symbol, name, access),
            (None, NameAccess::Write) => drop(self.pass.survey.defined_globals.insert(name)),
            (None, _) => {
                self.pass.survey.has_computed_globals |= matches!(name, "eval" | "Function");
                let resolved = self.resolver.global(name, access == NameAccess::Receiver);
                let resolved = self.or_default(resolved);
                if let Value::Type(named) = &resolved.value
                    && named.kind == NameKind::Protocol
                    && !self.pass.protocols.contains(named)
                {
                    self.pass.protocols.push(named.clone());
                }
                // Code that passes the global object around is looking for what is in it.
                let searches_globals = resolved.value == Value::GlobalObject && access == NameAccess::Read;
                self.pass.guards.os_tests += usize::from(searches_globals);
                return self.note(resolved, &Value::GlobalObject, name, id.span.start, access);
            }
        }
        Value::Unknown
    }

    pub fn member(&mut self, member: &MemberExpression<'a>, access: NameAccess) -> Value {
        let receiver = self.receiver(member);
        self.member_of(&receiver, member, access)
    }

    pub fn receiver(&mut self, member: &MemberExpression<'a>) -> Value {
        self.evaluate(
            member.object(),
            if member.optional() { NameAccess::PresenceTest } else { NameAccess::Receiver },
        )
    }

    fn member_of(&mut self, receiver: &Value, member: &MemberExpression<'a>, access: NameAccess) -> Value {
        let survey = &mut self.pass.survey;
        match (member.static_property_name(), receiver, access) {
            (Some(name), Value::GlobalObject, NameAccess::Write) => drop(survey.defined_globals.insert(name)),
            (Some(name), _, NameAccess::Write) => drop(survey.assigned_members.insert(name)),
            (None, _, NameAccess::Write) => self.note_computed_members(receiver),
            // Unlike a bare name, this throws nothing if the global is missing, and so is the way to test for one.
            (Some(name), Value::GlobalObject, _) => {
                survey.tested_names.insert(name.to_owned());
                let resolved = self.resolver.global(name, true);
                let is_new = matches!(self.or_default(resolved).problem, Some(Problem::TooNew { .. }));
                self.pass.guards.os_tests += usize::from(is_new);
            }
            _ => {}
        }
        match member {
            MemberExpression::StaticMemberExpression(dotted) => {
                self.named_member(receiver, dotted.property.name.as_str(), dotted.property.span.start, access)
            }
            MemberExpression::ComputedMemberExpression(computed) => {
                self.visit_expression(&computed.expression);
                let element = receiver.element();
                let is_sdk = *receiver == Value::GlobalObject || receiver.sdk_type().is_some();
                self.pass.guards.os_tests +=
                    usize::from(is_sdk && element == Value::Unknown && access.is_test());
                if computed.expression.is_string_literal() { Value::Unknown } else { element }
            }
            MemberExpression::PrivateFieldExpression(_) => Value::Unknown,
        }
    }

    pub fn named_member(
        &mut self,
        receiver: &Value,
        name: &'a str,
        offset: u32,
        access: NameAccess,
    ) -> Value {
        let resolved = self.resolver.member(receiver, name, access == NameAccess::Write);
        let resolved = self.or_default(resolved);
        if access.is_test() {
            let is_new = self.resolver.is_new_member(receiver, name, &resolved.value);
            self.pass.guards.os_tests += usize::from(self.or_default(is_new));
        }
        self.note(resolved, receiver, name, offset, access)
    }

    fn unary(&mut self, unary: &UnaryExpression<'a>) {
        match unary.operator {
            UnaryOperator::Typeof | UnaryOperator::Delete => {
                let value = self.evaluate(&unary.argument, NameAccess::PresenceTest);
                // Some new members have no version in the declarations, so a test for any member counts.
                let is_sdk_member = unary.argument.is_member_expression() && value != Value::Unknown;
                self.pass.guards.os_tests += usize::from(is_sdk_member);
            }
            UnaryOperator::LogicalNot => drop(self.condition(&unary.argument)),
            _ => self.visit_expression(&unary.argument),
        }
    }

    fn binary(&mut self, binary: &BinaryExpression<'a>) {
        let sides = [&binary.left, &binary.right];
        let is_compared_with = |is_it: fn(&Expression<'a>) -> bool| {
            binary.operator.is_equality() && sides.into_iter().any(is_it)
        };
        let access = if is_compared_with(|side| side.is_undefined() || side.is_void()) {
            NameAccess::PresenceTest
        } else if is_compared_with(Expression::is_null) {
            NameAccess::Condition
        } else {
            NameAccess::Read
        };
        let os_tests = self.pass.guards.os_tests;
        for side in sides {
            self.evaluate(side, access);
        }
        match binary.operator {
            BinaryOperator::In => self.note_presence_test(&binary.left),
            BinaryOperator::Instanceof => self.pass.survey.tests_classes = true,
            _ if self.is_about_older_systems(binary) => self.pass.guards.os_tests = os_tests,
            _ => {}
        }
    }

    /// On iOS 18, `version >= 13` keeps nothing from running. A number under 8 may be a minor version.
    fn is_about_older_systems(&self, comparison: &BinaryExpression) -> bool {
        let (Expression::NumericLiteral(bound), Some(target)) = (&comparison.right, self.resolver.target)
        else {
            return false;
        };
        let major = f64::from(target.major());
        match comparison.operator {
            BinaryOperator::GreaterEqualThan | BinaryOperator::LessThan => {
                (8.0..=major).contains(&bound.value)
            }
            BinaryOperator::GreaterThan | BinaryOperator::LessEqualThan => {
                (8.0..major).contains(&bound.value)
            }
            _ => false,
        }
    }

    /// Notes an OS test for the member, class or selector that `name` gives.
    fn note_presence_test(&mut self, name: &Expression<'a>) {
        self.pass.guards.os_tests += 1;
        let Expression::StringLiteral(selector) = name else { return };
        let mut joined = String::new();
        for part in selector.value.split(':') {
            let mut letters = part.chars();
            joined.extend(
                letters
                    .next()
                    .map(|first| if joined.is_empty() { first } else { first.to_ascii_uppercase() }),
            );
            joined.extend(letters);
        }
        // The selector `setColor:` also tests for the property `color`.
        let property = joined.strip_prefix("set").and_then(|rest| rest.split_at_checked(1));
        self.pass.survey.tested_names.extend(property.map(|(first, rest)| first.to_lowercase() + rest));
        self.pass.survey.tested_names.insert(joined);
    }

    fn logical(&mut self, logical: &LogicalExpression<'a>, access: NameAccess) -> Value {
        let of_left = match logical.operator {
            LogicalOperator::Coalesce => NameAccess::PresenceTest,
            _ => NameAccess::Condition,
        };
        let (left, is_guard) = self.watching_for_os_tests(|walker| walker.evaluate(&logical.left, of_left));
        let right = self.branch(is_guard, |walker| walker.evaluate(&logical.right, access));
        if logical.operator == LogicalOperator::And { right } else { self.either(&left, &right) }
    }

    fn assignment(&mut self, assignment: &AssignmentExpression<'a>) {
        let keeps_type = assignment.operator.is_assign() || assignment.operator.is_logical();
        if let AssignmentTarget::AssignmentTargetIdentifier(id) = &assignment.left
            && let Some(symbol) = self.symbol_of(id).filter(|_| keeps_type)
        {
            return self.store(symbol, &assignment.right);
        }
        self.visit_assignment_target(&assignment.left);
        let value = self.evaluate(&assignment.right, NameAccess::Read);
        let AssignmentTarget::ObjectAssignmentTarget(pattern) = &assignment.left else { return };
        for property in &pattern.properties {
            if let AssignmentTargetProperty::AssignmentTargetPropertyIdentifier(part) = property
                && part.init.is_none()
            {
                self.named_member(&value, part.binding.name.as_str(), part.span.start, NameAccess::Read);
                self.note_stored(self.symbol_of(&part.binding), part.span.start);
            }
        }
    }

    /// What `evaluate` gives, with what a variable has to remember about where it came from.
    pub fn variable_from(&mut self, evaluate: impl FnOnce(&mut Self) -> Value) -> Variable {
        let functions_before = self.pass.functions_seen;
        let (value, has_os_test) = self.watching_for_os_tests(evaluate);
        let is_os_test = has_os_test || self.pass.guards.in_guarded_branch;
        Variable { value, is_os_test, holds_function: self.pass.functions_seen > functions_before }
    }

    pub fn store(&mut self, symbol: SymbolId, source: &Expression<'a>) {
        let variable = self.variable_from(|walker| walker.evaluate(source, NameAccess::Read));
        self.assign(symbol, variable);
        if let Expression::StaticMemberExpression(read) = source.without_parentheses() {
            self.note_stored(Some(symbol), read.property.span.start);
        }
    }

    /// Notes that a variable holds the member that has just been read at `offset`, if that had a problem.
    pub fn note_stored(&mut self, symbol: Option<SymbolId>, offset: u32) {
        let uses = &self.pass.survey.uses;
        if uses.last().is_some_and(|last| last.offset == offset) {
            self.pass.stored_uses.extend(symbol.map(|symbol| (symbol, uses.len() - 1)));
        }
    }

    pub fn call(&mut self, call: &CallExpression<'a>) -> Value {
        let access = if call.optional { NameAccess::PresenceTest } else { NameAccess::Call };
        let mut receiver = Value::GlobalObject;
        let (callee, has_os_test) =
            self.watching_for_os_tests(|walker| match call.callee.as_member_expression() {
                Some(member) => {
                    receiver = walker.receiver(member);
                    walker.member_of(&receiver, member, access)
                }
                None => walker.evaluate(&call.callee, access),
            });
        let name = match &call.callee {
            Expression::StaticMemberExpression(dotted) => {
                Some((dotted.property.name.as_str(), dotted.property.span))
            }
            Expression::Identifier(id) if self.symbol_of(id).is_none() => Some((id.name.as_str(), id.span)),
            _ => None,
        };
        let (name, offset) = name.map_or(("", 0), |(name, span)| (name, span.start));

        self.give_callback_its_parameters(&callee, call);
        // `a?.b(c)` does not evaluate `c` when `a` is missing.
        let arguments = self.branch(has_os_test, |walker| walker.arguments(call, name));
        if let Some(problem) = call_problem(&callee, call, &arguments).filter(|_| !name.is_empty()) {
            self.note(problem.into(), &receiver, name, offset, access);
        }
        let first = arguments.first().unwrap_or(&Value::Unknown);
        match (&receiver, name) {
            (Value::JsClass("Array"), "from") if arguments.len() == 1 => {
                return Value::Array(first.element().into());
            }
            (
                Value::JsClass("Object"),
                "assign" | "defineProperty" | "defineProperties" | "setPrototypeOf",
            ) => {
                let sources =
                    call.arguments.iter().skip(1).take(if name == "defineProperty" { 1 } else { usize::MAX });
                sources.for_each(|source| self.note_members(first, members_in(source), false));
            }
            (Value::Type(_), "extend") => {
                self.note_members(
                    &receiver,
                    call.arguments.first().map(members_in).unwrap_or_default(),
                    true,
                );
                return receiver;
            }
            (_, "isKindOfClass" | "isMemberOfClass" | "conformsToProtocol") => {
                self.pass.survey.tests_classes = true
            }
            (_, "exit") => self.pass.guards.exits += 1,
            _ if PRESENCE_TESTS.contains(&name)
                || call.callee.is_specific_member_access("Reflect", "has") =>
            {
                call.arguments
                    .last()
                    .and_then(Argument::as_expression)
                    .inspect(|it| self.note_presence_test(it));
            }
            _ => {}
        }
        match callee {
            Value::Function(function) => function.result.clone(),
            Value::Nothing => Value::Nothing,
            _ => Value::Unknown,
        }
    }

    fn arguments(&mut self, call: &CallExpression<'a>, callee_name: &str) -> Vec<Value> {
        let access = if callee_name == "Boolean" { NameAccess::Condition } else { NameAccess::Read };
        let evaluate = |argument: &Argument<'a>| match argument.as_expression() {
            Some(expression) => self.evaluate(expression, access),
            None => {
                self.visit_argument(argument);
                Value::Unknown
            }
        };
        call.arguments.iter().map(evaluate).collect()
    }

    fn give_callback_its_parameters(&mut self, callee: &Value, call: &CallExpression<'a>) {
        let Value::Function(function) = callee else { return };
        let Some((position, values)) = &function.callback else { return };
        let parameters = match call.arguments.get(*position) {
            Some(Argument::ArrowFunctionExpression(callback)) => &callback.params,
            Some(Argument::FunctionExpression(callback)) => &callback.params,
            _ => return,
        };
        for (parameter, value) in parameters.items.iter().zip(values) {
            self.bind(&parameter.pattern, value);
        }
    }

    /// Notes members that the snippet gives to `target`, or to a subclass of it. `None` is one with a computed name.
    pub fn note_members(&mut self, target: &Value, members: Vec<Option<(&'a str, u32)>>, is_subclass: bool) {
        let base = target.sdk_type().filter(|_| is_subclass);
        self.pass.survey.subclassed.extend(base.map(|base| base.name.clone()));
        for member in members {
            match (member, target) {
                (Some((name, _)), Value::GlobalObject) => drop(self.pass.survey.defined_globals.insert(name)),
                (Some((name, _)), _) => drop(self.pass.survey.defined_members.insert(name)),
                (None, _) => self.note_computed_members(target),
            }
            self.pass.methods.extend(member.zip(base).map(|((name, at), base)| (name, at, base.clone())));
        }
    }
}

/// `source` is an object of members, or the name of one.
fn members_in<'a>(source: &Argument<'a>) -> Vec<Option<(&'a str, u32)>> {
    match source {
        Argument::StringLiteral(name) => vec![Some((name.value.as_str(), name.span.start))],
        Argument::ObjectExpression(literal) => {
            literal.properties.iter().map(|it| key_name(&it.as_property()?.key)).collect()
        }
        _ => vec![None],
    }
}

fn call_problem(callee: &Value, call: &CallExpression, arguments: &[Value]) -> Option<Problem> {
    let given = call.arguments.len();
    // Code that writes `?.(` doesn't count on the method being the one that is declared.
    let is_count_certain = !call.optional && !call.arguments.iter().any(Argument::is_spread);
    // A class may be called with a pointer, to wrap it.
    let is_plain = |it: &Expression| {
        it.is_literal() || matches!(it, Expression::ObjectExpression(_) | Expression::ArrayExpression(_))
    };
    let may_be_cast =
        arguments == [Value::Unknown] && !call.arguments[0].as_expression().is_some_and(is_plain);
    match callee {
        Value::Type(named) if named.kind == NameKind::Enum || (named.is_a("NSObject") && !may_be_cast) => {
            Some(Problem::CalledType(named.kind))
        }
        Value::Instance(_) | Value::Primitive => Some(Problem::NotCallable),
        Value::Function(function) if is_count_certain && !function.arity.allows(given) => {
            Some(Problem::WrongArgumentCount { arity: function.arity, given })
        }
        _ => None,
    }
}

/// With its offset.
pub fn key_name<'a>(key: &PropertyKey<'a>) -> Option<(&'a str, u32)> {
    match key {
        PropertyKey::StaticIdentifier(id) => Some((id.name.as_str(), id.span.start)),
        PropertyKey::PrivateIdentifier(id) => Some(("#", id.span.start)),
        PropertyKey::StringLiteral(text) => Some((text.value.as_str(), text.span.start)),
        _ => None,
    }
}
