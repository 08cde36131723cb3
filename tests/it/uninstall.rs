//! The steps of docs/install.md leave nothing behind. `.ci/archive` runs those that install.

use crate::support::Mac;
use crate::workspaces::scene::{visit, worktree};

#[test]
#[ignore = "needs jq"]
fn uninstalling_leaves_only_what_was_there_before() {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/install.md")).unwrap();
    let steps = page.rsplit_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
    for environment in ["", "export XDG_STATE_HOME=$HOME/xdg"] {
        let mac = Mac::unconfigured();
        std::fs::remove_dir_all(mac.state()).unwrap();
        mac.install_sdk("Library/Android/sdk");
        mac.add_avd("Pixel", 35);
        let persons = mac.add_simulator("Mine", "iOS-18-2");
        let sh = |script: &str| {
            mac.sh(&format!("set -e; PATH=~/.local/bin:$PATH:/usr/bin; {environment}\n{script}")).ok()
        };
        sh(&format!("xcrun simctl boot {persons}; mkdir -p .codex; echo '# mine' >.codex/config.toml"));
        worktree(&mac, "login");
        let files = || {
            sh("find . ! -type d ! -path './.fake/*' ! -path ./bin/simbroker | sort; cat .codex/config.toml")
        };
        let before = files();

        sh(
            "mkdir -p .local/bin; cp -P bin/simbroker .local/bin; simbroker man .local/share/man/man1; simbroker list",
        );
        sh("simbroker setup --user --yes --client claude --client codex --client cursor");
        visit(&mac, "login", "--boot");
        sh("simbroker run --need ios --need android -- true");
        mac.config(r#"{"provision": [{"name": "App", "type": "iPhone 15"}], "android_keep_emulator_on_release": true}"#);
        sh("simbroker provision; simbroker run --need ios --need android -- true");
        assert_eq!((mac.simulators().len(), mac.consoles().len()), (4, 1));

        sh(steps);
        assert_eq!(files(), before, "{environment}");
        assert_eq!((mac.is_booted(&persons), mac.consoles().len()), (true, 0));
    }
}
