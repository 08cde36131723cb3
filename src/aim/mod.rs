//! The stand-ins for `xcrun` and `xcodebuild`, through which a job or an agent sees only its own simulators.
//!
//! `call` reads a command line, `choose` decides which simulator each of its words means, and `listing` filters
//! what the real tool prints. Those three are pure. `install` writes the scripts, and puts them first on a PATH.
//! `cli::stand_in` finds out whose call it is.

mod call;
mod choose;
mod install;
mod listing;

pub use self::call::{Action, Call, ListingKind, Purpose, Wish, is_default_set};
pub use self::choose::{Aimed, Refused, Simulator, aim, family};
pub use self::install::{CHAINED, StandIns, own_program};
pub use self::listing::filter;

/// With the value 0, the stand-ins pass everything.
pub const SWITCH: &str = "SIMBROKER_AIM";

pub fn is_switched_off() -> bool {
    std::env::var_os(SWITCH).is_some_and(|value| value == "0")
}
