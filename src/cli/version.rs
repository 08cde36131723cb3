//! `simbroker version`

use serde_json::json;

use super::context::Context;
use super::output::Page;
use crate::error::Result;
use crate::store::sqlite_version;

pub fn version(context: &Context) -> Result<()> {
    let version = env!("CARGO_PKG_VERSION");
    let data = json!({ "version": version, "sqlite": sqlite_version() });
    context.out.show(&data, |_| Page::of(format!("simbroker {version}")))
}
