//! The examples of "Work in several worktrees", run in order, do what the page says.

use std::fs;

use crate::docs::{WORKTREES, blocks, section};
use crate::support::Mac;

#[test]
#[ignore = "needs git"]
fn the_worktrees_guide_is_true() {
    let mac = Mac::unconfigured();
    let personal = mac.add_simulator("iPhone 16", "iOS-26-0");
    fs::write(mac.home.join("stand-in"), "#!/bin/sh\necho \"${0##*/} $*\"\n").unwrap();
    let set_up = "set -e; ln -s /usr/bin/git bin/; chmod +x stand-in; git init -q app; cd app
        for it in ui-tests install log-in; do cp ../stand-in $it; done; git add .
        git -c user.name=test -c user.email=test@example.invalid commit -qm start";
    mac.sh(set_up).ok();
    let mut examples = blocks(section(WORKTREES), "sh").into_iter();
    let mut next = || mac.sh(&format!("set -e; cd app\n{}", examples.next().unwrap())).ok();

    let printed = next();
    let devices: Vec<_> = printed.lines().filter_map(|line| line.strip_prefix("ui-tests ")).collect();
    let [login, search, login_again] = devices[..] else { panic!("{printed}") };
    assert!(login == login_again && login != search, "{printed}");

    let listed = next();
    let is_shown = |udid, folder| listed.lines().any(|line| line.contains(udid) && line.contains(folder));
    assert!(is_shown(login, "login") && is_shown(search, "search"), "{listed}");

    assert_eq!(next(), format!("install {login}\nui-tests {login}\n"), "only the login is skipped");

    next();
    let newest = "SELECT workspace FROM claim_history ORDER BY created_at DESC LIMIT 2";
    assert_eq!(mac.sql(newest), ["", "nightly"]);

    next();
    mac.config(r#"{"keep_devices_seconds": 0}"#);
    mac.run("gc").ok();
    assert_eq!(mac.logged("deleted"), [search]);
    assert!(!mac.logged("booted").contains(&personal));
    assert_eq!(examples.next(), None, "an example is not tested");
}
