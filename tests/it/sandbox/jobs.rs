//! Snippets on their way to the host app and back.

use std::io::Write;
use std::net::TcpStream;
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::outcome::error_of;
use crate::support::{Mac, assert_has, is_alive, until};

#[test]
fn a_snippet_runs_on_the_claimed_simulator() {
    let (mac, udids) = Mac::with_iphones(1);
    let sandbox = mac.sandbox();
    let simulator = json!({ "udid": udids[0], "name": "iPhone 1", "runtime": "iOS 18.2" });
    let status = sandbox.request("GET /status", &[], "").into_body();
    assert_eq!(status, format!(r#"{{"hostConnected":true,"simulator":{simulator}}}"#));

    let (_, outcome) = sandbox.post(json!({ "code": "return [1, \"é\"]", "reset": true, "verify": false }));
    let expected = json!({
        "ok": true, "result": [1, "é"], "error": null, "crashed": false, "timed_out": false, "ms": 1,
        "logs": [udids[0], "reset=true"], "simulator": simulator,
    });
    assert_eq!(outcome, expected);
}

#[test]
fn null_is_the_default_and_doubles_come_back_exactly() {
    let (mac, _) = Mac::with_iphones(1);
    let body = r#"{"code": "return 240.54104212696714", "reset": null, "verify": null, "platform": null}"#;
    let answer =
        mac.sandbox().request("POST /run", &[("content-type", "application/json")], body).into_body();
    assert_has(&answer, &[r#""result":240.54104212696714,"#, "reset=false", r#""checked":true"#]);
}

#[test]
fn open_polls_get_one_job_at_a_time_and_each_job_once() {
    let (mac, _) = Mac::with_iphones(1);
    mac.set_quirk("three-polls");
    mac.hold("first");
    let sandbox = &mac.sandbox();
    thread::scope(|scope| {
        scope.spawn(|| sandbox.run("// step first"));
        mac.await_held("first");
        for code in (0..20).map(|number| format!("// number {number}")) {
            scope.spawn(move || assert_eq!(sandbox.run(&code)["result"], code));
        }
        // Refused by the check, which comes just before the queue.
        (0..20).for_each(|_| assert_eq!(sandbox.run("UINothing")["ok"], false));
        assert_eq!(mac.logged("job "), ["step first"]);
        mac.mend("first");
    });
    let mut numbers: Vec<u32> = mac.logged("job number").iter().map(|it| it.parse().unwrap()).collect();
    numbers.sort();
    assert_eq!(numbers, Vec::from_iter(0..20));
}

#[test]
fn a_result_for_another_job_is_ignored() {
    let (mac, _) = Mac::with_iphones(1);
    assert_eq!(mac.sandbox().run("// stale")["result"], "// stale");
}

#[test]
fn a_hang_and_a_crash_are_reported_and_the_next_snippet_works() {
    let (mac, udids) = Mac::with_iphones(1);
    mac.hold("for-ever");
    let sandbox = mac.sandbox();
    let (_, hung) = sandbox.post(json!({ "code": "// step for-ever", "timeout_ms": 3000 }));
    assert_has(error_of(&hung), &["timed out after 3s"]);
    assert_eq!([&hung["timed_out"], &hung["crashed"]], [true, false]);
    assert_eq!(sandbox.run("return 1")["result"], 1);

    let crashed = sandbox.run("// crash");
    assert_eq!([&crashed["ok"], &crashed["timed_out"], &crashed["crashed"]], [false, false, true]);
    let next = sandbox.run("return 2");
    assert_eq!((&next["result"], next.get("warning")), (&json!(2), None));

    assert_eq!(mac.logged("job "), ["step for-ever", "crash"]);
    assert_eq!(mac.host_apps(&udids[0]).into_iter().map(is_alive).collect::<Vec<_>>(), [false, false, true]);
}

#[test]
fn a_crash_between_snippets_is_told_to_the_next_one() {
    let (mac, udids) = Mac::with_iphones(1);
    let sandbox = mac.sandbox();
    kill(Pid::from_raw(mac.host_apps(&udids[0])[0] as i32), Signal::SIGKILL).unwrap();
    until("the host app is relaunched", || mac.host_apps(&udids[0]).len() == 2);
    let next = sandbox.run("return 1");
    assert_eq!(next["result"], 1);
    assert_has(next["warning"].as_str().unwrap(), &["exited", "globals are gone"]);
    assert_eq!(sandbox.run("return 2").get("warning"), None);
}

#[test]
fn a_host_app_that_stops_polling_is_relaunched_and_loses_no_snippet() {
    let (mac, udids) = Mac::with_iphones(1);
    let sandbox = mac.sandbox();
    sandbox.run("// then-suspend");
    assert_eq!(sandbox.run("return 3")["result"], 3);
    assert_eq!(mac.host_apps(&udids[0]).len(), 2);
}

#[test]
fn a_hang_is_cleared_even_when_its_caller_has_left() {
    let (mac, udids) = Mac::with_iphones(1);
    mac.hold("for-ever");
    let sandbox = mac.sandbox();
    let body = json!({ "code": "// step for-ever", "timeout_ms": 3000 }).to_string();
    let head = "POST /run HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json";
    let mut caller = TcpStream::connect(("127.0.0.1", sandbox.port)).unwrap();
    write!(caller, "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    mac.await_held("for-ever");
    drop(caller);
    until("the host app is relaunched", || mac.host_apps(&udids[0]).len() == 2);
    assert_eq!(sandbox.run("return 4")["result"], 4);
}

#[test]
fn odd_and_oversized_answers_are_reported_and_cost_no_relaunch() {
    let (mac, udids) = Mac::with_iphones(1);
    let sandbox = mac.sandbox();
    let answered = |fields: &str| -> Value {
        fs::write(mac.file("answer"), fields).unwrap();
        sandbox.run("// answer-with answer")
    };
    let thrown = answered(r#""ok":false,"error":"boom","stack":"at line 4","logs":["before"],"ms":2"#);
    assert_eq!(
        (error_of(&thrown), &thrown["stack"], &thrown["logs"]),
        ("boom", &json!("at line 4"), &json!(["before"]))
    );
    assert_eq!(answered(r#""ok":true,"result":"a\ud83d""#)["result"], "a\u{fffd}");

    let nested =
        |depth| answered(&format!(r#""ok":true,"result":{}{}"#, "[".repeat(depth), "]".repeat(depth)));
    assert_eq!(nested(64)["ok"], true);
    assert_has(error_of(&nested(65)), &["64 levels"]);
    assert_has(error_of(&nested(100_000)), &["64 levels"]);
    assert_has(error_of(&answered(&format!(r#""ok":true,"result":"{}""#, "x".repeat(4 << 20)))), &["4 MiB"]);

    let chatty = answered(&format!(r#""ok":true,"result":5,"logs":{}"#, json!(vec!["é".repeat(511); 1000])));
    let logs = chatty["logs"].as_array().unwrap();
    assert_eq!((&chatty["result"], logs.len()), (&json!(5), 257));
    assert!(logs[256].as_str().unwrap().ends_with("é[cut at the limit of 256 KiB]"));
    assert_eq!(mac.host_apps(&udids[0]).len(), 1);
}

#[test]
fn the_check_blocks_errors_unless_forced_or_turned_off() {
    let (mac, _) = Mac::with_iphones(1);
    let sandbox = mac.sandbox();
    let code = "// too-new\nrootVC.view.shimmer()";
    let blocked = sandbox.run(code);
    assert_has(error_of(&blocked), &["line 2", "needs iOS 26.0", "18.2", "force"]);
    assert_eq!((&blocked["verify"]["findings"][0]["since"], mac.logged("job ").len()), (&json!("26.0"), 0));

    let (_, forced) = sandbox.post(json!({ "code": code, "force": true }));
    assert_eq!((&forced["result"], &forced["verify"]), (&json!(code), &blocked["verify"]));
    let (_, unchecked) = sandbox.post(json!({ "code": code, "verify": false }));
    assert_eq!((&unchecked["result"], unchecked.get("verify")), (&json!(code), None));

    let warned = sandbox.run("rootVC.view.oldStyle");
    assert_eq!(
        (&warned["ok"], &warned["verify"]["findings"][0]["severity"]),
        (&json!(true), &json!("warning"))
    );
}
