//! The MCP server, through raw JSON-RPC.

mod arguments;
mod helpers;
mod server;
mod tickets;
