//! The values that a script gives its variables, as far as its text shows them.

use std::collections::HashMap;

use super::call::{Environment, MAX_VARIABLES, UNKNOWN};

/// Room for a whole command line. A variable can double at each assignment.
const MAX_VALUE_BYTES: usize = 1024;

pub struct Variables {
    /// A loop's variable has several values, one for each round.
    values: HashMap<String, Vec<String>>,
    exported: Vec<String>,
    inherited: Environment,
    /// Each assignment, with the values that it replaced.
    changes: Vec<(String, Vec<String>)>,
    /// For each branch, loop or subshell that is open, where its changes begin.
    blocks: Vec<usize>,
}

impl Variables {
    pub fn new(inherited: Environment) -> Self {
        let (values, exported) = Default::default();
        Self { values, exported, inherited, changes: Vec::new(), blocks: Vec::new() }
    }

    /// How many values it has.
    pub fn count(&self, name: &str) -> usize {
        self.values.get(name).map_or(1, Vec::len)
    }

    /// Its value in one round of the loops. `None` if it is unset or empty.
    pub fn get(&self, name: &str, round: usize) -> Option<String> {
        match self.values.get(name) {
            Some(values) => values.get(round % values.len().max(1)).filter(|it| !it.is_empty()).cloned(),
            None => self.inherited.get(name),
        }
    }

    pub fn set(&mut self, name: &str, mut values: Vec<String>) {
        values.iter_mut().filter(|value| value.len() > MAX_VALUE_BYTES).for_each(|it| *it = UNKNOWN.into());
        let before = self.values.insert(name.to_owned(), values);
        let before = before.unwrap_or_else(|| Vec::from_iter(self.inherited.get(name)));
        self.changes.push((name.to_owned(), before));
    }

    pub fn export(&mut self, name: &str) {
        if !self.exported.iter().any(|known| known == name) {
            self.exported.push(name.to_owned());
        }
        if self.exported.len() > MAX_VARIABLES {
            self.exported.remove(0);
            self.inherited.has_unknown_variables = true;
        }
    }

    /// What a program gets that is started in this round.
    pub fn environment(&self, round: usize) -> Environment {
        let mut environment = self.inherited.clone();
        let inherited = self.inherited.variables.iter().map(|(name, _)| &**name);
        // The agent's shell may have exported the serial already, so an assignment is enough.
        for name in inherited.chain(self.exported.iter().map(String::as_str)).chain(["ANDROID_SERIAL"]) {
            if self.values.contains_key(name) {
                environment.set(name, &self.get(name, round).unwrap_or_default());
            }
        }
        environment
    }

    /// After an `eval` or a `source`, any variable may have any value.
    pub fn forget_all(&mut self) {
        let claimed = self.inherited.claimed.take();
        *self = Self::new(Environment { variables: Vec::new(), has_unknown_variables: true, claimed });
    }

    pub fn enter_block(&mut self) {
        self.blocks.push(self.changes.len());
    }

    /// What a subshell set is undone. What a branch or a loop set is unknown afterwards, as it may not run.
    pub fn leave_block(&mut self, is_subshell: bool) {
        let first = self.blocks.pop().unwrap_or(self.changes.len());
        for (name, before) in self.changes.split_off(first).into_iter().rev() {
            self.values.insert(name, if is_subshell { before } else { vec![UNKNOWN.to_owned()] });
        }
    }
}
