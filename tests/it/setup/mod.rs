//! Setting agents up, for one project or for the user.

mod clients;
mod files;
mod project;
mod removal;
