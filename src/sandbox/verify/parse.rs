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
use crate::sandbox::snippet::MAX_CODE_BYTES;

pub struct ParsedSnippet<'a> {
    pub program: &'a Program<'a>,
    pub scoping: Scoping,
    pub text: Text<'a>,
    /// How many functions in `program` are not the snippet's own, but around it.
    pub wrapping_functions: usize,
}

/// The code as it was given, without what is put around it for the parser.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    code: &'a str,
    prefix_bytes: usize,
}

impl Text<'_> {
    pub fn finding(
        self,
        parser_offset: u32,
        severity: Severity,
        symbol: String,
        message: String,
    ) -> Diagnostic {
        let offset = (parser_offset as usize).saturating_sub(self.prefix_bytes);
        Diagnostic::at(self.code, offset, severity, symbol, message)
    }
}

impl<'a> ParsedSnippet<'a> {
    /// The inner `Err` holds syntax errors; the outer is a refusal.
    pub fn new(allocator: &'a Allocator, code: &'a str, sdk: Sdk) -> Result<Result<Self, Vec<Diagnostic>>> {
        let (prefix, suffix, wrapping_functions, source_type) = match sdk {
            // The body of an async function, and not in strict mode.
            Sdk::Ios => ("(async () => {\n", "\n})", 1, SourceType::script()),
            Sdk::Macos => ("", "", 0, SourceType::mjs()),
        };
        let text = Text { code, prefix_bytes: prefix.len() };
        let source = allocator.alloc_concat_strs_array([prefix, code, suffix]);
        let parsed = Parser::new(allocator, source, source_type).parse();
        let program = &*allocator.alloc(parsed.program);
        check_depth(program)?;

        // Scope analysis finds the rest of the syntax errors, such as a `const` declared twice.
        let analysed = SemanticBuilder::new().with_check_syntax_error(true).build(program);
        let errors = parsed.diagnostics.errors().chain(analysed.diagnostics.errors()).take(Diagnostic::LIMIT);
        let errors: Vec<_> = errors
            .map(|error| {
                let label = error.labels.iter().max_by_key(|label| (label.primary(), label.offset()));
                let message = format!("Syntax error: {}", error.message);
                text.finding(label.map_or(0, |label| label.offset()), Severity::Error, String::new(), message)
            })
            .collect();
        Ok(if errors.is_empty() {
            Ok(Self { program, scoping: analysed.semantic.into_scoping(), text, wrapping_functions })
        } else {
            Err(errors)
        })
    }
}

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

