//! `release`, `check` and `renew` with no id, in a job or after `claim --env`.

use crate::support::{Mac, assert_has, column};

#[test]
fn they_use_the_claim_in_the_environment() {
    let mac = Mac::with_phones(1);
    for verb in ["release", "check", "renew"] {
        assert_has(&mac.refused(verb, "usage"), &["SIMBROKER_CLAIM_ID"]);
        mac.sh(&format!("SIMBROKER_CLAIM_ID= simbroker {verb} --json")).error("usage");
        let ran = mac.run(&format!("run --class phone --label job -- simbroker {verb}"));
        assert_has(&ran.ok(), &["p1"]);
    }
    let script = r#"eval "$(simbroker claim --env --class phone)"
        simbroker renew --ttl 2h && simbroker check && simbroker release && simbroker check"#;
    let ran = mac.sh(script);
    assert_eq!(ran.status, 5);
    assert_has(&ran.stdout, &["Renewed", "Holding", "Released"]);
}

#[test]
fn release_ends_the_whole_request_and_no_other_claim() {
    let mac = Mac::with_phones(4);
    let script = r#"eval "$(simbroker claim --env --device p4)"
        eval "$(simbroker claim --env --need phone --need phone --need phone)"
        simbroker release $SIMBROKER_CLAIM_ID > /dev/null; simbroker release --json"#;
    assert_eq!(column(&mac.sh(script).json()["claims"], "released"), ["false", "true", "true"]);
    assert_eq!(mac.sql("SELECT udid FROM active_claims"), ["p4"]);
}
