//! Parses a snippet the way that its platform runs it.

use std::{panic, thread};

use anyhow::{Context, Result, ensure};
use oxc_allocator::Allocator;
use oxc_ast::ast::{Expression, Program, Statement};
use oxc_ast_visit::{Visit, walk};
use oxc_parser::Parser;
use oxc_semantic::{Scoping, SemanticBuilder};
use oxc_span::SourceType;

use super::{Diagnostic, Severity};
use crate::sandbox::Sdk;

pub struct ParsedSnippet<'a> {
    pub program: &'a Program<'a>,
    pub scoping: Scoping,
    /// The code as it was given, without what is put around it for the parser.
    code: &'a str,
    prefix_bytes: usize,
    /// How many functions in `program` are not the snippet's own, but around it.
    pub wrapping_functions: usize,
}

impl<'a> ParsedSnippet<'a> {
    pub fn finding(&self, offset: u32, severity: Severity, symbol: String, message: String) -> Diagnostic {
        let offset = (offset as usize).saturating_sub(self.prefix_bytes);
        let before = &self.code[..self.code.floor_char_boundary(offset)];
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        Diagnostic { severity, symbol, line, column, message, since: None, suggestion: None }
    }

    /// The inner `Err` holds syntax errors; the outer is a refusal.
    pub fn new(allocator: &'a Allocator, code: &'a str, sdk: Sdk) -> Result<Result<Self, Vec<Diagnostic>>> {
        let (prefix, suffix, wrapping_functions, source_type) = match sdk {
            // The body of an async function, and not in strict mode.
            Sdk::Ios => ("(async () => {\n", "\n})", 1, SourceType::script()),
            Sdk::Macos => ("", "", 0, SourceType::mjs()),
        };
        let source = allocator.alloc_concat_strs_array([prefix, code, suffix]);
        let parsed = Parser::new(allocator, source, source_type).parse();
        let program = &*allocator.alloc(parsed.program);
        let mut gauge = DepthGauge::default();
        gauge.visit_program(program);
        ensure!(
            !gauge.too_deep,
            "the snippet is nested too deeply to check; the limit is {MAX_TREE_DEPTH} levels of statements and expressions"
        );

        // Scope analysis finds the rest of the syntax errors, such as a `const` declared twice.
        let analysed = SemanticBuilder::new().with_check_syntax_error(true).build(program);
        let scoping = analysed.semantic.into_scoping();
        let snippet = Self { program, scoping, code, prefix_bytes: prefix.len(), wrapping_functions };
        let errors = parsed.diagnostics.errors().chain(analysed.diagnostics.errors()).take(Diagnostic::LIMIT);
        let errors: Vec<_> = errors
            .map(|error| {
                let label = error.labels.iter().max_by_key(|label| (label.primary(), label.offset()));
                let message = format!("Syntax error: {}", error.message);
                snippet.finding(
                    label.map_or(0, |label| label.offset()),
                    Severity::Error,
                    String::new(),
                    message,
                )
            })
            .collect();
        Ok(if errors.is_empty() { Ok(snippet) } else { Err(errors) })
    }
}

