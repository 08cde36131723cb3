//! Reading `config.json` from disk.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::parse;
use super::settings::Config;
use crate::error::{Code, Result};

const MAX_BYTES: u64 = 1 << 20;

impl Config {
    /// Reads the file. Only a file that is absent gives the defaults, since they may widen the pool.
    pub fn load(path: &Path) -> Result<Self> {
        let refuse = |cause: String| {
            Code::Config
                .because(format!("{}{cause}", path.display()))
                .hint("fix the file, then check it with `simbroker doctor`")
        };
        let mut bytes = Vec::new();
        match File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)) {
            Ok(length) if length as u64 > MAX_BYTES => {
                return Err(refuse(": larger than the limit of 1 MiB".into()));
            }
            Ok(_) => {}
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && !path.is_symlink() => {
                return Ok(Self::default());
            }
            Err(cause) => return Err(refuse(format!(": {cause}"))),
        }
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let mut config = parse::parse(&text).map_err(|fault| refuse(format!(":{fault}")))?;
        for note in &mut config.unknown {
            *note = format!("{}:{note}", path.display());
        }
        Ok(config)
    }
}
