//! Reading a shell command, without running it, for what it would do to devices.
//!
//! `parse` turns the text into steps, and `script` turns those into calls, with variables and pipes followed
//! as far as the text shows them. `wrappers` sees through programs that only start another, and `programs`
//! says what each call does. Whatever is only known when the command runs names no device.

mod budget;
mod call;
mod list;
mod output;
mod parse;
mod programs;
mod script;
mod syntax;
mod variables;
mod wrappers;

use self::budget::Budget;
use self::call::{Call, Environment, operands};
use super::action::Action;

const EXTRA_BUDGET: usize = 256 << 10;

/// What a command would do.
#[derive(Default)]
pub struct Reading {
    pub actions: Vec<Action>,
    /// Of each `simbroker` that it runs, such as `claim`.
    pub verbs: Vec<String>,
}

pub fn read(command: &str) -> Reading {
    let mut budget = Budget::for_text(command, EXTRA_BUDGET);
    let mut pending: Vec<Call> = script::calls(command, Environment::default(), &mut budget);
    pending.reverse();
    let mut reading = Reading::default();
    while let Some(call) = pending.pop() {
        let claimed = &call.environment.claimed;
        let done = programs::actions(&call).into_iter();
        if call.program() == "simbroker" {
            reading.verbs.extend(operands(call.arguments()).next().map(str::to_owned));
        }
        reading.actions.extend(done.map(|action| Action { claimed: claimed.clone(), ..action }));
        if !budget.is_spent() {
            pending.extend(wrappers::started_by(&call, &mut budget).into_iter().rev());
        }
    }
    reading
}
