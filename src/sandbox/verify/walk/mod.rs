//! Follows types through a snippet, and notes each use of a name that has a problem.

mod calls;
mod expressions;
mod guards;
mod statements;
mod survey;
mod walker;

pub use self::statements::survey;
pub use self::survey::{NameAccess, Survey, Use};
