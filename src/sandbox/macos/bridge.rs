//! The package that gives Node the macOS SDK.

use std::os::unix::fs::symlink;
use std::path::{self, Path, PathBuf};

use anyhow::Context;

use crate::error::{Code, Result};
use crate::home::Home;
use crate::host::CancelCheck;
use crate::sandbox::download::{self, tool_failure};
use crate::sandbox::package::{Package, Pin};
use crate::sandbox::sdk::Sdk;

pub const NAME: &str = "@nativescript/macos-node-api";
const BINARIES: &str = "build/RelWithDebInfo/NativeScript.apple.node";
const HINT: &str = "check that npm works, or set SIMBROKER_MACOS_BRIDGE to an unpacked copy of the package";

/// The folder of the unpacked package.
pub fn folder(home: &Home, cancel: &dyn CancelCheck) -> Result<PathBuf> {
    match Package::from_env(Sdk::Macos).folder {
        Some(folder) if folder.is_dir() => {
            Ok(path::absolute(folder).context("can't find the current folder")?)
        }
        Some(other) => Err(Code::Usage
            .because(format!("SIMBROKER_MACOS_BRIDGE names {}, which is not a folder", other.display()))
            .hint(format!("name an unpacked {NAME}, or unset it"))),
        None => {
            let pin = Pin::of(Sdk::Macos);
            download::once(home, &format!("bridge-{}", &pin.sha256[..16]), cancel, |draft| {
                install(&pin, draft, cancel)
                    .context("can't install the macOS bridge")
                    .map_err(tool_failure(HINT))
            })
        }
    }
}

fn install(pin: &Pin, draft: &Path, cancel: &dyn CancelCheck) -> anyhow::Result<PathBuf> {
    pin.fetch(draft, cancel)?;
    let package = draft.join("package");
    // The loader of 0.4.0 looks for its library under two folder names that the tarball does not have.
    // Our runner corrects the path itself, but simbroker 0.1.0 shares this folder and needs the links.
    let binaries = package.join(BINARIES);
    symlink("macos-arm64", binaries.join("macos-arm64_x86_64"))?;
    symlink("0.1.0", binaries.join("macos-arm64/NativeScript.framework/Versions/A"))?;
    Ok(package)
}
