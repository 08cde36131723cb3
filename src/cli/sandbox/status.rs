//! `simbroker sandbox status`

use serde_json::json;

use crate::cli::context::Context;
use crate::cli::output::Page;
use crate::error::Result;
use crate::home::Home;
use crate::model::{Keep, shorten};
use crate::sandbox::registry::{Registry, SandboxInfo};

pub fn status(home: &Home, context: &Context) -> Result<()> {
    let running = Registry::of(home).running();
    context.out.show(&json!({ "sandboxes": running }), |_| {
        if running.is_empty() {
            return Page::of("No sandbox is running. `simbroker sandbox ios` starts one.");
        }
        let mut page = Page::default();
        page.table(
            ["PORT", "DEVICE", "RUNTIME", "UDID", "PID", "STARTED BY", "LABEL"],
            running.iter().map(row),
        );
        page
    })
}

fn row(SandboxInfo { port, simulator, pid, started_by, label, .. }: &SandboxInfo) -> [String; 7] {
    [
        port.to_string(),
        simulator.name.clone(),
        simulator.runtime.clone(),
        simulator.udid.to_string(),
        pid.to_string(),
        started_by.to_string(),
        shorten(&label.to_string(), 40, Keep::End),
    ]
}