/// Spaces, comments and the text of strings cost next to nothing to check, and don't count.
pub const MAX_CHECKED_BYTES: usize = 64 << 10;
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
    let nesting = Nesting::of(code);
    ensure!(
        !nesting.is_too_deep,
        "the snippet is nested too deeply to check; the limit is {MAX_BRACKET_DEPTH} open brackets"
    );
    ensure!(
        nesting.parenthesis_weight <= MAX_PARENTHESIS_WEIGHT,
        "the snippet has too much code deep inside parentheses to check; the limit is {MAX_PARENTHESIS_WEIGHT} \
         punctuation marks, each counted once for every parenthesis around it"
    );
    ensure!(
        nesting.size <= MAX_CHECKED_BYTES,
        "the snippet is too long to check; the limit is 64 KiB, apart from spaces, comments and strings"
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

// Counts brackets before parsing, to spare the parser its costliest inputs.
//
// Brackets in strings, comments and regular expressions don't count. Sometimes only a parser can tell
// whether a `/` divides or starts a regular expression, and so where the strings are. From such a
// place on, the count assumes the worst.

/// A regular expression may follow these, or their parentheses. After any other word on the same line, a `/` divides.
const KEYWORDS: &str = "await case default delete do else extends for if in instanceof new of return throw typeof void while with yield";
const LINE_ENDS: [&[u8]; 4] = [b"\n", b"\r", "\u{2028}".as_bytes(), "\u{2029}".as_bytes()];

#[derive(Default)]
struct Nesting {
    size: usize,
    is_too_deep: bool,
    /// Each punctuation mark counts once for every parenthesis around it.
    parenthesis_weight: usize,
    /// The open brackets, with `$` for the `${` of a template, and `?` for a `(` that may follow a keyword.
    open: Vec<u8>,
    parentheses: usize,
}

/// What came last, which decides what a `/` means.
#[derive(Clone, Copy, PartialEq)]
enum After {
    Operator,
    Value,
    /// A `.`, a `#` or a letter outside ASCII, after which a keyword may be a mere name.
    Dot,
    Ambiguous,
}

impl Nesting {
    fn of(code: &str) -> Self {
        let mut nesting = Self::default();
        let (mut rest, mut after) = (code.as_bytes(), After::Operator);
        while let Some(next) = nesting.token(rest, after) {
            nesting.is_too_deep |= nesting.open.len() > MAX_BRACKET_DEPTH;
            nesting.count(rest[0]);
            (rest, after) = next;
        }
        // What is left can't be read for certain, so all of it is code, and no `(` in it weighs less once closed.
        for &byte in rest {
            match byte {
                b'(' | b'[' | b'{' => nesting.open.push(byte),
                b')' | b']' | b'}' => drop(nesting.open.pop()),
                _ => {}
            }
            nesting.parentheses += usize::from(byte == b'(');
            // The brackets of its strings are counted too, so there is room for many more.
            nesting.is_too_deep |= nesting.open.len() > MAX_TREE_DEPTH;
            nesting.count(byte);
        }
        nesting
    }

    fn count(&mut self, byte: u8) {
        self.size += usize::from(byte > b' ');
        if byte.is_ascii_punctuation() {
            self.parenthesis_weight += self.parentheses;
        }
    }

    /// Reads one token, and gives the text after it. Gives `None` at the end, and where the meaning is ambiguous.
    fn token<'t>(&mut self, text: &'t [u8], after: After) -> Option<(&'t [u8], After)> {
        // A statement with no semicolon may end with its line.
        let after_line_end = if after == After::Value { After::Ambiguous } else { after };
        Some(match text {
            [] | [b'<', b'!', b'-', b'-', ..] | [b'-', b'-', b'>', ..] | [b'#', b'!', ..] => return None,
            [b'\n' | b'\r', rest @ ..] => (rest, after_line_end),
            [b' ' | b'\t' | 0x0b | 0x0c, rest @ ..] => (rest, after),
            [b'/', b'/', rest @ ..] => (past_first(rest, &LINE_ENDS).unwrap_or_default(), after_line_end),
            [b'/', b'*', rest @ ..] => (past_first(rest, &[b"*/"])?, after_line_end),
            [b'/', rest @ ..] => match after {
                After::Operator => (past_regular_expression(rest)?, After::Value),
                // A regular expression ends on its own line.
                After::Ambiguous | After::Dot
                    if rest.iter().find(|byte| b"/\n".contains(byte)) == Some(&b'/') =>
                {
                    return None;
                }
                _ => (rest, After::Operator),
            },
            [quote @ (b'\'' | b'"'), rest @ ..] => (past_unescaped(rest, &[&[*quote]])?.1, After::Value),
            [b'`', rest @ ..] => self.template_text(rest)?,
            [opener @ (b'(' | b'[' | b'{'), rest @ ..] => {
                self.open.push(if *opener == b'(' && matches!(after, After::Ambiguous | After::Dot) {
                    b'?'
                } else {
                    *opener
                });
                self.parentheses += usize::from(*opener == b'(');
                (rest, After::Operator)
            }
            [b')' | b']' | b'}', rest @ ..] => match self.open.pop()? {
                b'$' => self.template_text(rest)?,
                opener => {
                    self.parentheses -= usize::from(matches!(opener, b'(' | b'?'));
                    (rest, if matches!(opener, b'(' | b'[') { After::Value } else { After::Ambiguous })
                }
            },
            [b'.' | b'#' | 0x80..=0xff, rest @ ..] => (rest, After::Dot),
            [b'+' | b'-', rest @ ..] => (rest, After::Ambiguous),
            [byte, rest @ ..] if !is_in_word(*byte) => (rest, After::Operator),
            _ => {
                let (word, rest) = text.split_at(text.iter().take_while(|&&byte| is_in_word(byte)).count());
                self.size += word.len() - 1;
                match word {
                    b"return" if after != After::Dot => (rest, After::Operator),
                    _ if KEYWORDS.split(' ').any(|it| it.as_bytes() == word) => (rest, After::Ambiguous),
                    _ => (rest, After::Value),
                }
            }
        })
    }

    fn template_text<'t>(&mut self, text: &'t [u8]) -> Option<(&'t [u8], After)> {
        let (end, rest) = past_unescaped(text, &[b"`", b"${"])?;
        if end == b"`" {
            return Some((rest, After::Value));
        }
        self.open.push(b'$');
        Some((rest, After::Operator))
    }
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$')
}

fn past_first<'t>(text: &'t [u8], ends: &[&[u8]]) -> Option<&'t [u8]> {
    (0..text.len()).find_map(|at| ends.iter().find_map(|end| text[at..].strip_prefix(*end)))
}

/// Which of `ends` comes first with no backslash before it, and the text that follows.
fn past_unescaped<'t, 'e>(mut text: &'t [u8], ends: &[&'e [u8]]) -> Option<(&'e [u8], &'t [u8])> {
    loop {
        if let Some(end) = ends.iter().find(|end| text.starts_with(end)) {
            return Some((end, &text[end.len()..]));
        }
        text = text.get(if *text.first()? == b'\\' { 2 } else { 1 }..)?;
    }
}

fn past_regular_expression(mut text: &[u8]) -> Option<&[u8]> {
    loop {
        match past_unescaped(text, &[b"/", b"["])? {
            (b"/", rest) => return Some(rest),
            (_, class) => text = past_unescaped(class, &[b"]"])?.1,
        }
    }
}
