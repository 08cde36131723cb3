//! The arguments that `run` and `verify` share.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use crate::error::{Code, Result};
use crate::sandbox::{MAX_CODE_BYTES, Sdk, SourceCode};

#[derive(clap::Args)]
pub struct SnippetArgs {
    /// The snippet's file, or - for stdin
    file: PathBuf,
    /// For ios, a snippet is the body of an async function; for macos, an ES module
    #[arg(long, value_enum, default_value_t)]
    pub platform: Sdk,
}

impl SnippetArgs {
    pub fn read(&self) -> Result<SourceCode> {
        let mut bytes = Vec::new();
        let mut read = |input: &mut dyn Read| input.take(MAX_CODE_BYTES as u64 + 1).read_to_end(&mut bytes);
        let read = if self.file.as_os_str() == "-" {
            read(&mut io::stdin())
        } else {
            File::open(&self.file).and_then(|mut file| read(&mut file))
        };
        read.map_err(|cause| {
            Code::Usage
                .because(format!("can't read {}: {cause}", self.file.display()))
                .hint("name a file, or - for stdin")
        })?;
        SourceCode::from_utf8(bytes)
    }
}
