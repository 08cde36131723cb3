//! Keeps the recursive parser and its visitors from running out of stack.

use std::{panic, thread};

use anyhow::{Context, Result, ensure};
use oxc_ast::ast::{Expression, Program, Statement};
use oxc_ast_visit::{Visit, walk};

use super::nesting::Nesting;
use crate::sandbox::snippet::MAX_CODE_BYTES;

pub const MAX_BRACKET_DEPTH: usize = 200;
pub const MAX_TREE_DEPTH: usize = 2000;
/// The parser may read a `(` as an arrow function's and then start over, once for each one that is open.
/// So a punctuation mark weighs as much as the number of parentheses around it.
const MAX_PARENTHESIS_WEIGHT: usize = 5_000_000;

pub const SHORT_TOKENS: usize = 128;
const SHORT_BYTES: usize = 4 << 10;

const BASE_STACK_BYTES: usize = 32 << 20;
/// Covers the parser's deepest recursion for one token, in an unoptimised build too.
const STACK_BYTES_PER_TOKEN: usize = 4 << 10;

/// Refuses code that would be too costly to parse.
pub fn check_text(code: &str) -> Result<()> {
    ensure!(code.len() <= MAX_CODE_BYTES, "the snippet has {} bytes; the limit is 1 MiB", code.len());
    let nesting = Nesting::of(code);
    ensure!(
        nesting.deepest <= MAX_BRACKET_DEPTH,
        "the snippet is nested too deeply to check; the limit is {MAX_BRACKET_DEPTH} open brackets"
    );
    ensure!(
        nesting.parenthesis_weight <= MAX_PARENTHESIS_WEIGHT,
        "the snippet has too much code deep inside parentheses to check; the limit is {MAX_PARENTHESIS_WEIGHT} \
         punctuation marks, each counted once for every parenthesis around it"
    );
    Ok(())
}

/// Runs `job` with enough stack to parse `code`.
///
/// The parser has no depth limit, and `!!!x` nests with no brackets. But each level uses up a token,
/// so the stack is sized by their number. Only the part that is reached takes up memory.
pub fn with_enough_stack<T: Send>(code: &str, job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    if is_short(code) {
        return job();
    }
    let builder =
        thread::Builder::new().stack_size(BASE_STACK_BYTES + tokens_at_most(code) * STACK_BYTES_PER_TOKEN);
    thread::scope(|scope| {
        let worker =
            builder.spawn_scoped(scope, job).context("cannot reserve the stack to check this snippet")?;
        worker.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}

/// Whether any thread's stack is enough for `code`. Starting one costs more than such a check.
pub fn is_short(code: &str) -> bool {
    code.len() <= SHORT_BYTES && tokens_at_most(code) <= SHORT_TOKENS
}

fn tokens_at_most(code: &str) -> usize {
    let words = code.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).count();
    words + code.bytes().filter(u8::is_ascii_punctuation).count()
}

pub fn check_depth(program: &Program) -> Result<()> {
    let mut gauge = DepthGauge::default();
    gauge.visit_program(program);
    ensure!(
        !gauge.too_deep,
        "the snippet is nested too deeply to check; the limit is {MAX_TREE_DEPTH} levels of statements and expressions"
    );
    Ok(())
}

#[derive(Default)]
struct DepthGauge {
    depth: usize,
    too_deep: bool,
}

impl DepthGauge {
    fn descend(&mut self, walk: impl FnOnce(&mut Self)) {
        self.depth += 1;
        self.too_deep |= self.depth > MAX_TREE_DEPTH;
        if !self.too_deep {
            walk(self);
        }
        self.depth -= 1;
    }
}

impl<'a> Visit<'a> for DepthGauge {
    fn visit_statement(&mut self, statement: &Statement<'a>) {
        self.descend(|gauge| walk::walk_statement(gauge, statement));
    }

    fn visit_expression(&mut self, expression: &Expression<'a>) {
        self.descend(|gauge| walk::walk_expression(gauge, expression));
    }
}
