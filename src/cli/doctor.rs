//! `simbroker doctor`

use serde_json::json;

use super::context::Context;
use super::output::{BAD, GOOD, Page, WARNING};
use crate::agents::setup::{SetupScope, Wiring, wiring};
use crate::broker::{Checkup, Finding, Verdict, examine};
use crate::error::{Code, Result};
use crate::home::Home;
use crate::model::{counted, listed};

#[derive(clap::Args)]
#[command(after_help = "Each problem comes with its fix. It exits 1 if there is any.")]
pub struct DoctorArgs {}

pub fn doctor(context: &Context) -> Result<()> {
    let mut checkup = Checkup::default();
    match Home::locate() {
        Ok(home) => {
            checkup = examine(&home, context.interrupt.clone());
            match wiring(&home) {
                Ok(clients) => clients.iter().for_each(|client| add_client(&mut checkup, client)),
                Err(error) => {
                    checkup.warning("agents", error.message, "run `simbroker setup --dry-run` for more")
                }
            }
        }
        Err(error) => checkup.failure("state", error),
    }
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

/// A client that isn't set up is no problem, since it may never be used with devices.
fn add_client(checkup: &mut Checkup, Wiring { client, scope, current, lacking }: &Wiring) {
    let (place, flag) = match scope {
        Some(SetupScope::Project) => ("in this project", ""),
        Some(SetupScope::User) | None => ("for all projects", " --user"),
    };
    let fix = format!("run `simbroker setup{flag} --client {}`", client.key());
    if scope.is_none() {
        checkup.warning("agents", format!("{client} is not set up"), &fix);
    } else if lacking.is_empty() {
        checkup.fine("agents", format!("{client} is set up {place}: {}", listed(current)));
    } else {
        let message =
            format!("{client} is partly set up {place}; missing or out of date: {}", listed(lacking));
        checkup.warning("agents", message, &fix);
    }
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
