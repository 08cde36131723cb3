//! The manual is true: its examples run, and its reference is the help.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Mac, assert_has};

/// The pages whose examples need only the usual make-believe Mac.
const PAGES: &[&str] = &[
    "README.md",
    "docs/scripts.md",
    "docs/pool.md",
    "docs/configuration.md",
    "docs/guard.md",
    "docs/sql.md",
    "docs/troubleshooting.md",
    "docs/ci.md",
];

fn path(page: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(page)
}

fn examples(language: &str) -> Vec<String> {
    let opening = format!("{language}\n");
    let in_page = |page| {
        let text = fs::read_to_string(path(page)).unwrap();
        text.split("```")
            .skip(1)
            .step_by(2)
            .filter_map(|block| block.strip_prefix(&opening))
            .map(String::from)
            .collect::<Vec<_>>()
    };
    let examples: Vec<_> = PAGES.iter().copied().flat_map(in_page).collect();
    assert!(!examples.is_empty(), "no {language} examples");
    examples
}

/// A developer's Mac. Their own tools are stand-ins that note their arguments, and refuse an empty or unfilled one.
fn developers_mac() -> Mac {
    let mac = Mac::with_avds(&["Pixel"]);
    mac.install("bin/xcrun");
    for (name, runtime) in [("iPhone 16", "iOS-18-2"), ("iPad Air", "iOS-26-0"), ("iPhone 15", "iOS-17-5")] {
        mac.add_simulator(name, runtime);
    }
    mac.config(r#"{"devices": {"port": ["8082"]}}"#);
    let stand_in = "#!/bin/sh\nfor word; do case $word in ''|null|*{udid*|*{serial*) exit 9; esac; done\necho \"ran $*\"\n";
    fs::write(mac.home.join("stand-in"), stand_in).unwrap();
    let tools = "ui-tests gradlew bin/xcodebuild bin/maestro bin/npx bin/adb bin/launchctl";
    mac.sh(&format!("for tool in {tools}; do cp stand-in $tool; chmod +x $tool; done; mkdir -p .cargo/bin; cp -P bin/simbroker .cargo/bin")).ok();
    for tool in ["jq", "sqlite3", "id", "xargs"] {
        mac.sh(&format!("ln -s /usr/bin/{tool} bin/")).ok();
    }
    mac
}

fn needs_other_programs(script: &str) -> bool {
    script.contains("jq ") || script.contains("sqlite3 ")
}

#[test]
fn the_shell_examples_run() {
    let cron = examples("crontab").into_iter().map(|line| line.splitn(6, ' ').last().unwrap().to_owned());
    let ci =
        examples("yaml").into_iter().map(|workflow| workflow.split_once("- run: ").unwrap().1.to_owned());
    let scripts = examples("sh").into_iter().chain(cron).chain(ci);
    for script in scripts.filter(|script| !script.starts_with("cargo ") && !needs_other_programs(script)) {
        let ran = developers_mac().sh(&format!("set -e\n{script}"));
        assert_eq!(ran.status, 0, "{script}\n{ran:#?}");
    }
}

#[test]
#[ignore = "needs jq and sqlite3"]
fn the_examples_with_jq_and_sqlite3_run() {
    let mac = developers_mac();
    let held = mac.claim("--device 'iPhone 15' --label on-show");
    let scripts = examples("sh").into_iter().filter(|script| needs_other_programs(script));
    let printed: String = scripts.map(|script| mac.sh(&format!("set -e\n{script}")).ok()).collect();
    let used = mac.sql("SELECT udid FROM claim_history WHERE end_reason = 'released'").remove(0);
    assert_has(&printed, &[&format!("ran {used}"), &format!("│ {} │ on-show", held.device)]);
}

#[test]
fn the_configs_load_and_the_queries_answer() {
    let mac = developers_mac();
    let holder = mac.holder();
    mac.claim(&format!("--boot --pid {}", holder.pid()));
    holder.kill();
    for config in examples("jsonc") {
        mac.config(&config);
        let ran = mac.run("list");
        assert_eq!((ran.status, ran.stderr.as_str()), (0, ""), "{config}");
    }
    for query in examples("sql") {
        assert_eq!(mac.sql(&query).len(), 1, "{query}");
    }
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    let pages =
        fs::read_dir(path("docs")).unwrap().map(|page| page.unwrap().path()).chain([path("README.md")]);
    for page in pages.filter(|page| page.extension().is_some_and(|extension| extension == "md")) {
        let text = fs::read_to_string(&page).unwrap();
        for target in text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next()) {
            assert!(
                target.contains("://") || page.with_file_name(target).exists(),
                "{page:?} links to {target}"
            );
        }
    }
}

#[cfg(feature = "sandbox")]
fn reference(mac: &Mac, command: &str) -> String {
    let help = mac.run(&format!("{command} --help")).ok();
    let after_usage = help.split("\nOptions:").next().unwrap().split("\nArguments:").next().unwrap();
    let listed = after_usage.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let subcommands = listed.filter(|name| !["", "help"].contains(name));
    assert!(help.lines().all(|line| line.chars().count() <= 80), "too wide:\n{help}");
    let below: String = subcommands.map(|name| reference(mac, &format!("{command} {name}"))).collect();
    let help: Vec<_> = help.lines().map(str::trim_end).collect();
    format!("\n## simbroker{command}\n\n```text\n{}\n```\n{below}", help.join("\n"))
}

#[test]
#[cfg(feature = "sandbox")]
fn the_cli_reference_is_the_help() {
    let title = "# Command reference\n\nThis is the output of `--help`. `UPDATE_DOCS=1 cargo test reference` writes it anew.\n";
    let generated = title.to_owned() + &reference(&Mac::bare(), "");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path("docs/cli.md"), &generated).unwrap();
    }
    assert!(
        fs::read_to_string(path("docs/cli.md")).unwrap() == generated,
        "run UPDATE_DOCS=1 cargo test reference"
    );
}
