//! Runs a test in namespaces of its own: a network with only loopback, its own mounts, and processes that
//! all end with it.

use std::env;
use std::process::Command;

const IS_INSIDE: &str = "SIMBROKER_TEST_ISOLATED";

/// Starts this same test again under `unshare`, where it then runs `test`. Of the environment it keeps only
/// `variable`, which says where the real programs are installed.
pub fn run(variable: &str, test: impl FnOnce()) {
    if env::var_os(IS_INSIDE).is_some() {
        return test();
    }
    let folder = env::var_os(variable).expect("run these tests with their script in .ci");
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
        .env(variable, folder);

    let output = unshare.output().expect("unshare, from util-linux");
    let printed = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
}
