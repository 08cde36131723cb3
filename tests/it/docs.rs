//! The manual is true: its examples run, and its reference is the help.

use std::fs;
use std::path::{Path, PathBuf};

use crate::aiming::{crowded_mac, driven, made_for};
use crate::support::{Mac, assert_has, is_alive};
use crate::workspaces::scene::{visit, worktree};

/// The pages whose examples need only the usual make-believe Mac.
const PAGES: &[&str] = &[
    "README.md",
    "docs/scripts.md",
    "docs/aiming.md",
    "docs/configuration.md",
    "docs/how-it-works.md",
    "docs/output.md",
    "docs/troubleshooting.md",
    "docs/ci.md",
];

fn path(page: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(page)
}

/// The section of docs/scripts.md whose examples build on each other. `run::guide` runs them in order.
pub const WORKTREES: &str = "## Work in several worktrees";

/// The part of docs/scripts.md from this heading to the next.
pub fn section(heading: &str) -> &'static str {
    let (_, rest) = include_str!("../../docs/scripts.md").split_once(&format!("\n{heading}\n")).unwrap();
    rest.split("\n#").next().unwrap()
}

pub fn blocks<'a>(text: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = text.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

fn examples(language: &str) -> Vec<String> {
    let text: String = PAGES.iter().map(|page| fs::read_to_string(path(page)).unwrap()).collect();
    let text = text.replace(section(WORKTREES), "");
    let examples: Vec<_> = blocks(&text, language).into_iter().map(String::from).collect();
    assert!(!examples.is_empty(), "no {language} examples");
    examples
}

/// A developer's Mac, with the default pool and a simulator made for `login`. Their own tools are stand-ins that note their arguments, and refuse an empty or unfilled one.
fn developers_mac() -> Mac {
    let mac = Mac::unconfigured();
    mac.install_sdk("Library/Android/sdk");
    mac.add_avd("Pixel_8", 35);
    for (name, runtime) in [("iPhone 16", "iOS-18-2"), ("iPad Air", "iOS-26-0"), ("iPhone 15", "iOS-17-5")] {
        mac.add_simulator(name, runtime);
    }
    mac.config(r#"{"devices": {"port": ["8082"]}}"#);
    visit(&mac, "login", "");
    let stand_in = "#!/bin/sh\nfor word; do case $word in ''|null|*{udid*|*{serial*) exit 9; esac; done\necho \"ran $*\"\n";
    fs::write(mac.home.join("stand-in"), stand_in).unwrap();
    fs::remove_file(mac.home.join("bin/xcodebuild")).unwrap();
    let tools = "ui-tests gradlew bin/xcodebuild bin/maestro bin/npx bin/adb bin/make bin/fastlane";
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
    let scripts = examples("sh").into_iter().chain(cron);
    for script in scripts.filter(|script| !script.starts_with("cargo ") && !needs_other_programs(script)) {
        let ran = developers_mac().sh(&format!("set -e\n{script}"));
        assert_eq!(ran.status, 0, "{script}\n{ran:#?}");
    }
}

/// Puts a shell script on the PATH, in place of a tool that a recipe calls.
fn fake(mac: &Mac, tool: &str, script: &str) {
    fs::write(mac.home.join("bin").join(tool), format!("#!/bin/sh -e\n{script}\n")).unwrap();
    mac.sh(&format!("chmod +x bin/{tool}")).ok();
}

#[test]
fn the_matrix_tests_each_model_and_os_on_a_simulator_of_its_own() {
    let (mac, ..) = crowded_mac();
    let tested_by = |recipe: &str| -> Vec<String> {
        mac.sh(&format!("cd app\n{recipe}")).ok();
        let kind = |device: serde_json::Value| format!("{} {}", device["model"], device["version"]);
        driven(&mac).iter().map(|udid| kind(mac.device(udid)).replace('"', "")).collect()
    };
    let [in_turn, together] = blocks(section("### An xcodebuild matrix"), "sh").try_into().unwrap();
    assert_eq!(
        tested_by(in_turn),
        ["iPhone 16 18.2", "iPhone 16 26.0", "iPad (A16) 18.2", "iPad (A16) 26.0"]
    );
    assert_eq!(tested_by(together), ["iPhone 16 26.0", "iPad (A16) 26.0"]);
    assert_eq!(made_for(&mac, "app").len(), 4);
}

#[test]
fn react_native_gets_its_own_simulator_and_port_and_metro_ends_with_the_job() {
    let (mac, ..) = crowded_mac();
    let recipe = section("### React Native and Expo");
    mac.config(blocks(recipe, "jsonc")[0]);
    let taken = mac.claim("--class port").udid;
    let npx = r#"case $2 in
        start) echo "$$ $4" >"$HOME/metro"; exec job metro 600000 ;;
        run-ios) until grep -q 'call job metro' ~/.fake/journal; do sleep 0.02; done; xcrun simctl openurl booted x; echo "$4" ;;
    esac"#;
    fake(&mac, "npx", npx);
    fake(&mac, "maestro", "xcrun simctl openurl booted x");
    let port = mac.sh(&format!("cd app\n{}", blocks(recipe, "sh")[0])).ok();
    let metro = fs::read_to_string(mac.home.join("metro")).unwrap();
    let (pid, metros_port) = metro.split_once(' ').unwrap();
    assert!(port == metros_port && port.starts_with("80") && port.trim() != taken, "{port} {metro}");
    assert_eq!(driven(&mac), [made_for(&mac, "app"), made_for(&mac, "app")].concat());
    assert!(!is_alive(pid.parse().unwrap()));
}

