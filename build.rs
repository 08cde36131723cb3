//! Reads the migrations now, so that the program need not.
//!
//! refinery's `embed_migrations!` parses their names at run time, with the regex crate. Its Unicode tables hold
//! half of the pointers that the loader must write at every start of simbroker.

use std::error::Error;
use std::path::PathBuf;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=migrations");
    let migrations = serde_json::to_string(&refinery::load_sql_migrations("migrations")?)?;
    Ok(std::fs::write(PathBuf::from(std::env::var("OUT_DIR")?).join("migrations.json"), migrations)?)
}
