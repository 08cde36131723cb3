//! Calls: whether the callee can be called in this way, and what the call tells about the snippet.

use oxc_ast::ast::{Argument, CallExpression, Expression, PropertyKey};
use oxc_ast_visit::Visit;

use super::guards::PRESENCE_TESTS;
use super::survey::NameAccess;
use super::walker::Walker;
use crate::sandbox::verify::value::{Problem, Value};

impl<'a> Walker<'a> {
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
        if let (Some((name, span)), Some(problem)) = (name, call_problem(&callee, call)) {
            self.note(problem.into(), &receiver, name, span.start, access);
        }
        let name = name.map_or("", |(name, _)| name);

        self.give_callback_its_parameters(&callee, call);
        // `a?.b(c)` does not evaluate `c` when `a` is missing.
        let arguments = self.branch(has_os_test, |walker| walker.arguments(call, name));
        let first = arguments.first().unwrap_or(&Value::Unknown);
        match (&receiver, name) {
            (Value::JsClass("Array"), "from") if arguments.len() == 1 => {
                return Value::Array(first.element().into());
            }
            (
                Value::JsClass("Object"),
                "assign" | "defineProperty" | "defineProperties" | "setPrototypeOf",
            ) => {
                self.note_added_members(
                    first,
                    call.arguments.get(1..).unwrap_or_default(),
                    name == "defineProperty",
                );
            }
            (Value::Type(_), "extend") => self.note_added_members(&receiver, &call.arguments, true),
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
            if let Some(id) = parameter.pattern.get_binding_identifier() {
                self.pass.parameters.insert(id.symbol_id(), value.clone());
            }
        }
    }

    /// `sources` give `target` new members. Each is an object of them, or the name of one.
    fn note_added_members(&mut self, target: &Value, sources: &[Argument<'a>], only_first: bool) {
        let mut names = Vec::new();
        for source in sources.iter().take(if only_first { 1 } else { usize::MAX }) {
            match source {
                Argument::StringLiteral(name) => names.push(Some(name.value.as_str())),
                Argument::ObjectExpression(literal) => {
                    names.extend(literal.properties.iter().map(|it| key_name(&it.as_property()?.key)));
                }
                _ => names.push(None),
            }
        }
        for name in names {
            match (name, target) {
                (Some(name), Value::GlobalObject) => drop(self.pass.survey.defined_globals.insert(name)),
                (Some(name), _) => drop(self.pass.survey.defined_members.insert(name)),
                (None, _) => self.note_computed_members(target),
            }
        }
    }
}

fn call_problem(callee: &Value, call: &CallExpression) -> Option<Problem> {
    let given = call.arguments.len();
    // Code that writes `?.(` doesn't count on the method being the one that is declared.
    let is_count_certain = !call.optional && !call.arguments.iter().any(Argument::is_spread);
    match callee {
        Value::Instance(_) | Value::Primitive => Some(Problem::NotCallable),
        Value::Function(function) if is_count_certain && !function.arity.allows(given) => {
            Some(Problem::WrongArgumentCount { arity: function.arity, given })
        }
        _ => None,
    }
}

pub fn key_name<'a>(key: &PropertyKey<'a>) -> Option<&'a str> {
    match key {
        PropertyKey::StaticIdentifier(id) => Some(id.name.as_str()),
        PropertyKey::StringLiteral(text) => Some(text.value.as_str()),
        _ => None,
    }
}
