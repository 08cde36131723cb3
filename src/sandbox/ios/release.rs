//! The host app's bundle: a pinned release of sdkrun/host, downloaded once.

use std::fs;
use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use zip::ZipArchive;

use super::settings::text_variable;
use crate::error::{Code, Result};
use crate::home::Home;
use crate::host::{CancelCheck, Tool, env_path};
use crate::sandbox::download::{self, sha256_hex, tool_failure};

const VERSION: &str = "v0.1.0";
const RELEASES: &str = "https://github.com/sdkrun/host/releases/download";
const ARCHIVE: &str = "sdkrunhost-ios.zip";
const BUNDLE: &str = "sdkrunhost.app";
const DOWNLOAD_LIMIT: Duration = Duration::from_mins(5);
const DOWNLOAD_HINT: &str =
    "try again, set SIMBROKER_HOST_MIRROR to a mirror, or set SDKRUN_HOST_APP to a build of sdkrun/host";

pub fn bundle(home: &Home, cancel: &dyn CancelCheck) -> Result<PathBuf> {
    match env_path("SDKRUN_HOST_APP") {
        Some(bundle) if bundle.is_dir() => Ok(bundle),
        Some(other) => Err(Code::Usage
            .because(format!("SDKRUN_HOST_APP names {}, which is not a folder", other.display()))
            .hint(format!("name an unpacked {BUNDLE}, or unset it"))),
        None => {
            let fetch = |draft: &Path| {
                fetch(draft, cancel).context("can't get the host app").map_err(tool_failure(DOWNLOAD_HINT))
            };
            Ok(download::once(home, &format!("host-{VERSION}"), cancel, fetch)?.join(BUNDLE))
        }
    }
}

fn fetch(draft: &Path, cancel: &dyn CancelCheck) -> anyhow::Result<PathBuf> {
    let releases = text_variable("SIMBROKER_HOST_MIRROR").unwrap_or_else(|| RELEASES.to_owned());
    let get = |file: &str| {
        let url = format!("{}/{VERSION}/{file}", releases.trim_end_matches('/'));
        let curl = Tool::new("curl", &["-fsSL", "--max-filesize", "500M", "--output", file, "--url", &url]);
        curl.in_folder(draft).run(DOWNLOAD_LIMIT, cancel)?.checked()?;
        fs::read(draft.join(file)).with_context(|| format!("{url} is empty"))
    };
    let checksum = get(&format!("{ARCHIVE}.sha256"))?;
    let published: String = String::from_utf8_lossy(&checksum).chars().take(64).collect();
    let archive = get(ARCHIVE)?;
    let actual = sha256_hex(&archive);
    ensure!(
        actual.eq_ignore_ascii_case(&published),
        "{ARCHIVE} has the sha256 {actual}, and its published checksum is {published}"
    );
    let unpacked = draft.join("unpacked");
    ZipArchive::new(Cursor::new(archive))
        .and_then(|mut archive| archive.extract(&unpacked))
        .with_context(|| format!("can't unpack {ARCHIVE}"))?;
    ensure!(unpacked.join(BUNDLE).is_dir(), "{ARCHIVE} holds no {BUNDLE}");
    Ok(unpacked)
}
