//! `simbroker doctor`

use serde_json::json;

use super::context::Context;
use super::output::{BAD, GOOD, Page, WARNING};
use crate::broker::{Checkup, Finding, Verdict, examine};
use crate::error::{Code, Result};
use crate::home::Home;
use crate::model::counted;

#[derive(clap::Args)]
#[command(after_help = "Each problem comes with its fix. It exits 1 if there is any.")]
pub struct Args {}

pub fn run(context: &Context) -> Result<()> {
    let checkup = examine(&Home::locate()?, context.interrupt.clone());
    let problems = checkup.problems();
    context
        .out
        .show(&json!({ "ok": problems == 0, "findings": checkup.findings }), |_| describe(&checkup))?;
    if problems == 0 {
        return Ok(());
    }
    Err(Code::Internal
        .because(format!("found {}", counted(problems, "problem")))
        .hint("the report gives a fix for each"))
}

fn describe(checkup: &Checkup) -> Page {
    let mut page = Page::default();
    for Finding { subject, verdict, message, fix } in &checkup.findings {
        let (style, tag) = match verdict {
            Verdict::Ok => (GOOD, "ok     "),
            Verdict::Warning => (WARNING, "warning"),
            Verdict::Problem => (BAD, "problem"),
        };
        page.tagged(style, tag, format!("{subject:9} {message}"));
        fix.iter().for_each(|fix| page.line(format!("{:18}fix: {fix}", "")));
    }
    page
}
