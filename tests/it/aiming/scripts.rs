//! The stand-ins are dull: what they don't recognise reaches the real tool as it was.

use std::fs;

use super::{crowded_mac, job};
use crate::support::{Mac, assert_has};

const FOLDER: &str = "$HOME/.simbroker/simbroker-stand-ins";

/// Puts a script in front of the fakes that shows what it was given, and how it was started.
fn spy(mac: &Mac) {
    let script = r#"printf '[%s]' \"\$@\"; cat; [ -z \"\$DIE\" ] || kill \$\$; exit 7"#;
    mac.sh(&format!("mkdir spy; printf '#!/bin/sh\\n%s\\n' \"{script}\" >spy/xcrun; chmod +x spy/xcrun; cp spy/xcrun spy/xcodebuild")).ok();
}

#[test]
fn other_calls_pass_with_their_arguments_input_and_status_and_need_no_state() {
    let (mac, ..) = crowded_mac();
    spy(&mac);
    job(&mac, "", "true").ok();
    for file in ["simbroker.db", "config.json"] {
        fs::write(mac.state().join(file), "damaged").unwrap();
    }
    let setting = format!("PATH={FOLDER}:$HOME/spy:$PATH; export CLAUDE_CODE_SESSION_ID=a");
    for (call, seen) in [
        ("xcrun clang 'a b' '' '*'", "[clang][a b][][*]"),
        ("xcrun -f simctl", "[-f][simctl]"),
        ("xcrun simctl --set testing shutdown all", "[simctl][--set][testing][shutdown][all]"),
        ("xcrun simctl delete unavailable", "[simctl][delete][unavailable]"),
        ("xcodebuild test -destination generic/platform=iOS", "[test][-destination][generic/platform=iOS]"),
        ("xcodebuild test -destination platform=iOS,id=1", "[test][-destination][platform=iOS,id=1]"),
        (
            "xcodebuild test -destination platform=iOS,name=iPhone",
            "[test][-destination][platform=iOS,name=iPhone]",
        ),
    ] {
        let ran = mac.sh(&format!("{setting}; echo in | {call}"));
        assert_eq!((ran.status, ran.stdout, ran.stderr), (7, format!("{seen}in\n"), String::new()));
        assert_eq!(mac.sh(&format!("{setting}; DIE=1 exec {call}")).status, -15);
    }
    // It never passes `booted` on when it can't tell whose that is.
    let ran = mac.sh(&format!("{setting}; xcrun simctl openurl booted x"));
    assert_eq!((ran.status, ran.stdout.as_str()), (148, ""));
}

#[test]
fn they_follow_an_upgrade_and_pass_everything_once_simbroker_is_gone() {
    let (mac, ..) = crowded_mac();
    spy(&mac);
    mac.sh("mkdir old; cp bin/simbroker old/; old/simbroker run -- true; rm -r old").ok();
    let call = format!("PATH={FOLDER}:$HOME/spy:$PATH; CLAUDE_CODE_SESSION_ID=a xcrun simctl create a b");
    assert_eq!(mac.sh(&call).status, 148);
    fs::remove_file(mac.home.join("bin/simbroker")).unwrap();
    assert_eq!(mac.sh(&call).stdout, "[simctl][create][a][b]");
}

#[test]
fn a_users_own_start_up_files_are_still_read() {
    let (mac, ..) = crowded_mac();
    fs::write(mac.home.join("mine"), "PATH=$HOME/bin:$PATH; echo read mine").unwrap();
    let printed =
        mac.sh("BASH_ENV=$HOME/mine simbroker run -- simbroker run -- bash -c 'command -v xcrun'").ok();
    assert_has(&printed, &["read mine", "simbroker-stand-ins/xcrun"]);
}

#[test]
#[ignore = "needs zsh"]
fn zsh_reads_the_users_own_folder_and_still_finds_the_stand_ins() {
    let (mac, ..) = crowded_mac();
    mac.sh("mkdir z; echo 'PATH=$HOME/bin:$PATH; echo profile $ZDOTDIR' >z/.zprofile").ok();
    for naming in ["export ZDOTDIR=$HOME/z", "echo 'ZDOTDIR=$HOME/z' >.zshenv"] {
        let printed =
            mac.sh(&format!("{naming}; simbroker run -- zsh -lc 'zsh -lc \"command -v xcrun\"'")).ok();
        assert_has(&printed, &[&format!("profile {}/z\n", mac.home.display()), "simbroker-stand-ins/xcrun"]);
    }
}
