//! Sandboxes whose host app is a fake, and answers at once.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use ureq::http::{Request, Response};

use super::{Mac, Ran, Running, until};

const MACOS_TYPES: &str = "declare class NSHost { static name: string } declare const NSScreen: any";

/// A running `simbroker sandbox ios`.
pub struct Sandbox {
    pub process: Running,
    pub port: u16,
    pub udid: String,
    /// Keeps its connections open.
    agent: ureq::Agent,
}

impl Mac {
    /// `simbroker sandbox …` on any free port, with stand-ins for all that it would download.
    pub fn sandbox_command(&self, arguments: &str) -> Command {
        let stand_ins = [
            ("SDKRUN_HOST_APP", "sdkrunhost.app", "Info.plist", "local"),
            (
                "SIMBROKER_IOS_TYPES",
                "types",
                "Kit.d.ts",
                include_str!("../../../src/sandbox/verify/tests/ios.d.ts"),
            ),
            ("SIMBROKER_MACOS_BRIDGE", "bridge", "index.js", include_str!("../../fakes/bridge.js")),
            ("SIMBROKER_MACOS_BRIDGE", "bridge", "package.json", r#"{"type":"module","main":"index.js"}"#),
            ("SIMBROKER_MACOS_BRIDGE", "bridge", "Kit.d.ts", MACOS_TYPES),
        ];
        let mut command = self.command(&format!("sandbox {arguments}"));
        for (variable, folder, file, content) in stand_ins {
            let folder = self.home.join(folder);
            if !folder.join(file).exists() {
                fs::create_dir_all(&folder).unwrap();
                fs::write(folder.join(file), content).unwrap();
            }
            command.env(variable, folder);
        }
        command.env("SIMBROKER_HOST_MIRROR", format!("file://{}", self.home.join("no-mirror").display()));
        if !arguments.starts_with("run") {
            command.env("SDKRUN_IOS_PORT", "0");
        }
        command
    }

    /// Starts `sandbox ios`, and returns once its host app is connected.
    pub fn sandbox(&self) -> Sandbox {
        Sandbox::start(&mut self.sandbox_command("ios --json"))
    }

    /// A command that has `code` as its stdin.
    pub fn snippet_command(&self, arguments: &str, code: impl AsRef<[u8]>) -> Command {
        let file = tempfile::NamedTempFile::new_in(&self.home).unwrap();
        fs::write(&file, code).unwrap();
        let mut command = self.sandbox_command(arguments);
        command.stdin(file.reopen().unwrap());
        command
    }

    pub fn snippet(&self, arguments: &str, code: impl AsRef<[u8]>) -> Ran {
        Running::start(&mut self.snippet_command(arguments, code)).finish()
    }

    /// The pid of each host app that has been launched on a simulator.
    pub fn host_apps(&self, udid: &str) -> Vec<u32> {
        self.logged(&format!("launched {udid} ")).iter().map(|pid| pid.parse().unwrap()).collect()
    }

    /// Puts a real program, from the tests' own PATH, on this Mac's.
    pub fn borrow(&self, program: &str) {
        let path = std::env::var_os("PATH").unwrap();
        let found =
            std::env::split_paths(&path).map(|folder| folder.join(program)).find(|file| file.is_file());
        let found: PathBuf = found.unwrap_or_else(|| panic!("this test needs {program}"));
        std::os::unix::fs::symlink(found, self.home.join("bin").join(program)).unwrap();
    }
}

impl Sandbox {
    /// `command` must have `--json`.
    pub fn start(command: &mut Command) -> Self {
        let mut process = Running::start(command);
        until("the sandbox is ready", || process.stdout().ends_with('\n') || process.has_exited());
        let ready: Value =
            serde_json::from_str(&process.stdout()).unwrap_or_else(|_| panic!("{}", process.stderr()));
        let udid = ready["simulator"]["udid"].as_str().unwrap().to_owned();
        let port = ready["port"].as_u64().unwrap() as u16;
        let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
        Self { process, port, udid, agent }
    }

    /// `route` is a method and a path, such as `GET /status`.
    pub fn request(&self, route: &str, headers: &[(&str, &str)], body: &str) -> Response<String> {
        let (method, path) = route.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(format!("http://127.0.0.1:{}{path}", self.port));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let response = match body {
            "" => self.agent.run(request.body(()).unwrap()),
            _ => self.agent.run(request.body(body).unwrap()),
        };
        response.unwrap().map(|mut body| body.read_to_string().unwrap())
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(self.request("GET /status", &[], "").body()).unwrap()
    }

    /// `POST /run`, with the HTTP status.
    pub fn post(&self, body: Value) -> (u16, Value) {
        let response = self.request("POST /run", &[("content-type", "application/json")], &body.to_string());
        (response.status().as_u16(), serde_json::from_str(response.body()).unwrap())
    }

    #[track_caller]
    pub fn run(&self, code: &str) -> Value {
        let (status, outcome) = self.post(json!({ "code": code }));
        assert_eq!(status, 200, "{outcome}");
        outcome
    }
}
