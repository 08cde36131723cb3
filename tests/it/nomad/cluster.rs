//! A Nomad server, and a client on each of three make-believe Macs.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::support::{Mac, Ran, Running, until};

/// The simulators of each Mac, by runtime. Its capacity is their number, as in client.hcl.
const RUNTIMES: [[&str; 2]; 3] =
    [["iOS-18-2", "iOS-18-2"], ["iOS-18-2", "iOS-18-2"], ["iOS-18-2", "iOS-26-0"]];
/// The index of the Mac that lends its simulators. The others make devices on demand.
const LENDER: usize = 1;
const SERVER_PORT: usize = 4646;

pub struct Cluster {
    pub nodes: Vec<Node>,
    server: Running,
    /// The server's home, from which the commands are given too.
    desk: Mac,
}

pub struct Node {
    /// `None` while it is down.
    pub client: Option<Running>,
    pub mac: Mac,
    pub id: String,
    port: usize,
}

impl Cluster {
    /// Returns once the jobs are registered and every Mac has said what it has free.
    pub fn start() -> Self {
        assert_cut_off();
        let desk = Mac::bare();
        let settings = "server {\n enabled = true\n bootstrap_expect = 1\n}";
        install(&desk, SERVER_PORT, settings);
        let server = Running::start(nomad(&desk, SERVER_PORT).args(["agent", "-config", "agent.hcl"]));
        let mut cluster = Self { nodes: Vec::new(), server, desk };
        until("the server leads", || cluster.try_run(&["node", "status"]).status == 0);

        cluster.nodes = (0..RUNTIMES.len()).map(Node::start).collect();
        for node in &mut cluster.nodes {
            let id_file = node.mac.home.join("data/client/client-id");
            until("the client has an id", || fs::metadata(&id_file).is_ok_and(|file| file.len() > 0));
            node.id = fs::read_to_string(id_file).unwrap();
        }
        until("the clients are ready", || {
            cluster.get("/v1/nodes").as_array().unwrap().iter().filter(|it| it["Status"] == "ready").count()
                == 3
        });
        cluster.register("node.nomad.hcl", &["kernel=linux"]);
        cluster.register("run.nomad.hcl", &[]);
        cluster.register("run.nomad.hcl", &["os=26"]);
        cluster.await_all_free();
        cluster
    }

    fn try_run(&self, arguments: &[&str]) -> Ran {
        Running::start(nomad(&self.desk, SERVER_PORT).args(arguments)).finish()
    }

    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> String {
        self.try_run(arguments).ok()
    }

    /// With curl, which starts many times faster than Nomad's own command.
    pub fn get(&self, path: &str) -> Value {
        self.desk.sh(&format!("curl -fsS http://127.0.0.1:{SERVER_PORT}{path}")).json()
    }

    fn register(&self, file: &str, variables: &[&str]) {
        let file = shipped(file);
        let mut arguments = vec!["job", "run", "-detach"];
        arguments.extend(variables.iter().flat_map(|variable| ["-var", variable]));
        arguments.push(file.to_str().unwrap());
        self.run(&arguments);
    }

    /// Gives the id of the new job.
    pub fn dispatch(&self, job: &str, script: &str) -> String {
        fs::write(self.desk.home.join("script.sh"), script).unwrap();
        let printed = self.run(&["job", "dispatch", "-detach", job, "script.sh"]);
        printed.lines().next().and_then(|line| line.split_once("= ")).expect("a job id").1.to_owned()
    }

    /// Each time that the job was placed, oldest first.
    pub fn placements(&self, job: &str) -> Vec<Value> {
        let mut placements = self.get(&format!("/v1/job/{job}/allocations")).as_array().unwrap().clone();
        placements.sort_by_key(|placement| placement["CreateIndex"].as_u64());
        placements
    }

    /// Waits until Nomad has nothing more to do about the job, and gives its placements.
    pub fn await_end(&self, job: &str) -> Vec<Value> {
        self.until(&format!("{job} ends"), || {
            let is_over = |it: &Value| it["ClientStatus"] == "complete" || it["ClientStatus"] == "failed";
            self.get(&format!("/v1/job/{job}"))["Status"] == "dead"
                && self.placements(job).iter().all(is_over)
                && self.is_settled(job)
        });
        self.placements(job)
    }

