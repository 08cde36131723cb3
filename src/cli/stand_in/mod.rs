//! `simbroker stand-in STATE_FOLDER TOOL ARGUMENTS…`, which the scripts for `xcrun` and `xcodebuild` run.
//!
//! It finds out whose simulators the caller may see, claims one for an agent that has none, and then becomes the
//! real tool. It goes round clap, since the arguments are that tool's.

mod scope;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};

use self::scope::Who;
use super::output::eprint;
use super::run::exit_like;
use super::terminal::{self, announce};
use crate::aim::{self, Aimed, Call, ListingKind, Refused, SWITCH};
use crate::home::Home;
use crate::host;
use crate::model::printable;

/// Xcode plans a build anew whenever its environment changes, and these change with every job.
const HIDDEN_FROM_BUILDS: [&str; 2] = ["SIMBROKER_CLAIM_ID", "SIMBROKER_SAME_DEVICE"];

pub fn is_called(arguments: &[OsString]) -> bool {
    arguments.len() >= 4 && arguments[1] == "stand-in"
}

pub fn run(arguments: &[OsString]) -> ExitCode {
    let (home, tool, given) = (Home::at(&arguments[2]), arguments[3].to_string_lossy(), &arguments[4..]);
    let Some(program) = host::find_on_path(&*tool) else {
        eprint(&format!("{tool}: command not found\n"));
        return ExitCode::from(127);
    };
    let words: Vec<_> = given.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let mut real = Command::new(program);
    if aim::is_switched_off() {
        return become_tool(real.args(given));
    }
    if tool == "xcodebuild" || words.iter().take(5).any(|word| word == "xcodebuild") {
        for name in HIDDEN_FROM_BUILDS {
            real.env_remove(name);
        }
    }
    let call = Call::read(&tool, &words);
    let who = (!matches!(call, Call::Other)).then(|| Who::find(home)).flatten();
    match (call, who) {
        (Call::Listing(listing), Some(who)) => list(real, given, &words, listing, &who),
        (Call::Action(action), Some(who)) => match who.aim(&action, &words) {
            Ok(Aimed { is_done: true, .. }) => ExitCode::SUCCESS,
            Ok(Aimed { replacements, notes, .. }) => {
                notes.iter().for_each(|note| announce(note));
                for (at, word) in given.iter().enumerate() {
                    match replacements.iter().find(|(replaced, _)| *replaced == at) {
                        Some((_, ids)) => real.args(ids),
                        None => real.arg(word),
                    };
                }
                become_tool(&mut real)
            }
            Err(Refused { at, why }) => {
                let way_out = format!("With {SWITCH}=0, the command goes to the real tool as it is");
                eprint(&format!(
                    "Invalid device: {}\nsimbroker: {}. {way_out}\n",
                    printable(&words[at]),
                    printable(&why)
                ));
                ExitCode::from(action.purpose.refusal_status())
            }
        },
        _ => become_tool(real.args(given)),
    }
}

fn become_tool(real: &mut Command) -> ExitCode {
    terminal::clear_live_line();
    let cause = real.exec();
    eprint(&format!("simbroker: can't run {}: {cause}\n", real.get_program().display()));
    ExitCode::from(126)
}

/// It adds nothing to stderr, since some tools take any text there for a failure.
fn list(
    mut real: Command,
    given: &[OsString],
    words: &[String],
    listing: ListingKind,
    who: &Who,
) -> ExitCode {
    // If the database can't be read, no simulator is known to be the caller's.
    let Some(own) = who.simulators_to_show().unwrap_or(Some(Vec::new())) else {
        return become_tool(real.args(given));
    };
    // The real tool would look for a model's name in the simulator's real one.
    let is_own_family =
        |at: usize| aim::family(&words[at]).is_some_and(|form| own.iter().any(|it| it.hardware.form == form));
    let is_dropped = |at: usize| listing == ListingKind::Simctl { term: Some(at) } && is_own_family(at);
    real.args(given.iter().enumerate().filter(|(at, _)| !is_dropped(*at)).map(|(_, word)| word));
    match real.stdin(Stdio::inherit()).stderr(Stdio::inherit()).output() {
        Ok(output) => {
            let shown = aim::filter(&String::from_utf8_lossy(&output.stdout), listing, &Vec::from_iter(&own));
            let _ = io::stdout().write_all(shown.as_bytes()).and_then(|()| io::stdout().flush());
            exit_like(output.status)
        }
        Err(_) => become_tool(&mut real),
    }
}
