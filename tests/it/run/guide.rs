//! The examples of "Many worktrees on one Mac", run in order, do what the page says.

use std::fs;

use crate::support::Mac;

const PAGE: &str = include_str!("../../../docs/worktrees.md");

fn blocks(language: &str) -> Vec<&'static str> {
    let fenced = PAGE.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[test]
#[ignore = "needs git"]
fn the_worktrees_guide_is_true() {
    let mac = Mac::new();
    for name in ["iPhone 14", "iPhone 15", "iPhone 16", "iPhone 17"] {
        mac.add_simulator(name, "iOS-18-2");
    }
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
    mac.run("provision").ok();

    next();
    let newest = "SELECT workspace FROM claim_history ORDER BY created_at DESC LIMIT 2";
    assert_eq!(mac.sql(newest), ["", "nightly"]);

    let agent = mac.claim("--device MyApp-1");
    next();
    assert_eq!(mac.end_reason(&agent), "revoked");

    let printed = mac.sh("cd search && simbroker run -- ./ui-tests {udid}").ok();
    let last_used = printed.trim().strip_prefix("ui-tests ").unwrap();
    assert!(mac.device(last_used)["workspace"].is_string());
    next();
    assert!(mac.device(last_used)["workspace"].is_null());
    assert_eq!(examples.next(), None, "an example is not tested");
}
