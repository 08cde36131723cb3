//! The sandbox's MCP server. It runs arbitrary code, so it is apart from the broker's.

mod session;
mod shorten;
mod tools;

pub use self::tools::serve;
