//! A project to run setup in.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::support::{Mac, Ran, Running, column};

pub const EVERY_CLIENT: &str = "--client claude --client codex --client cursor";
pub const SETTINGS: &str = ".claude/settings.json";
pub const CODEX_CONFIG: &str = "../.codex/config.toml";

/// The folder `app` in a temporary home.
pub struct Project(pub Mac);

impl Project {
    pub fn new() -> Self {
        let project = Self(Mac::with_phones(1));
        fs::create_dir(project.path("")).unwrap();
        project
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.home.join("app").join(file)
    }

    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), content).unwrap();
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    pub fn json(&self, file: &str) -> Value {
        serde_json::from_str(&self.read(file)).unwrap()
    }

    pub fn entries(&self) -> usize {
        fs::read_dir(self.path("")).unwrap().count()
    }

    /// Puts a shell script on the PATH.
    pub fn install(&self, program: &str, script: &str) {
        let made = self
            .0
            .sh(&format!("cat >bin/{program} <<'END'\n#!/bin/sh\n{script}\nEND\nchmod +x bin/{program}"));
        made.ok();
    }

    /// With a PATH on which there can be no real client.
    pub fn command(&self, options: &str) -> Command {
        let mut command = self.0.command(&format!("setup {options}"));
        command.current_dir(self.path("")).env("PATH", self.0.home.join("bin"));
        command
    }

    /// Gives the files that were changed.
    #[track_caller]
    pub fn set_up(&self, options: &str) -> Vec<String> {
        changed_by(&mut self.command(&format!("--json --yes {options}")))
    }

    /// Runs setup as a person would, and gives what it printed.
    #[track_caller]
    pub fn said(&self, options: &str) -> Ran {
        let ran = Running::start(&mut self.command(&format!("--yes {options}"))).finish();
        ran.ok();
        ran
    }

    #[track_caller]
    pub fn refused(&self, options: &str, code: &str) -> String {
        Running::start(&mut self.command(&format!("--json {options}"))).finish().error(code)
    }
}

#[track_caller]
pub fn changed_by(setup: &mut Command) -> Vec<String> {
    column(&Running::start(setup).finish().json()["changes"], "file")
}
