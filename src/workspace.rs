//! Finding the workspace of a request. No program is started: it takes one `stat` a folder.

use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{Code, Result};
use crate::host;
use crate::model::{Label, Timestamp, Workspace, WorkspaceId};

const VARIABLE: &str = "SIMBROKER_WORKSPACE";

/// The workspace that is `named`, else the one that the environment names, else the git worktree
/// that this process is in.
pub fn find(named: Option<Workspace>) -> Result<Option<Workspace>> {
    find_from(std::env::current_dir().ok().as_deref(), named)
}

/// The same for a caller that works in `folder`, which is also where a relative path that it names begins.
pub fn find_from(folder: Option<&Path>, named: Option<Workspace>) -> Result<Option<Workspace>> {
    let base = folder.filter(|_| named.is_some()).unwrap_or(Path::new("."));
    match named.map_or_else(from_environment, |named| Ok(Some(named)))? {
        Some(key) if key.as_str() == "none" => Ok(None),
        Some(key) => Ok(Some(resolve(key, base))),
        None => Ok(folder.and_then(worktree_of)),
    }
}

/// The top folder of the git worktree or jj workspace that `folder` is in.
pub fn worktree_of(folder: &Path) -> Option<Workspace> {
    let top = folder.ancestors().find(|folder| marker_in(folder).is_some())?;
    Some(Workspace::trusted(top.to_string_lossy()))
}

/// What makes a folder the top of a worktree. In a linked git worktree, `.git` is a file.
fn marker_in(folder: &Path) -> Option<PathBuf> {
    [".git", ".jj"].into_iter().map(|name| folder.join(name)).find(|marker| marker.exists())
}

/// The workspace as it is now. A worktree goes by its marker, since a new one can be made in the old folder.
pub fn identify(name: &Workspace) -> WorkspaceId {
    let stamp = |folder: &Path| host::file_stamp(marker_in(folder).as_deref().unwrap_or(folder));
    WorkspaceId { stamp: name.folder().and_then(stamp), name: name.clone() }
}

/// The folder whose `.simbroker.json` applies. A workspace that is only a key goes by the working folder.
pub fn project_folder(workspace: Option<&Workspace>) -> Option<PathBuf> {
    let here = || worktree_of(&std::env::current_dir().ok()?)?.folder().map(Path::to_owned);
    workspace.and_then(Workspace::folder).map(Path::to_owned).or_else(here)
}

/// The branch that its worktree has checked out, if it is on one.
pub fn branch_of(workspace: &Workspace) -> Option<Label> {
    let folder = workspace.folder()?;
    let mut git = folder.join(".git");
    // In a linked worktree, `.git` is a file that names the real folder.
    if git.is_file() {
        git = folder.join(fs::read_to_string(git).ok()?.strip_prefix("gitdir:")?.trim());
    }
    let head = fs::read_to_string(git.join("HEAD")).ok()?;
    // A repository in the reftable format keeps only the placeholder `.invalid` here.
    head.strip_prefix("ref: refs/heads/").map(str::trim).filter(|name| *name != ".invalid")?.parse().ok()
}

/// Whether its folder is missing, or has another worktree in it now.
pub fn is_gone(id: &WorkspaceId) -> bool {
    let Some(folder) = id.name.folder() else { return false };
    // A folder that a sandbox hides from us may well be there.
    match folder.join(".git").try_exists() {
        Err(cause) if cause.kind() == std::io::ErrorKind::PermissionDenied => false,
        _ if !folder.is_dir() => true,
        _ => id.stamp.is_some() && identify(&id.name).stamp != id.stamp,
    }
}

/// A time by which the workspace had gone, if it has, and if the `volume` that it was on is still mounted.
/// The folder that it was in changed when it went, and maybe later too.
pub fn gone_by(id: &WorkspaceId, volume: Option<&Path>) -> Option<Timestamp> {
    let is_mounted = |volume: &Path| host::mount_point(volume).is_some_and(|it| it == volume);
    (is_gone(id) && volume.is_none_or(is_mounted)).then(|| host::last_change_near(id.name.folder()?))?
}

/// Those of the workspaces, each with its volume, that have gone.
pub fn gone_among(known: Vec<(WorkspaceId, Option<PathBuf>)>) -> Vec<WorkspaceId> {
    known
        .into_iter()
        .filter(|(id, volume)| gone_by(id, volume.as_deref()).is_some())
        .map(|(id, _)| id)
        .collect()
}

/// Whether the environment names a workspace, or says that there is none.
pub fn is_named() -> bool {
    host::env_path(VARIABLE).is_some()
}

fn from_environment() -> Result<Option<Workspace>> {
    let Some(key) = std::env::var_os(VARIABLE).filter(|key| !key.is_empty()) else { return Ok(None) };
    match key.to_string_lossy().parse() {
        Ok(key) => Ok(Some(key)),
        Err(cause) => Err(Code::Usage
            .because(format!("{VARIABLE}: {cause}"))
            .hint("unset it, or set it to a short name")),
    }
}

/// A folder is one workspace however its path is spelled. A key such as `feature/login` is only a name.
fn resolve(key: Workspace, base: &Path) -> Workspace {
    let path = Path::new(key.as_str());
    let is_path = path.is_absolute() || path.starts_with(".") || path.starts_with("..");
    match is_path.then(|| base.join(path).canonicalize()) {
        Some(Ok(folder)) => Workspace::trusted(folder.to_string_lossy()),
        _ => key,
    }
}
