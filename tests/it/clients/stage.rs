//! A make-believe Mac with a project and one client, and the conversations that a test holds there.

use std::cell::RefCell;
use std::path::PathBuf;
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;
use std::{env, fs};

use serde_json::{Value, json};

use super::CLIENTS;
use super::client::Client;
use super::model::{Model, Request};
use crate::support::{Claim, Mac, Running, Screen, until_within};

/// A client can take long to start on a busy machine.
const PATIENCE: Duration = Duration::from_secs(180);

pub struct Stage {
    pub mac: Rc<Mac>,
    pub client: Client,
    /// A nightly job's claim. Two more slots are free.
    pub taken: Claim,
    /// Where the client starts.
    pub folder: PathBuf,
    model: Model,
    variables: Vec<(&'static str, String)>,
    headless: RefCell<Option<Running>>,
    terminal: RefCell<Option<Screen>>,
}

impl Stage {
    /// After `simbroker setup` with these options, on a Mac that lends three simulators.
    pub fn new(client: Client, setup_options: &str) -> Self {
        Self::on(Mac::with_iphones(3).0, client, setup_options)
    }

    pub fn on(mac: Mac, client: Client, setup_options: &str) -> Self {
        mac.sh("git init -q app").ok();
        // A Mac's login shell moves the folder with Apple's tools to the front, as this does with the fakes.
        for profile in [".profile", ".zprofile"] {
            fs::write(mac.home.join(profile), "PATH=$HOME/bin:$PATH\n").unwrap();
        }
        let (folder, taken) = (mac.home.join("app"), mac.claim("--boot --label nightly"));
        Self::set_up(Rc::new(mac), taken, client, folder, setup_options)
    }

    /// Another client on the same Mac, in a new worktree of the project, after `setup --user`.
    pub fn beside(&self, client: Client, worktree: &str) -> Self {
        self.mac.sh(&format!("git -C app worktree add -q ../{worktree}")).ok();
        Self::set_up(Rc::clone(&self.mac), self.taken.clone(), client, self.mac.home.join(worktree), "--user")
    }

    fn set_up(mac: Rc<Mac>, taken: Claim, client: Client, folder: PathBuf, setup_options: &str) -> Self {
        let model = Model::start();
        let mut variables = client.sign_in(&mac.home, &folder, &model.url);
        // As from a terminal. A first-level bash in Codex's Linux sandbox takes itself for a remote shell, and skips
        // BASH_ENV.
        variables.extend([("SHELL", "/bin/bash".to_owned()), ("SHLVL", "1".to_owned())]);
        let (headless, terminal) = Default::default();
        let stage = Self { mac, client, taken, folder, model, variables, headless, terminal };
        let mut setup = stage.program("simbroker");
        setup.args(format!("setup --yes --client {client} {setup_options}").split_whitespace());
        finish(Running::start(&mut setup));
        stage
    }

    /// Claude Code goes by `SHELL`, and Codex by the account's entry, which changes only in this test's namespace.
    pub fn use_shell(&mut self, name: &str) {
        let shell = format!("/bin/{name}");
        let accounts = format!("root:x:0:0::{}:{shell}\n", self.mac.home.display());
        if self.client == Client::Codex {
            fs::write(self.mac.home.join("passwd"), accounts).unwrap();
            self.mac.sh("mount --bind passwd /etc/passwd").ok();
        }
        self.variables.push(("SHELL", shell));
    }

    pub fn program(&self, name: &str) -> Command {
        let path = format!("{}/bin:{}:/usr/bin:/bin", self.mac.home.display(), env::var(CLIENTS).unwrap());
        let mut command = self.mac.program(name);
        command.env("PATH", path).envs(self.variables.clone()).current_dir(&self.folder);
        command
    }

