//! Whose conversation a claim is, and when it is idle.
