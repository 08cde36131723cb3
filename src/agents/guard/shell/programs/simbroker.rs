//! simbroker's own commands. Asking for a device is always fine, since the asker waits its turn.

use crate::agents::guard::action::{Action, Devices, Effect, Target};
use crate::agents::guard::shell::call::{Call, SOME_CLAIM, UNKNOWN, operands, values_of};

pub fn simbroker(call: &Call) -> Vec<Action> {
    let own_arguments = call.arguments().split(|word| word == "--").next().unwrap_or_default();
    let mut operands = operands(own_arguments);
    let verb = operands.next();
    let is_text = |word: &str| {
        ["--reason", "--label"].iter().any(|option| values_of(own_arguments, option).next() == Some(word))
    };
    let claim = |id: &str| match id {
        SOME_CLAIM => Target::All(Devices::Both),
        id => Target::Claim(id.to_owned()),
    };
    let targets = match verb {
        Some("release") => {
            let mut ids = Vec::from_iter(operands.map(claim));
            if ids.is_empty() {
                ids.extend(call.environment.get("SIMBROKER_CLAIM_ID").map(Target::Claim));
            }
            ids
        }
        Some("revoke" | "take") => {
            let named = operands.take(8).filter(|word| !is_text(word));
            named.flat_map(|word| [claim(word), Target::Device(word.to_owned())]).collect()
        }
        Some("run") => {
            let given = values_of(own_arguments, "--claim").next().map(str::to_owned);
            Vec::from_iter(given.or_else(|| call.environment.get("SIMBROKER_USE_CLAIM")).map(Target::Claim))
        }
        _ => Vec::new(),
    };
    let known = targets.into_iter().filter(|target| *target != claim(UNKNOWN));
    known.map(|target| Effect::UseClaim.on(target)).collect()
}