fn check_depth(program: &Program) -> Result<()> {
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

// Counts brackets before parsing, to spare the parser its costliest inputs.
//
// Brackets in strings, comments and regular expressions don't count. Sometimes only a parser can tell
// whether a `/` divides or starts a regular expression, and so where the strings are. From such a
// place on, the count assumes the worst.

/// An expression follows these.
const OPERATOR_WORDS: [&[u8]; 16] = [
    b"break",
    b"case",
    b"continue",
    b"debugger",
    b"default",
    b"delete",
    b"do",
    b"else",
    b"extends",
    b"in",
    b"instanceof",
    b"new",
    b"return",
    b"throw",
    b"typeof",
    b"void",
];
/// A statement follows the parentheses after these.
const HEADING_WORDS: [&[u8]; 4] = [b"for", b"if", b"while", b"with"];
/// These may be keywords or variables.
const AMBIGUOUS_WORDS: [&[u8]; 3] = [b"await", b"of", b"yield"];
const LINE_ENDS: [&[u8]; 4] = [b"\n", b"\r", "\u{2028}".as_bytes(), "\u{2029}".as_bytes()];

#[derive(Default)]
pub struct Nesting {
    pub deepest: usize,
    /// Each punctuation mark counts once for every parenthesis around it.
    pub parenthesis_weight: usize,
    open: Vec<Open>,
    parentheses: usize,
}

enum Open {
    Parenthesis {
        once_closed: After,
    },
    Bracket,
    /// The `${` of a template.
    Substitution,
}

/// What came last, which decides what a `/` means.
#[derive(Clone, Copy, PartialEq)]
enum After {
    Operator,
    Value,
    /// A value, and then perhaps the end of a statement with no semicolon.
    ValueAndLineEnd,
    Heading,
    /// A `.` or a `#`, after which a keyword may be a mere name.
    Dot,
    /// Outside ASCII: a letter, or perhaps a space.
    Foreign,
    Ambiguous,
}

impl Nesting {
    pub fn of(code: &str) -> Self {
        let mut nesting = Self::default();
        let (mut rest, mut after) = (code.as_bytes(), After::Operator);
        while let Some(next) = nesting.token(rest, after) {
            nesting.deepest = nesting.deepest.max(nesting.open.len());
            nesting.weigh(rest[0]);
            (rest, after) = next;
        }
        // What is left can't be read for certain, so every `(` in it opens and none closes.
        for &byte in rest {
            nesting.parentheses += usize::from(byte == b'(');
            nesting.weigh(byte);
        }
        nesting
    }

    fn weigh(&mut self, byte: u8) {
        if byte.is_ascii_punctuation() {
            self.parenthesis_weight += self.parentheses;
        }
    }

    /// Reads one token, and gives the text after it. Gives `None` at the end, and where the meaning is ambiguous.
    fn token<'t>(&mut self, text: &'t [u8], after: After) -> Option<(&'t [u8], After)> {
        let after_line_end = if after == After::Value { After::ValueAndLineEnd } else { after };
        Some(match text {
            [] | [b'<', b'!', b'-', b'-', ..] | [b'-', b'-', b'>', ..] | [b'#', b'!', ..] => return None,
            [b'\n' | b'\r', rest @ ..] => (rest, after_line_end),
            [b' ' | b'\t' | 0x0b | 0x0c, rest @ ..] => (rest, after),
            [b'/', b'/', rest @ ..] => (past_first(rest, &LINE_ENDS)?, after_line_end),
            [b'/', b'*', rest @ ..] => (past_first(rest, &[b"*/"])?, after_line_end),
            [b'/', rest @ ..] => match after {
                After::Operator => (past_regular_expression(rest)?, After::Value),
                After::Value => (rest, After::Operator),
                _ => return None,
            },
            [quote @ (b'\'' | b'"'), rest @ ..] => (past_unescaped(rest, &[&[*quote]])?.1, After::Value),
            [b'`', rest @ ..] => self.template_text(rest)?,
            [b'(', rest @ ..] => {
                let once_closed = match after {
                    After::Heading => After::Operator,
                    After::Ambiguous | After::Foreign => After::Ambiguous,
                    _ => After::Value,
                };
                self.open.push(Open::Parenthesis { once_closed });
                self.parentheses += 1;
                (rest, After::Operator)
            }
            [b'[' | b'{', rest @ ..] => {
                self.open.push(Open::Bracket);
                (rest, After::Operator)
            }
            [closer @ (b')' | b']' | b'}'), rest @ ..] => match self.open.pop()? {
                Open::Parenthesis { once_closed } => {
                    self.parentheses -= 1;
                    (rest, once_closed)
                }
                Open::Substitution => self.template_text(rest)?,
                Open::Bracket => (rest, if *closer == b']' { After::Value } else { After::Ambiguous }),
            },
            [b'.' | b'#', rest @ ..] => (rest, After::Dot),
            [b'+', b'+', rest @ ..] | [b'-', b'-', rest @ ..] => (rest, After::Ambiguous),
            [0x80..=0xff, rest @ ..] => (rest, After::Foreign),
            [byte, rest @ ..] if !is_in_word(*byte) => (rest, After::Operator),
            _ => {
                let (word, rest) = text.split_at(text.iter().take_while(|&&byte| is_in_word(byte)).count());
                (rest, after_word(word, after))
            }
        })
    }

    fn template_text<'t>(&mut self, text: &'t [u8]) -> Option<(&'t [u8], After)> {
        let (end, rest) = past_unescaped(text, &[b"`", b"${"])?;
        if end == b"`" {
            return Some((rest, After::Value));
        }
        self.open.push(Open::Substitution);
        Some((rest, After::Operator))
    }
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$')
}

fn after_word(word: &[u8], before: After) -> After {
    let as_keyword = match word {
        _ if OPERATOR_WORDS.contains(&word) => After::Operator,
        _ if HEADING_WORDS.contains(&word) => After::Heading,
        _ if AMBIGUOUS_WORDS.contains(&word) => After::Ambiguous,
        _ => return After::Value,
    };
    if matches!(before, After::Dot | After::Foreign) { After::Ambiguous } else { as_keyword }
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
