//! An MCP client that speaks raw JSON-RPC to a server on stdio.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::{Ran, Running, until};

pub struct Client {
    pub server: Running,
    last_id: u64,
    /// Added to each request, as the handshake of 2026 has it.
    pub meta: Value,
}

impl Client {
    /// Starts a server, and says nothing yet.
    pub fn silent(mut command: Command) -> Self {
        Self { server: Running::start(command.stdin(Stdio::piped())), last_id: 0, meta: json!({}) }
    }

    /// Starts a server, and shakes hands with `initialize`.
    pub fn connect(command: Command) -> Self {
        let mut client = Self::silent(command);
        client.initialize("2025-06-18");
        client
    }

    pub fn initialize(&mut self, version: &str) -> Value {
        let hello = json!({ "protocolVersion": version, "capabilities": {}, "clientInfo": { "name": "test", "version": "1" } });
        let answer = self.request("initialize", hello);
        self.notify("notifications/initialized", json!({}));
        answer
    }

    pub fn write(&mut self, line: &str) {
        // A test may have killed the server.
        let _ = self.server.child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes());
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.write(&json!({ "jsonrpc": "2.0", "method": method, "params": params }).to_string());
    }

    /// Gives the request's id.
    pub fn send(&mut self, method: &str, mut params: Value) -> u64 {
        self.last_id += 1;
        params["_meta"] = self.meta.clone();
        self.write(
            &json!({ "jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params }).to_string(),
        );
        self.last_id
    }

    /// Everything that the server has said. Each whole line must be JSON.
    pub fn messages(&self) -> Vec<Value> {
        let stdout = self.server.stdout();
        stdout
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    pub fn response(&self, id: u64) -> Option<Value> {
        self.messages().into_iter().rfind(|message| message["id"] == id)
    }

    #[track_caller]
    pub fn result(&self, id: u64) -> Value {
        until("the server answers", || self.response(id).is_some());
        let response = self.response(id).unwrap();
        assert!(response["error"].is_null(), "{response}");
        response["result"].clone()
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.result(id)
    }

    pub fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        self.send("tools/call", json!({ "name": tool, "arguments": arguments }))
    }

    /// The structured content of a call, which is a tool error exactly when it holds `error`.
    #[track_caller]
    pub fn content(&self, id: u64) -> Value {
        let result = self.result(id);
        assert_eq!(result["isError"] == true, result["structuredContent"]["error"].is_object(), "{result}");
        result["structuredContent"].clone()
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let id = self.begin(tool, arguments);
        self.content(id)
    }

    /// Ends the server's input, and waits for it to exit.
    pub fn close(mut self) -> Ran {
        drop(self.server.child.stdin.take());
        self.server.finish()
    }
}
