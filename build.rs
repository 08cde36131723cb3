//! Notes the commit, and reads the migrations now, so that the program need not.
//!
//! refinery's `embed_migrations!` parses their names at run time, with the regex crate. Its Unicode tables hold
//! half of the pointers that the loader must write at every start of simbroker.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rustc-env=SIMBROKER_COMMIT={}", commit().unwrap_or_default());
    println!("cargo::rerun-if-changed=migrations");
    let migrations = serde_json::to_string(&refinery::load_sql_migrations("migrations")?)?;
    Ok(std::fs::write(PathBuf::from(std::env::var("OUT_DIR")?).join("migrations.json"), migrations)?)
}

fn commit() -> Option<String> {
    // `cargo package` writes this file.
    if let Ok(packaged) = std::fs::read(".cargo_vcs_info.json") {
        let packaged: serde_json::Value = serde_json::from_slice(&packaged).ok()?;
        return packaged["git"]["sha1"].as_str().map(str::to_owned);
    }
    // git would also find another project's repository around a copy of the source.
    if !Path::new(".git").exists() {
        return None;
    }
    // One of these changes with each commit or checkout. To name a missing one would have cargo build anew every time.
    let records =
        ["HEAD", "logs/HEAD", "reftable"].into_iter().filter_map(|name| rev_parse(&["--git-path", name]));
    for record in records.filter(|path| Path::new(path).exists()) {
        println!("cargo::rerun-if-changed={record}");
    }
    rev_parse(&["HEAD"])
}

fn rev_parse(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").arg("rev-parse").args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
