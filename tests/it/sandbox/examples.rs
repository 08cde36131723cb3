//! The examples in docs/sandbox.md.

use std::fs;

use crate::support::{Mac, Running};

fn examples(language: &str) -> Vec<&'static str> {
    let blocks = include_str!("../../../docs/sandbox.md").split("```").skip(1).step_by(2);
    let examples: Vec<_> =
        blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect();
    assert!(!examples.is_empty(), "no {language} examples");
    examples
}

#[test]
#[ignore = "needs Node and curl"]
fn the_shell_examples_run() {
    let (mac, _) = Mac::with_iphones(2);
    mac.borrow("node");
    mac.borrow("curl");
    // The agent's client is a stand-in that starts the server which it is given.
    fs::write(mac.home.join("bin/claude"), "#!/bin/sh\nshift 4; exec \"$@\"\n").unwrap();
    mac.sh("chmod +x bin/claude").ok();
    let template = mac.sandbox_command("run");
    let mut sandbox = None;
    for script in examples("sh") {
        if script == "simbroker sandbox ios\n" {
            sandbox = Some(mac.sandbox());
        } else if !script.starts_with("cargo ") {
            let script = script.replace("7331", &sandbox.as_ref().map_or(0, |it| it.port).to_string());
            let mut shell = mac.program("/bin/sh");
            shell
                .args(["-ec", &script])
                .envs(template.get_envs().filter_map(|(name, value)| Some((name, value?))));
            let printed = Running::start(&mut shell).finish().ok();
            assert!(
                script.starts_with("claude") || printed.replace(' ', "").contains(r#""ok":true"#),
                "{printed}"
            );
        }
    }
}

#[test]
#[ignore = "fetches the declarations with npm"]
fn the_check_prints_what_is_shown() {
    let mac = Mac::bare();
    for example in examples("console").into_iter().flat_map(|block| block.split("$ ").skip(1)) {
        let (command, shown) = example.split_once('\n').unwrap();
        let mut shell = mac.program("/bin/sh");
        // npm needs the user's own settings to find its registry.
        shell.envs(std::env::vars_os()).env("SIMBROKER_HOME", mac.state());
        shell.args(["-c", &format!("PATH=$PWD/bin:$PATH; {command}")]);
        assert_eq!(Running::start(&mut shell).finish().stdout, shown, "{command}");
    }
}
