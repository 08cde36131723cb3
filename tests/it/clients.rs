//! The real coding agents, against a scripted model.
