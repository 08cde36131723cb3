//! The examples of docs/ci.md that need other programs, run with the real ones. `.ci/guide` installs them.

use std::collections::BTreeSet;
use std::fs;

use crate::support::{Mac, Ran};

fn example(language: &str) -> &'static str {
    let (_, rest) = include_str!("../../docs/ci.md").split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0
}

fn with_tools(mac: &Mac, script: &str) -> Ran {
    let tools = std::env::var("SIMBROKER_TEST_TOOLS").expect("a PATH to the tools, from .ci/guide");
    mac.sh(&format!("PATH=$PATH:{tools}; {script}"))
}

/// Its capacity is below the number of workers, so that some of them must wait.
fn mac_with(files: &[(&str, &str)]) -> Mac {
    let mac = Mac::unconfigured();
    mac.config(r#"{"capacity": 2}"#);
    for (name, text) in files {
        fs::write(mac.home.join(name), text).unwrap();
    }
    mac
}

fn assert_each_ran_alone(mac: &Mac, tests: usize, claims: usize) {
    let uses = mac.logged("use ");
    let devices: BTreeSet<_> = uses.iter().map(|line| line.split(' ').next().unwrap()).collect();
    assert_eq!((uses.len(), mac.logged("VIOLATION").len()), (tests, 0));
    assert!(devices.iter().all(|udid| mac.is_booted(udid)), "{devices:?}");
    assert_eq!(mac.sql("SELECT end_reason FROM claim_history"), vec!["released"; claims]);
}

#[test]
#[ignore = "needs pytest-xdist"]
fn each_pytest_worker_has_a_device_of_its_own() {
    let test = "import pytest, subprocess
@pytest.mark.parametrize('number', range(9))
def test_ui(udid, number):
    subprocess.run(['job', str(number), '200', udid], check=True)";
    let mac = mac_with(&[("conftest.py", example("python")), ("test_ui.py", test)]);
    with_tools(&mac, "pytest -n 3 test_ui.py").ok();
    assert_each_ran_alone(&mac, 9, 3);
}

#[test]
#[ignore = "needs Jest"]
fn each_jest_file_has_a_device_of_its_own() {
    let test = "test('ui', () => {
        require('node:child_process').execFileSync('job', ['ui', '200', process.env.SIMBROKER_UDID]);
    }, 60_000);";
    let mut files = vec![("device.js", example("js")), ("package.json", "{}")];
    files.extend(["a.test.js", "b.test.js", "c.test.js", "d.test.js"].map(|name| (name, test)));
    let mac = mac_with(&files);
    with_tools(&mac, "jest --maxWorkers 3 --no-cache --setupFilesAfterEnv ./device.js").ok();
    assert_each_ran_alone(&mac, 4, 4);
}

#[test]
#[ignore = "needs promtool"]
fn prometheus_takes_the_metrics_and_the_alerts() {
    let mac = mac_with(&[("alerts.yml", example("yml"))]);
    mac.config(r#"{"memory": {"budget_gb": 12}}"#);
    mac.release(&mac.claim("--boot"));
    with_tools(&mac, "simbroker stats --prometheus > metrics && promtool check metrics < metrics").ok();
    with_tools(&mac, "promtool check rules alerts.yml").ok();
    let metrics = fs::read_to_string(mac.home.join("metrics")).unwrap();
    for name in example("yml").split_whitespace().filter(|word| word.starts_with("simbroker_")) {
        assert!(metrics.contains(&format!("\n{name}{{")), "there is no metric {name}");
    }
}
