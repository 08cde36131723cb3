//! Tracks whether the code being visited may be protected from a missing API.
//!
//! A probe is anything that could tell what the OS offers. A condition that contains one is a guard.
//! Which API a guard is about is not worked out: it covers all that depends on it.

use std::collections::HashSet;

use oxc_semantic::SymbolId;

const PROBE_NAMES: &[&str] = &[
    "NSClassFromString",
    "NSFoundationVersionNumber",
    "NSProtocolFromString",
    "conformsToProtocol",
    "global",
    "globalThis",
    "hasOwn",
    "hasOwnProperty",
    "instancesRespondToSelector",
    "isKindOfClass",
    "isMemberOfClass",
    "isOperatingSystemAtLeastVersion",
    "kCFCoreFoundationVersionNumber",
    "objc_getClass",
    "objc_lookUpClass",
    "operatingSystemVersion",
    "operatingSystemVersionString",
    "respondsToSelector",
    "systemVersion",
];

#[derive(Default)]
pub struct Guards {
    /// How many probes have been passed. A change across an expression shows that it holds one.
    pub probes: usize,
    /// Likewise for `return`, `throw`, `break` and `continue` in the current function.
    pub exits: usize,
    pub in_guarded_branch: bool,
    /// A guard earlier in the current function may have left it.
    pub after_guarded_exit: bool,
    /// Variables whose value came from a probe.
    pub probe_results: HashSet<SymbolId>,
}

impl Guards {
    pub fn active(&self) -> bool {
        self.in_guarded_branch || self.after_guarded_exit
    }

    pub fn note_name(&mut self, name: &str) {
        self.probes += usize::from(PROBE_NAMES.contains(&name));
    }
}
