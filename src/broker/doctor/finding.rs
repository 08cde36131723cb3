//! What `doctor` finds, and the report that collects it.

use serde::Serialize;

use crate::error::Error;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    Warning,
    Problem,
}

#[derive(Serialize)]
pub struct Finding {
    pub subject: String,
    pub verdict: Verdict,
    pub message: String,
    pub fix: Option<String>,
}

#[derive(Default)]
pub struct Checkup {
    pub findings: Vec<Finding>,
}

impl Checkup {
    pub fn problems(&self) -> usize {
        self.findings.iter().filter(|finding| finding.verdict == Verdict::Problem).count()
    }

    pub fn add(&mut self, verdict: Verdict, subject: &str, message: String, fix: Option<&str>) {
        self.findings.push(Finding {
            subject: subject.to_owned(),
            verdict,
            message,
            fix: fix.map(str::to_owned),
        });
    }

    pub fn fine(&mut self, subject: &str, message: String) {
        self.add(Verdict::Ok, subject, message, None);
    }

    pub fn warning(&mut self, subject: &str, message: String, fix: &str) {
        self.add(Verdict::Warning, subject, message, Some(fix));
    }

    pub fn problem(&mut self, subject: &str, message: String, fix: &str) {
        self.add(Verdict::Problem, subject, message, Some(fix));
    }

    pub fn failure(&mut self, subject: &str, error: Error) {
        self.problem(subject, error.message, error.hint.as_deref().unwrap_or("try again"));
    }
}
