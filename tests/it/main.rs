//! The real binary on a real database, from an empty environment. Only the device tools are fakes.

mod support;

mod claims;