#[test]
fn fastlane_finds_the_jobs_simulator_by_its_models_name() {
    let (mac, ..) = crowded_mac();
    // As scan does, it takes the first device of that name from the listing. Here the person has one too.
    let scan = r#"udid=$(xcrun simctl list devices | grep "$5 (" | head -n 1 | cut -d'(' -f2 | cut -c-36)
        xcodebuild test -destination "platform=iOS Simulator,id=$udid""#;
    fake(&mac, "fastlane", scan);
    mac.sh(&format!("cd app\n{}", blocks(section("### fastlane"), "sh")[0])).ok();
    let [own] = made_for(&mac, "app").try_into().unwrap();
    assert_eq!(driven(&mac), [own]);
}

#[test]
fn the_workflows_checkouts_share_one_simulator() {
    let [workflow] = &examples("yaml")[..] else { panic!("a workflow is not tested") };
    let after = |key| workflow.split_once(key).unwrap().1.lines().next().unwrap();
    let (workspace, step) = (after("SIMBROKER_WORKSPACE: "), after("- run: "));
    let mac = developers_mac();
    let [first, second] = ["checkout-1", "checkout-2"].map(|name| {
        let folder = worktree(&mac, name);
        mac.sh(&format!("cp ui-tests '{folder}'; cd '{folder}'; SIMBROKER_WORKSPACE={workspace} {step}")).ok()
    });
    assert_eq!(first, second);
    assert_eq!(mac.device(first.trim().strip_prefix("ran ").unwrap())["name"], "simbroker ci 1");
}

#[test]
fn the_projects_file_pins_its_devices() {
    let mac = developers_mac();
    mac.add_avd("Newer", 36);
    let file = examples("json").into_iter().find(|text| text.starts_with(r#"{"ios""#)).unwrap();
    fs::write(format!("{}/.simbroker.json", worktree(&mac, "app")), file).unwrap();
    for (class, pinned) in [("ios", ["iPhone 16", "18.2"]), ("android", ["Pixel_8", "35"])] {
        let device = mac.device(&visit(&mac, "app", &format!("--class {class}")).udid);
        assert_eq!([&device["model"], &device["version"]], pinned);
    }
}

#[test]
#[ignore = "needs jq and sqlite3"]
fn the_examples_with_jq_and_sqlite3_run() {
    let mac = developers_mac();
    let held = mac.claim("--device 'iPhone 15' --label on-show");
    let scripts = examples("sh").into_iter().filter(|script| needs_other_programs(script));
    let printed: String = scripts.map(|script| mac.sh(&format!("set -e\n{script}")).ok()).collect();
    let used = mac
        .sql("SELECT udid FROM claim_history WHERE end_reason = 'released' ORDER BY created_at")
        .pop()
        .unwrap();
    assert_has(&printed, &[&format!("ran {used}"), &format!("│ {} │ on-show", held.device)]);
}

#[test]
fn the_configs_load_and_the_queries_answer() {
    let mac = Mac::unconfigured();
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

/// The page's headings, as GitHub spells them in a link.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |line: &str| {
        let title = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
    };
    fs::read_to_string(page).unwrap().lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    let manual = fs::read_dir(path("docs")).unwrap().map(|page| page.unwrap().path());
    let pages = manual.chain(["README.md", "CHANGELOG.md"].map(path));
    for page in pages.filter(|page| page.extension().is_some_and(|extension| extension == "md")) {
        let text = fs::read_to_string(&page).unwrap();
        let targets = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for target in targets.filter(|target| !target.contains("://")) {
            let (file, heading) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(
                file.exists() && (heading.is_empty() || anchors(&file).iter().any(|it| it == heading)),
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
