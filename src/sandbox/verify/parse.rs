//! Parses a snippet the way that its platform runs it.

use anyhow::Result;
use oxc_allocator::Allocator;
use oxc_ast::ast::Program;
use oxc_parser::Parser;
use oxc_semantic::{Scoping, SemanticBuilder};
use oxc_span::SourceType;

use super::limits;
use super::report::{Diagnostic, Severity};
use crate::sandbox::sdk::Sdk;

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
        limits::check_depth(program)?;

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