    /// Starts the client with no terminal, and a prompt for `role`.
    pub fn start(&self, arguments: &[&str], role: &'static str) -> Conversation<'_> {
        let mut client = self.program(&self.client.to_string());
        self.headless.replace(Some(Running::start(client.args(arguments).arg(format!("ROLE:{role}")))));
        self.conversation(role)
    }

    pub fn start_in_terminal(&self, role: &'static str) -> Conversation<'_> {
        let mut client = self.program(&self.client.to_string());
        client.args(self.client.interactive()).arg(format!("ROLE:{role}")).env("TERM", "xterm-256color");
        let mut screen = Screen::start(without_stdin(&client));
        screen.resize(50, 160);
        self.terminal.replace(Some(screen));
        self.conversation(role)
    }

    /// Types a line in the terminal. An Enter that came with the text would be taken for part of a paste.
    pub fn type_line(&self, line: &str) {
        // Ctrl-U first clears whatever an earlier line has left in the input.
        let with_screen =
            |act: &dyn Fn(&mut Screen) -> bool| act(self.terminal.borrow_mut().as_mut().unwrap());
        self.terminal.borrow_mut().as_mut().unwrap().press(&format!("\x15\x1b[200~{line}\x1b[201~"));
        self.until("the line shows", || with_screen(&|screen| screen.text().contains(line)));
        self.terminal.borrow_mut().as_mut().unwrap().press("\r");
    }

    pub fn press(&self, keys: &str) {
        self.terminal.borrow_mut().as_mut().unwrap().press(keys);
    }

    pub fn times_shown(&self, text: &str) -> usize {
        self.terminal.borrow_mut().as_mut().map_or(0, |screen| screen.text().matches(text).count())
    }

    /// Waits for the first request of `role`.
    pub fn conversation(&self, role: &'static str) -> Conversation<'_> {
        let mut conversation = Conversation { stage: self, role, request: None };
        conversation.listen();
        conversation
    }

    pub fn await_exit(&self) {
        finish(self.headless.take().unwrap());
    }

    /// A client in a terminal stops unless what it prints is read.
    #[track_caller]
    pub fn until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        until_within(PATIENCE, what, || {
            self.terminal.borrow_mut().as_mut().map(Screen::text);
            let has_exited = self.headless.borrow_mut().as_mut().is_some_and(Running::has_exited);
            let holds = holds();
            assert!(holds || !has_exited, "the client exited before {what}");
            holds
        });
    }

    /// The claim as `list` shows it, or null once it has ended.
    pub fn listed(&self, claim: &Claim) -> Value {
        let list = self.mac.json("list");
        let mut claims = list["claims"].as_array().unwrap().iter();
        claims.find(|listed| listed["claim_id"] == claim.id).cloned().unwrap_or_default()
    }

    /// Whether simctl was asked to launch this app on any device.
    pub fn has_launched(&self, app: &str) -> bool {
        self.mac.logged("call ").iter().any(|call| call.contains("launch") && call.ends_with(app))
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if let Some(client) = self.headless.get_mut() {
            println!("The client printed:\n{}{}", client.stdout(), client.stderr());
        }
        if let Some(screen) = self.terminal.get_mut() {
            println!("The terminal shows:\n{}", screen.text());
        }
    }
}

/// Waits for a client, or a program that starts one, to succeed.
#[track_caller]
pub fn finish(mut program: Running) {
    until_within(PATIENCE, "the program exits", || program.has_exited());
    program.finish().ok();
}

/// The same command, with its stdin left for the terminal to be.
fn without_stdin(command: &Command) -> Command {
    let mut copy = Command::new(command.get_program());
    copy.args(command.get_args()).current_dir(command.get_current_dir().unwrap()).env_clear();
    copy.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    copy
}

/// The model's side of one conversation, or of one subagent.
pub struct Conversation<'a> {
    stage: &'a Stage,
    role: &'static str,
    /// The client's request, which is waiting for the model's next move.
    pub request: Option<Request>,
}

impl Conversation<'_> {
    /// Waits for the client's next request, and gives what is new in it.
    #[track_caller]
    pub fn listen(&mut self) -> String {
        self.stage.until(&format!("it asks the model as {}", self.role), || {
            self.request = self.stage.model.take_request(self.role);
            self.request.is_some()
        });
        self.news()
    }

    pub fn client(&self) -> Client {
        self.stage.client
    }

    pub fn news(&self) -> String {
        self.request.as_ref().unwrap().news()
    }

    /// Calls a tool, and doesn't wait for it.
    pub fn send(&mut self, (tool, input): (&str, Value)) {
        self.request.take().unwrap().answer(Some((tool, input)));
    }

    #[track_caller]
    pub fn call(&mut self, server: &str, tool: &str, input: Value) -> String {
        self.send((&self.stage.client.tool(server, tool), input));
        self.listen()
    }

    #[track_caller]
    pub fn shell(&mut self, command: &str) -> String {
        self.send(self.stage.client.shell(command));
        self.listen()
    }

    #[track_caller]
    pub fn claim(&mut self) -> Claim {
        claim_in(&self.call("simbroker", "claim_simulator", json!({ "boot": true })))
    }

    #[track_caller]
    pub fn claim_in_shell(&mut self) -> Claim {
        claim_in(&self.shell("simbroker claim --boot --json"))
    }

    /// Launches an app in the shell. Gives the guard's reason if that never reached the device.
    #[track_caller]
    pub fn launch(&mut self, on: &Claim) -> Result<(), String> {
        let app = format!("app.{}", uuid::Uuid::new_v4().simple());
        let result = self.shell(&format!("xcrun simctl launch {} {app}", on.udid));
        if self.stage.has_launched(&app) { Ok(()) } else { Err(result) }
    }

    pub fn end_turn(&mut self) {
        self.request.take().unwrap().answer(None);
    }
}

#[track_caller]
fn claim_in(result: &str) -> Claim {
    let first_value = |(at, _)| serde_json::Deserializer::from_str(&result[at..]).into_iter().next()?.ok();
    let claim =
        result.match_indices('{').filter_map(first_value).find(|it: &Value| it["claim_id"].is_string());
    Claim::from(&claim.unwrap_or_else(|| panic!("no claim in: {result}")))
}
