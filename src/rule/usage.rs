//! The one test of whether a claim is in use: which running programs keep it.
//!
//! A *driver* began after the grant, and has the device's id or serial in its arguments, or the claim's id or the
//! serial in its environment. A *command* is a foreground shell command of the claim's agent. A `run` on the claim
//! is on record, and needs no search.

use std::time::Duration;

use crate::model::{Claim, Holder, Invocation, Keeper, Program, Timestamp};

/// The system keeps a start time less exactly than the clock does.
const START_ERROR: Duration = Duration::from_millis(10);

/// A claim, with what else it takes to recognise its users.
pub struct UseQuery<'a> {
    pub claim: &'a Claim,
    pub serial: Option<&'a str>,
    pub granted_at: Timestamp,
    /// When the oldest foreground command began that its agent has not seen end.
    pub in_command_since: Option<Timestamp>,
    /// Whether a program means this device by an id that is not unique, such as `p1`.
    pub means_this_device: &'a dyn Fn(&Invocation, &str) -> bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Users {
    pub driver: Option<Keeper>,
    pub command: Option<Keeper>,
}

/// `me` is the pid of the simbroker that is asking.
pub fn users(query: &UseQuery, programs: &[Program], me: i32) -> Users {
    let own_name = programs.iter().find(|it| it.process.pid == me).map(|it| it.invocation.name());
    let search = Search { query, programs, me, own_name };
    // The youngest is the tool itself, and not a shell around it.
    let youngest = |is_driver: bool| {
        let found =
            programs.iter().filter(|it| if is_driver { search.is_driver(it) } else { search.is_command(it) });
        let program = found.max_by_key(|it| (it.process.start, it.process.pid))?;
        Some(Keeper { process: program.process, program: program.invocation.name().to_owned(), is_driver })
    };
    Users { driver: youngest(true), command: youngest(false) }
}

struct Search<'a> {
    query: &'a UseQuery<'a>,
    programs: &'a [Program],
    me: i32,
    /// simbroker may have been installed under another name.
    own_name: Option<&'a str>,
}

impl<'a> Search<'a> {
    fn is_driver(&self, program: &'a Program) -> bool {
        let is_new = began_since(program, self.query.granted_at);
        // A script that claims and then becomes its test by `exec` began too early, but the claim's id is proof.
        if !is_new && self.query.claim.holder != Holder::Anonymous {
            return false;
        }
        let by_arguments = is_new && self.has_device_in_arguments(program) && !self.is_above_request(program);
        let by_environment = || {
            (self.has_claim_id(program) || (is_new && self.has_serial_in_environment(program)))
                && !self.ancestry(program).any(|it| self.is_daemon(it))
        };
        (by_arguments || by_environment())
            && !self.is_simbroker(program)
            && !program.invocation.is_watcher()
            && !self.ancestry(program).any(|it| it.invocation.is_device())
    }

    fn has_device_in_arguments(&self, program: &Program) -> bool {
        let mut ids = [self.query.claim.device.as_str()].into_iter().chain(self.query.serial);
        ids.any(|id| program.invocation.names(id) && (self.query.means_this_device)(&program.invocation, id))
    }

    fn has_claim_id(&self, program: &Program) -> bool {
        program.invocation.variables().any(|(_, value)| value == self.query.claim.id.as_str())
    }

    /// A phone of a declared class has its serial as its id.
    fn has_serial_in_environment(&self, program: &Program) -> bool {
        program.invocation.variables().any(|(name, value)| {
            let is_id = name.starts_with("ANDROID_SERIAL") && value == self.query.claim.device.as_str();
            (is_id || Some(value) == self.query.serial)
                && (self.query.means_this_device)(&program.invocation, value)
        })
    }

    /// A request names the device that it waits for, and so may the shells that started it. An agent's client,
    /// which is above its MCP server, may have the id in its prompt.
    fn is_above_request(&self, program: &Program) -> bool {
        let is_request = |it: &&Program| {
            self.is_simbroker(it)
                && (self.has_device_in_arguments(it) || it.invocation.simbroker_command() == Some("mcp"))
        };
        let requests =
            self.programs.iter().filter(|it| it.started >= program.started - START_ERROR).filter(is_request);
        // A shell's subshells have its command line.
        requests
            .flat_map(|it| self.ancestry(it))
            .any(|it| it.invocation.arguments == program.invocation.arguments)
    }

    /// A daemon keeps the environment of whoever happened to start it, and stays for hours. One that is older than
    /// the claim, such as the terminal, has nothing of it to pass on.
    fn is_daemon(&self, program: &'a Program) -> bool {
        program.leads_session && began_since(program, self.query.granted_at) && self.is_orphan(program)
    }

    /// On Linux, orphans may also go to a `run` or to the user's own systemd.
    fn is_orphan(&self, program: &'a Program) -> bool {
        let is_adopter = |it: &Program| self.is_simbroker(it) || it.invocation.name() == "systemd";
        program.parent == 1 || self.ancestry(program).nth(1).is_some_and(is_adopter)
    }

    /// Whether it is the shell, or the first program in sight, of a command that is under way. What a background task
    /// starts meanwhile has an older process of the agent's above it.
    fn is_command(&self, program: &'a Program) -> bool {
        let Claim { agent: Some(agent), agent_pid, .. } = self.query.claim else { return false };
        // macOS may hide a shell's environment, so a child of the client counts too.
        let is_agents = |it: &Program| {
            Some(it.parent) == *agent_pid
                || it.invocation.variables().any(|(_, value)| value == agent.session)
        };
        // Such a shell between the client and the program may be that of a background task.
        let is_hidden_shell = |it: &&Program| {
            ["sh", "bash", "zsh"].contains(&it.invocation.name()) && it.invocation.environment.is_empty()
        };
        let shells = || self.ancestry(program).skip(1).take_while(is_hidden_shell);
        let is_new = |since| began_since(program, since) && shells().all(|it| began_since(it, since));
        self.query.in_command_since.is_some_and(is_new)
            && is_agents(program)
            && !self.is_simbroker(program)
            && !self.is_orphan(program)
            && !self.ancestry(program).skip(1).any(is_agents)
            && !self.is_asking(program)
    }

    /// Whether it has started a request, which may be waiting for the very claim that it would keep.
    fn is_asking(&self, command: &Program) -> bool {
        let is_request = |it: &&Program| matches!(it.invocation.simbroker_command(), Some("claim" | "run"));
        self.programs
            .iter()
            .filter(is_request)
            .flat_map(|it| self.ancestry(it))
            .any(|it| it.process == command.process)
    }

    fn is_simbroker(&self, program: &Program) -> bool {
        program.process.pid == self.me
            || program.invocation.simbroker_command().is_some()
            || self.own_name == Some(program.invocation.name())
    }

    /// The program, its parent, and so on up.
    fn ancestry(&self, program: &'a Program) -> impl Iterator<Item = &'a Program> + use<'a> {
        let programs = self.programs;
        let parent = move |child: &&Program| programs.iter().find(|it| it.process.pid == child.parent);
        std::iter::successors(Some(program), parent).take(programs.len())
    }
}

fn began_since(program: &Program, time: Timestamp) -> bool {
    program.started >= time - START_ERROR
}
