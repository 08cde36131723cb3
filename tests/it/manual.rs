//! Shell completions and man pages.

use std::fs;

use crate::support::{Mac, Running, assert_has};

#[test]
fn bash_completes_commands_options_and_values() {
    let mac = Mac::bare();
    let complete = |line: &str| {
        let script = r#"eval "$(simbroker completions bash)"
            COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
            _simbroker simbroker "${COMP_WORDS[COMP_CWORD]}" "${COMP_WORDS[COMP_CWORD - 1]}"
            echo "${COMPREPLY[@]}""#;
        Running::start(mac.program("/bin/bash").args(["-c", script, "bash"]).args(line.split(' ')))
            .finish()
            .ok()
    };
    assert_eq!(complete("simbroker rel"), "release\n");
    assert_eq!(complete("simbroker claim --tt"), "--ttl\n");
    assert_eq!(complete("simbroker setup --client c"), "claude codex cursor copilot\n");
}

#[test]
fn other_shells_get_every_commands_options() {
    let mac = Mac::bare();
    for shell in ["zsh", "fish"] {
        assert_has(&mac.run(&format!("completions {shell}")).ok(), &["no-boot", "dry-run"]);
    }
    assert_has(&mac.refused("completions tcsh", "usage"), &["tcsh", "zsh"]);
}

#[test]
fn there_is_a_man_page_for_each_command() {
    let mac = Mac::bare();
    mac.run("man share/man1").ok();
    let page = |name: &str| fs::read_to_string(mac.home.join("share/man1").join(name)).unwrap();
    assert_has(&page("simbroker.1"), &[".TH simbroker 1", r"simbroker\-claim(1)", "Exit status"]);
    assert_has(&page("simbroker-claim.1"), &[r"\-\-ttl", r"simbroker claim \-\-boot"]);
    assert_has(&mac.refused("man share/man1/simbroker.1", "usage"), &["can't write the man pages"]);
}
