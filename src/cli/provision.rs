//! `simbroker provision`

use super::context::Context;
use super::output::Page;
use crate::broker::Provisioned;
use crate::error::Result;

#[derive(clap::Args)]
#[command(after_help = r#"With this in config.json it makes MyApp-1 to MyApp-3, and it never deletes any:
  "provision": [{"name": "MyApp", "type": "iPhone 17 Pro", "os": "26", "count": 3}]"#)]
pub struct Args {
    /// Say what would be created, and create nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let report = context.interruptible_broker()?.provision(args.dry_run)?;
    context.out.show(&report, |Provisioned { created, existing }| {
        let mut page = Page::default();
        let made = if args.dry_run { "Would create" } else { "Created" };
        for (verb, simulator) in existing.iter().map(|it| ("Found", it)).chain(created.iter().map(|it| (made, it))) {
            page.line(format!("{verb} {} ({})", simulator.name, simulator.runtime));
        }
        if page.0.is_empty() {
            page.line("Nothing to create: config.json has no \"provision\". `simbroker provision --help` shows one.");
        }
        page
    })
}
