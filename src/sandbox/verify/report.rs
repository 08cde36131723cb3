//! What the check tells its caller.

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Report {
    /// False when a finding is an error.
    pub ok: bool,
    /// Whether the names were compared with the SDK's declarations. If not, `notes` says why.
    pub checked: bool,
    /// In source order.
    pub findings: Vec<Diagnostic>,
    /// What the check could not cover.
    pub notes: Vec<String>,
}

impl Report {
    pub(super) fn new(checked: bool, mut findings: Vec<Diagnostic>, notes: Vec<String>) -> Self {
        findings.sort_by_key(|finding| (finding.line, finding.column));
        let ok = findings.iter().all(|finding| finding.severity != Severity::Error);
        Self { ok, checked, findings, notes }
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Diagnostic {
    pub severity: Severity,
    /// `Global` or `Type.member`. Empty for a syntax error.
    pub symbol: String,
    /// From 1.
    pub line: usize,
    /// From 1, in characters.
    pub column: usize,
    pub message: String,
    /// The OS version that introduces the API, when it is newer than the target.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<String>,
    /// The declared name that was probably meant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<String>,
}

impl Diagnostic {
    pub(super) const LIMIT: usize = 100;

    /// A finding at a byte offset of `code`.
    pub(super) fn at(code: &str, offset: usize, severity: Severity, symbol: String, message: String) -> Self {
        let before = &code[..code.floor_char_boundary(offset)];
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        Self { severity, symbol, line, column, message, since: None, suggestion: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}
