//! The MCP server and `run` at the far end of a real SSH connection, on loopback.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{Claim, Client, Mac, Running, is_alive, until};

struct Remote {
    mac: Mac,
    port: u16,
    _sshd: Running,
}

impl Remote {
    fn start() -> Self {
        let mac = Mac::with_phones(1);
        for key in ["host_key", "user_key"] {
            let mut keygen = mac.program("/usr/bin/ssh-keygen");
            Running::start(keygen.args(["-q", "-t", "ed25519", "-N", "", "-f", key])).finish().ok();
        }
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let home = mac.home.display();
        let config = format!(
            "ListenAddress 127.0.0.1:{port}
             HostKey {home}/host_key
             AuthorizedKeysFile {home}/user_key.pub
             AuthenticationMethods publickey
             StrictModes no
             PermitUserRC no
             PidFile none
             SetEnv HOME={home} SIMBROKER_HOME={home}/.simbroker
             ClientAliveInterval 1
             ClientAliveCountMax 5
            "
        );
        fs::write(mac.home.join("sshd_config"), config).unwrap();
        let host_key = fs::read_to_string(mac.home.join("host_key.pub")).unwrap();
        fs::write(mac.home.join("known_hosts"), format!("[127.0.0.1]:{port} {host_key}")).unwrap();

        let mut sshd = Running::start(mac.program("/usr/sbin/sshd").args([
            "-D",
            "-e",
            "-f",
            &format!("{home}/sshd_config"),
        ]));
        until("sshd listens", || {
            assert!(!sshd.has_exited(), "{}", sshd.stderr());
            sshd.stderr().contains("Server listening")
        });
        Self { mac, port, _sshd: sshd }
    }

    fn simbroker(&self, arguments: &str) -> Command {
        let mut ssh = self.mac.program("/usr/bin/ssh");
        ssh.args(["-F", "/dev/null", "-T", "-i", "user_key", "-p", &self.port.to_string()]);
        ssh.args([
            "-oBatchMode=yes",
            "-oIdentitiesOnly=yes",
            "-oUserKnownHostsFile=known_hosts",
            "127.0.0.1",
        ]);
        ssh.arg(self.mac.home.join("bin/simbroker")).arg(arguments);
        ssh
    }

    /// Connects, and claims the only device.
    fn claim(&self) -> (Client, Claim) {
        let mut client = Client::connect(self.simbroker("mcp"));
        let claim =
            Claim::from(&client.call("claim_simulator", json!({ "class": "phone", "label": "far away" })));
        (client, claim)
    }
}

#[test]
#[ignore = "needs OpenSSH's client and server, and as root the folder /run/sshd"]
fn a_dropped_connection_frees_its_claims() {
    let remote = Remote::start();
    // Killed, the client closes its socket. Stopped, it falls silent, as a laptop does when it sleeps.
    for drop_by in [Signal::SIGKILL, Signal::SIGSTOP] {
        let (client, claim) = remote.claim();
        assert!(remote.mac.refused("claim --class phone", "busy").contains("far away"));
        client.server.signal(drop_by);
        until("the claim ends", || !remote.mac.end_reason(&claim).is_empty());
        assert_eq!(remote.mac.end_reason(&claim), "server_exit");
    }
    assert_eq!(remote.mac.claim("--class phone").udid, "p1");
}

#[test]
#[ignore = "needs OpenSSH's client and server, and as root the folder /run/sshd"]
fn a_run_whose_client_has_died_leaves_the_queue_or_ends_its_job() {
    let remote = Remote::start();
    let mac = &remote.mac;
    mac.install("bin/tool");
    let run = |label| {
        let command = format!("run --class phone -- sh -c '~/bin/tool {label} 0 p1; echo done'");
        Running::start(&mut remote.simbroker(&command))
    };
    let working = run("first");
    until("the job is at work", || !mac.logged("started first").is_empty());
    let waiting = run("second");
    until("the second waits", || waiting.stderr().contains("waiting at position"));
    waiting.kill();
    until("it has left the queue", || mac.json("list")["waiters"] == json!([]));
    working.kill();
    mac.claim("--class phone --wait=forever");
    assert!(!is_alive(mac.logged("started first")[0].parse().unwrap()));
    assert_eq!(mac.logged("started").len(), 1);
}
