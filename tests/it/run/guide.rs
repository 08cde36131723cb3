//! The examples of "Many worktrees on one Mac", run in order, do what the page says.

use std::fs;

use crate::support::{Mac, assert_has};

const PAGE: &str = include_str!("../../../docs/worktrees.md");

fn blocks(language: &str) -> Vec<&'static str> {
    let fenced = PAGE.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[test]
#[ignore = "needs git"]
fn the_worktrees_guide_is_true() {
    let mac = Mac::unconfigured();
    let personal = mac.add_simulator("iPhone 16", "iOS-26-0");
    mac.config(blocks("jsonc")[0]);
    fs::write(mac.home.join("stand-in"), "#!/bin/sh\necho \"${0##*/} $*\"\n").unwrap();
    let set_up =
        "set -e; ln -s /usr/bin/git bin/; chmod +x stand-in; cp stand-in bin/npx; git init -q app; cd app
        for it in ui-tests install log-in install-and-log-in; do cp ../stand-in $it; done; git add .
        git -c user.name=test -c user.email=test@example.invalid commit -qm start";
    mac.sh(set_up).ok();
    let mut examples = blocks("sh").into_iter();
    let mut next = || mac.sh(&format!("set -e; cd app\n{}", examples.next().unwrap())).ok();

    let printed = next();
    let devices: Vec<_> = printed.lines().filter_map(|line| line.strip_prefix("ui-tests ")).collect();
    let [login, search, login_again] = devices[..] else { panic!("{printed}") };
    assert!(login == login_again && login != search, "{printed}");

    let listed = next();
    let is_shown = |udid, folder| listed.lines().any(|line| line.contains(udid) && line.contains(folder));
    assert!(is_shown(login, "login") && is_shown(search, "search"), "{listed}");

    assert_eq!(next(), format!("install {login}\nui-tests {login}\n"), "only the login is skipped");

    assert!(next().starts_with(&format!("install-and-log-in {search}\nui-tests {search}\n")));
    assert_eq!(
        mac.sql("SELECT count(*), count(ended_at) FROM claim_history"),
        ["5|5"],
        "one claim served both"
    );

    assert_eq!(next(), format!("npx expo run:ios --device {login} --port 8082\n"));

    mac.config(blocks("jsonc")[1]);
    let agents = ["login", "search"].map(|folder| mac.claim(&format!("--workspace ./{folder}")));
    assert_has(&mac.refused("claim --workspace ./app", "busy"), &["too little memory"]);
    agents.iter().for_each(|claim| mac.release(claim));

    next();
    let newest = "SELECT workspace FROM claim_history ORDER BY created_at DESC LIMIT 2";
    assert_eq!(mac.sql(newest), ["", "nightly"]);

    let agent = mac.claim("--workspace ./login");
    next();
    assert_eq!(mac.end_reason(&agent), "revoked");

    next();
    mac.config(r#"{"keep_devices_seconds": 0}"#);
    mac.run("gc").ok();
    assert_eq!(mac.logged("deleted"), [search]);
    assert!(!mac.logged("booted").contains(&personal));
    assert_eq!(examples.next(), None, "an example is not tested");
}
