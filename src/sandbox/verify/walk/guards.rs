//! Tracks whether the code being visited is guarded, which excuses an API that is newer than the target.
//!
//! An *OS test* is anything that tells the system's version, or whether it has an API. A *guard* is a
//! condition that contains one. It covers both of its branches, and if one of them leaves the function,
//! the rest of that. Which API a guard is about is not worked out.

/// Calls whose arguments name the API that they test for.
pub const PRESENCE_TESTS: [&str; 8] = [
    "NSClassFromString",
    "NSProtocolFromString",
    "hasOwn",
    "hasOwnProperty",
    "instancesRespondToSelector",
    "objc_getClass",
    "objc_lookUpClass",
    "respondsToSelector",
];

const VERSION_APIS: [&str; 6] = [
    "NSFoundationVersionNumber",
    "isOperatingSystemAtLeastVersion",
    "kCFCoreFoundationVersionNumber",
    "operatingSystemVersion",
    "operatingSystemVersionString",
    "systemVersion",
];

#[derive(Default)]
pub struct Guards {
    /// How many OS tests have been visited. If it grows across an expression, that contains one.
    pub os_tests: usize,
    /// The same for `return`, `throw`, `break` and `continue` in the current function.
    pub exits: usize,
    pub in_guarded_branch: bool,
    /// A guard earlier in the current function may have left it.
    pub after_guarded_exit: bool,
}

impl Guards {
    pub fn is_active(&self) -> bool {
        self.in_guarded_branch || self.after_guarded_exit
    }

    /// Counts a name that is an OS test. One whose value is unknown may be a helper from elsewhere, such
    /// as `SDK_VERSION`, `isIOS26` or `supportsGlass`, and is judged by its sound.
    pub fn note_name(&mut self, name: &str, is_unknown: bool) {
        let sounds_like_one = || {
            let name = name.to_ascii_lowercase();
            ["version", "supports", "available", "ios1", "ios2"].iter().any(|word| name.contains(word))
        };
        self.os_tests += usize::from(VERSION_APIS.contains(&name) || (is_unknown && sounds_like_one()));
    }
}
