//! Finding the workspace of a request. No program is started: it takes one `stat` a folder.

use std::fs;
use std::path::Path;

use crate::error::{Code, Result};
use crate::model::{Label, Workspace};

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

/// The top folder of the git worktree that `folder` is in. There `.git` is a folder or a file.
pub fn worktree_of(folder: &Path) -> Option<Workspace> {
    let top = folder.ancestors().find(|folder| folder.join(".git").exists())?;
    Some(Workspace::trusted(top.to_string_lossy()))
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

/// Whether its folder has been deleted, so that its devices belong to nobody.
pub fn has_lapsed(workspace: &Workspace) -> bool {
    // A folder that a sandbox hides from us may well be there.
    workspace.folder().is_some_and(|folder| matches!(folder.try_exists(), Ok(false)))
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
