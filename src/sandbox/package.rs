//! Where the declarations come from: a pinned npm package, or a folder that replaces it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;

use super::Sdk;
use super::download::sha256_hex;
use crate::host::{CancelCheck, Tool, env_path};

const NPM_LIMIT: Duration = Duration::from_mins(2);

#[derive(Clone, Debug)]
pub struct Package {
    pub sdk: Sdk,
    /// An unpacked package to use in place of the pinned one.
    pub folder: Option<PathBuf>,
}

impl Package {
    pub fn from_env(sdk: Sdk) -> Self {
        let variable = match sdk {
            Sdk::Ios => "SIMBROKER_IOS_TYPES",
            Sdk::Macos => "SIMBROKER_MACOS_BRIDGE",
        };
        Self { sdk, folder: env_path(variable) }
    }
}

pub struct Pin {
    pub spec: &'static str,
    pub sha256: &'static str,
}

impl Pin {
    pub fn of(sdk: Sdk) -> Self {
        match sdk {
            Sdk::Ios => Self {
                spec: "@nativescript/types-ios@9.1.2",
                sha256: "1c917c0945f304eae6b96d41a623c4c9c875e567d1666fa5a8fd69b0d16c2672",
            },
            Sdk::Macos => Self {
                spec: "@nativescript/macos-node-api@0.4.0",
                sha256: "fa49477022566ede234db5274ea3a2e1d0b63009db3b1b1c3bc9b8789ad554f6",
            },
        }
    }

    /// Downloads the package and unpacks it below `empty_folder`.
    pub fn fetch(&self, empty_folder: &Path, cancel: &dyn CancelCheck) -> Result<()> {
        let npm = Tool::new("npm", &["pack", "--ignore-scripts", "--loglevel=error", self.spec]);
        npm.in_folder(empty_folder).run(NPM_LIMIT, cancel)?.checked()?;
        let tarball = fs::read_dir(empty_folder)?.next().context("npm pack wrote no tarball")??;
        self.unpack(&fs::read(tarball.path())?, empty_folder)
    }

    pub fn unpack(&self, tarball: &[u8], folder: &Path) -> Result<()> {
        let actual = sha256_hex(tarball);
        ensure!(
            actual == self.sha256,
            "{} has the sha256 {actual}, not the pinned {}",
            self.spec,
            self.sha256
        );
        tar::Archive::new(GzDecoder::new(tarball))
            .unpack(folder)
            .with_context(|| format!("cannot unpack {}", self.spec))
    }
}

/// Every `.d.ts` below `folder`, in order. A package's entry point leaves out most frameworks.
pub fn declaration_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let mut unread = vec![folder.to_owned()];
    while let Some(folder) = unread.pop() {
        for entry in fs::read_dir(&folder).with_context(|| format!("cannot read {}", folder.display()))? {
            let entry = entry?;
            let name = entry.file_name();
            if entry.file_type()?.is_dir() && name != "node_modules" {
                unread.push(entry.path());
            } else if name.as_encoded_bytes().ends_with(b".d.ts") {
                files.push(entry.path());
            }
        }
    }
    ensure!(!files.is_empty(), "{} holds no .d.ts files", folder.display());
    files.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(files)
}
