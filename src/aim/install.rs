//! The stand-ins' scripts in the state folder, and putting them first on the PATH of a job or an agent's shell.
//!
//! A login shell moves the system's folders to the front again. So the folder also has start-up files for zsh and
//! bash, which read the user's own and then put it first once more.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::error::{Code, Result};
use crate::home::{self, Home};
use crate::host::{STAND_IN_FOLDER, env_path, find_on_path};

/// Each variable that names start-up files, the one in which the user's own value is kept, and our file.
pub const CHAINED: [(&str, &str, &str); 2] =
    [("ZDOTDIR", "SIMBROKER_ZDOTDIR", ""), ("BASH_ENV", "SIMBROKER_BASH_ENV", "bash_env")];
const ZSH_FILES: [&str; 5] = [".zshenv", ".zprofile", ".zshrc", ".zlogin", ".zlogout"];

/// It is a script and no link, since `arch -arm64e`, which Flutter uses, refuses to run a plain arm64 program.
const SCRIPT: &str = r#"#!/bin/sh
# simbroker @VERSION@ wrote this stand-in, and writes it again as needed.
simbroker_tool=${0##*/}
case "$simbroker_tool $*" in
    *simctl* | *xcodebuild* | *xcdevice* | *xctrace*)
        simbroker_program=@PROGRAM@
        [ -x "$simbroker_program" ] || simbroker_program=$(command -v simbroker)
        [ -z "$simbroker_program" ] || exec "$simbroker_program" stand-in @HOME@ "$simbroker_tool" "$@"
        ;;
esac
set -f
IFS=:
for simbroker_folder in $PATH; do
    case $simbroker_folder in */@FOLDER@ | */@FOLDER@/) continue ;; esac
    if [ -f "${simbroker_folder:-.}/$simbroker_tool" ] && [ -x "${simbroker_folder:-.}/$simbroker_tool" ]; then
        exec "${simbroker_folder:-.}/$simbroker_tool" "$@"
    fi
done
echo "$simbroker_tool: command not found" >&2
exit 127
"#;

pub struct StandIns {
    home: Home,
    folder: PathBuf,
}

/// A path to this program that outlasts an upgrade, as a package manager's link on the PATH does.
pub fn own_program() -> PathBuf {
    let running = std::env::current_exe().unwrap_or_else(|_| "simbroker".into());
    find_on_path("simbroker")
        .filter(|it| it.is_absolute() && home::is_same_file(it, &running))
        .unwrap_or(running)
}

fn quoted(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}

impl StandIns {
    pub fn of(home: &Home) -> Self {
        Self { home: home.clone(), folder: home.folder().join(STAND_IN_FOLDER) }
    }

    /// Without Apple's tools, a stand-in would only make scripts believe that they are there.
    pub fn are_needed() -> bool {
        find_on_path("xcrun").is_some()
    }

    pub fn are_installed(&self) -> bool {
        self.folder.is_dir()
    }

    /// Writes the files, unless they are up to date.
    pub fn install(&self) -> Result<()> {
        if self.folder.to_str().is_none_or(|path| path.contains(':')) {
            return Err(Code::Config
                .because(format!(
                    "{} can't be on a PATH, which takes only UTF-8 with no colon",
                    self.folder.display()
                ))
                .hint("set SIMBROKER_HOME to a link with a plainer path, or pass --no-aim"));
        }
        let script = SCRIPT
            .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
            .replace("@FOLDER@", STAND_IN_FOLDER)
            .replace("@HOME@", &quoted(self.home.folder()))
            .replace("@PROGRAM@", &quoted(&own_program()));
        if fs::read_to_string(self.folder.join("xcrun")).is_ok_and(|written| written == script) {
            return Ok(());
        }
        self.home.create()?;
        home::create_private(&self.folder)?;
        let (folder, put_first) = (quoted(&self.folder), self.put_first());
        for name in ZSH_FILES {
            // macOS names the history file after ZDOTDIR, before the user's own files are read.
            let text = format!(
                "ZDOTDIR=${{SIMBROKER_ZDOTDIR:-$HOME}}\n\
                 [ \"${{HISTFILE:-}}\" != {folder}/.zsh_history ] || HISTFILE=$ZDOTDIR/.zsh_history\n\
                 [ ! -r \"$ZDOTDIR/{name}\" ] || . \"$ZDOTDIR/{name}\"\n\
                 export SIMBROKER_ZDOTDIR=\"${{ZDOTDIR:-$HOME}}\" ZDOTDIR={folder}\n{put_first}\n"
            );
            self.write(name, &text)?;
        }
        let read_own = r#"[ ! -r "${SIMBROKER_BASH_ENV:-}" ] || . "$SIMBROKER_BASH_ENV""#;
        self.write("bash_env", &format!("{read_own}\n{put_first}\n"))?;
        // `xcrun` comes last, since it shows that all are there.
        self.write("xcodebuild", &script).and_then(|()| self.write("xcrun", &script))
    }

    /// Another process runs the old file or the new, and never a part.
    fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.folder.join(name);
        let write = || {
            let mut draft = tempfile::Builder::new()
                .permissions(Permissions::from_mode(0o700))
                .tempfile_in(&self.folder)?;
            draft.write_all(text.as_bytes())?;
            Ok(draft.into_temp_path().persist(&path)?)
        };
        write().map_err(|cause| home::failure("write", &path, &cause))
    }

    fn put_first(&self) -> String {
        format!("case $PATH in {0}:*) ;; *) PATH={0}:$PATH ;; esac", quoted(&self.folder))
    }

    /// The value of one of the [`CHAINED`] variables.
    pub fn start_up_path(&self, file: &str) -> PathBuf {
        if file.is_empty() { self.folder.clone() } else { self.folder.join(file) }
    }

    /// Whether that is the value of this or another state folder's.
    pub fn is_start_up_path(value: &Path) -> bool {
        value.ancestors().take(2).any(|folder| folder.ends_with(STAND_IN_FOLDER))
    }

    /// What to set for a job.
    pub fn variables(&self) -> Vec<(&'static str, OsString)> {
        let mut path = self.folder.clone().into_os_string();
        path.extend([":".into(), std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into())]);
        let mut variables = vec![("PATH", path)];
        for (name, keeper, file) in CHAINED {
            variables.extend(
                env_path(name).filter(|own| !Self::is_start_up_path(own)).map(|own| (keeper, own.into())),
            );
            variables.push((name, self.start_up_path(file).into()));
        }
        variables
    }

    /// The same as a script for Claude Code, which runs it before each command. The trap outlasts another hook's
    /// script that sets the whole PATH.
    pub fn as_script(&self) -> String {
        let mut script = String::new();
        for (name, keeper, file) in CHAINED {
            let ours = quoted(&self.start_up_path(file));
            script += &format!(
                "case ${{{name}:-}} in '' | */{STAND_IN_FOLDER}*) ;; *) export {keeper}=\"${name}\" ;; esac\n\
                 export {name}={ours}\n"
            );
        }
        format!("{script}{0}\ntrap {1} DEBUG\n", self.put_first(), quoted(Path::new(&self.put_first())))
    }
}
