//! Runs a test in namespaces of its own: a network with only loopback, and processes that all end with it.

use std::env;
use std::process::Command;

/// The folder with the clients' programs.
pub const CLIENTS: &str = "SIMBROKER_TEST_CLIENTS";
const IS_INSIDE: &str = "SIMBROKER_TEST_ISOLATED";

/// Starts this same test again under `unshare`, where it then runs `test`.
pub fn run(test: impl FnOnce()) {
    if env::var_os(IS_INSIDE).is_some() {
        return test();
    }
    let clients = env::var_os(CLIENTS).expect("run these tests with .ci/clients");
    let name = std::thread::current().name().unwrap().to_owned();
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    // The shell stays as process 1, to reap what the clients leave behind.
    unshare.args(["sh", "-c", "ip link set lo up && \"$@\"; exit $?", "sh"]);
    unshare.arg(env::current_exe().unwrap()).args(["--ignored", "--exact", &name]);
    unshare
        .env_clear()
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
        .env(IS_INSIDE, "1")
        .env(CLIENTS, clients);

    let output = unshare.output().expect("unshare, from util-linux");
    let printed = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
}
