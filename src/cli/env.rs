//! Claims as environment variables, for `claim --env` and for the command of `run`.

use crate::broker::ClaimView;
use crate::error::{Code, Result};
use crate::model::{ClaimId, printable};

const CLAIM_ID: &str = "SIMBROKER_CLAIM_ID";
const NAMES: [&str; 6] = [
    CLAIM_ID,
    "SIMBROKER_UDID",
    "SIMBROKER_DEVICE",
    "SIMBROKER_CLASS",
    "SIMBROKER_SAME_DEVICE",
    "ANDROID_SERIAL",
];

/// The claim that was `given`, or else the one that `claim --env` or `run` put in the environment.
pub fn claim_id(given: Option<ClaimId>) -> Result<ClaimId> {
    let inherited = || std::env::var(CLAIM_ID).ok()?.parse().ok();
    given.or_else(inherited).ok_or_else(|| {
        Code::Usage
            .because(format!("no claim id was given, and {CLAIM_ID} is not set"))
            .hint("pass the id that claim printed; `simbroker list` shows them all")
    })
}

/// The variables to set, and with no value those to unset. `numbered` adds a set for each claim.
pub fn variables(claims: &[ClaimView], numbered: bool) -> Vec<(String, Option<String>)> {
    let first = claims.first().map(|claim| (claim, String::new()));
    let each =
        claims.iter().zip(1..).filter(|_| numbered).map(|(claim, number)| (claim, format!("_{number}")));
    let mut variables: Vec<_> = inherited_numbered().map(|name| (name, None)).collect();
    for (claim, suffix) in first.into_iter().chain(each) {
        let always = [
            claim.claim_id.to_string(),
            claim.udid.to_string(),
            claim.device.clone(),
            claim.class.to_string(),
            u8::from(claim.same_device).to_string(),
        ];
        // For an emulator that is not booted, a serial left by an earlier claim would be somebody else's.
        let serial = claim.class.has_serials().then(|| claim.serial.clone());
        let values = always.into_iter().map(Some).chain(serial);
        variables.extend(NAMES.iter().zip(values).map(|(name, value)| (format!("{name}{suffix}"), value)));
    }
    variables
}

pub fn exports(claims: &[ClaimView], numbered: bool, for_terminal: bool) -> String {
    let line = |(name, value): (String, Option<String>)| match value {
        Some(value) => {
            let value = if for_terminal { printable(&value) } else { value };
            format!("export {name}='{}';\n", value.replace('\'', r"'\''"))
        }
        None => format!("unset {name};\n"),
    };
    variables(claims, numbered).into_iter().map(line).collect()
}

/// Shell that makes `eval` fail, and leaves no earlier claim's device to be driven by mistake.
pub fn env_refusal(code: Code) -> String {
    let names: Vec<_> = NAMES.map(String::from).into_iter().chain(inherited_numbered()).collect();
    format!("unset {}; (exit {})\n", names.join(" "), code.exit_status())
}

/// The numbered variables of an earlier request, whose devices may be somebody else's by now.
fn inherited_numbered() -> impl Iterator<Item = String> {
    let is_numbered = |variable: &String| {
        let (name, number) = variable.rsplit_once('_').unwrap_or_default();
        NAMES.contains(&name) && number.bytes().all(|digit| digit.is_ascii_digit())
    };
    std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(is_numbered)
}
