//! Whole processes of the release binary, each interleaved with its baseline. The device tools are fakes.
//!
//! It needs Linux, with `flock`, GNU `time`, git and npm. `cargo bench -- PART...` runs only the
//! parts named. `SIMBROKER_BASELINE` names the binary of an earlier release to compare with.
//! `cargo test --bench speed` only checks that the parts work, with a few rounds of a debug build.

#[path = "../../tests/it/support/mod.rs"]
mod support;

mod agents;
mod claims;
mod day;
mod footprint;
mod measure;
mod queue;
mod rig;
#[cfg(feature = "sandbox")]
mod sandbox;

fn main() {
    let parts: &[(&str, fn())] = &[
        ("claim", claims::claim),
        ("history", claims::history),
        ("handover", queue::handover),
        ("idle", queue::idle),
        ("drain", queue::drain),
        ("needs", queue::different_needs),
        ("overload", queue::overload),
        ("crowd", claims::crowd),
        ("day", day::devices_and_boots),
        ("agents", agents::idle_holders),
        ("guard", footprint::guard),
        ("stand-ins", footprint::stand_ins),
        ("memory", footprint::memory),
        #[cfg(feature = "sandbox")]
        ("sandbox", sandbox::verify_and_run),
    ];
    let wanted: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let names: Vec<_> = parts.iter().map(|(name, _)| *name).collect();
    if let Some(unknown) = wanted.iter().find(|word| !names.contains(&word.as_str())) {
        eprintln!("there is no part \"{unknown}\"; the parts are {}", names.join(", "));
        std::process::exit(2);
    }
    println!("{:68} {:>8} {:>8}   {:>21}", "", "median", "p99", "ratio: median    p99");
    for (name, part) in parts {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            part();
        }
    }
}