    /// Whether the scheduler has no plans for the job, now or later.
    pub fn is_settled(&self, job: &str) -> bool {
        let evaluations = self.get(&format!("/v1/job/{job}/evaluations"));
        evaluations
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it["Status"] != "pending" && it["Status"] != "blocked")
    }

    /// Waits until the scheduler knows this of what a Mac has free.
    pub fn await_free(&self, node: usize, free: &str) {
        let path = format!("/v1/node/{}", self.nodes[node].id);
        self.until(&format!("Mac {node} has {free} free"), || {
            self.get(&path)["Meta"]["simbroker_free"] == free
        });
    }

    pub fn await_all_free(&self) {
        self.await_free(0, "ios,ios-18,ios-18.2");
        self.await_free(1, "ios,ios-18,ios-18.2");
        self.await_free(2, "ios,ios-18,ios-18.2,ios-26,ios-26.0");
    }

    /// The Macs on which the fake `job` with this label has started, once for each start.
    pub fn starts_of(&self, label: &str) -> Vec<usize> {
        let mut starts = Vec::new();
        for (number, node) in self.nodes.iter().enumerate() {
            let uses =
                node.mac.logged("use ").into_iter().filter(|line| line.ends_with(&format!(" {label}")));
            starts.extend(uses.map(|_| number));
        }
        starts
    }

    /// Waits for a condition, and asks seldom enough to leave the cluster some of the machine.
    pub fn until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        crate::support::until_within(Duration::from_mins(5), what, || {
            let has_come = holds();
            if !has_come {
                std::thread::sleep(Duration::from_millis(250));
            }
            has_come
        });
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let clients = self.nodes.iter().filter_map(|node| node.client.as_ref());
            for agent in clients.chain([&self.server]) {
                println!("{}{}", agent.stdout(), agent.stderr());
            }
        }
    }
}

impl Node {
    fn start(number: usize) -> Self {
        let (runtimes, port) = (RUNTIMES[number], SERVER_PORT + 10 * (number + 1));
        let mac = if number == LENDER { Mac::new() } else { Mac::unconfigured() };
        for other in mac.runtimes().iter().filter(|it| !runtimes.contains(&it.key.as_str())) {
            mac.remove_runtime(&other.key);
        }
        mac.config(format!(r#"{{"capacity": {}}}"#, runtimes.len()));
        for (index, runtime) in runtimes.iter().enumerate() {
            mac.add_simulator(&format!("iPhone {index}"), runtime);
        }
        // Left to itself, a client probes the addresses of cloud providers, Consul and Vault.
        let settings = format!(
            r#"client {{
                 servers = ["127.0.0.1:{}"]
                 network_interface = "lo"
                 gc_disk_usage_threshold = 100
                 options = {{
                   "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
                   "driver.allowlist" = "raw_exec"
                 }}
               }}"#,
            SERVER_PORT + 1
        );
        install(&mac, port, &settings);
        let mut node = Self { client: None, mac, id: String::new(), port };
        node.start_client();
        node
    }

    pub fn start_client(&mut self) {
        let mut agent = nomad(&self.mac, self.port);
        agent.args(["agent", "-config", "agent.hcl", "-config"]).arg(shipped("client.hcl"));
        self.client = Some(Running::start(&mut agent));
    }
}

/// Nomad listens on ports and leaves processes behind, so it gets namespaces of its own.
fn assert_cut_off() {
    let interfaces = fs::read_to_string("/proc/net/dev").unwrap();
    let is_alone = interfaces.lines().skip(2).all(|line| line.trim_start().starts_with("lo:"));
    assert!(is_alone && !nix::unistd::geteuid().is_root(), "run this test with .ci/nomad");
}

fn shipped(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/nomad").join(file)
}

/// Puts Nomad on the Mac, with the settings of an agent that listens on `port` and the two after it.
fn install(mac: &Mac, port: usize, settings: &str) {
    let program =
        std::env::var_os("SIMBROKER_TEST_NOMAD").expect("the path of nomad, in SIMBROKER_TEST_NOMAD");
    symlink(program, mac.home.join("bin/nomad")).unwrap();
    let (data, rpc, serf) = (mac.home.join("data"), port + 1, port + 2);
    let common = format!(
        r#"name = "agent-{port}"
           data_dir = {data:?}
           bind_addr = "127.0.0.1"
           disable_update_check = true
           ports {{
             http = {port}
             rpc = {rpc}
             serf = {serf}
           }}
           advertise {{
             http = "127.0.0.1"
             rpc = "127.0.0.1"
             serf = "127.0.0.1"
           }}
           consul {{
             auto_advertise = false
             server_auto_join = false
             client_auto_join = false
           }}"#
    );
    fs::write(mac.home.join("agent.hcl"), format!("{common}\n{settings}\n")).unwrap();
}

/// A task gets its client's environment, and so talks to that client.
fn nomad(mac: &Mac, port: usize) -> Command {
    let mut command = mac.program(mac.home.join("bin/nomad"));
    command.env("NOMAD_ADDR", format!("http://127.0.0.1:{port}")).env("CHECKPOINT_DISABLE", "1");
    command
}
