use serde_json::Value;

use crate::support::{Claim, Client, Mac};

pub fn connect(mac: &Mac) -> Client {
    Client::connect(mac.command("mcp"))
}

pub fn claim(client: &mut Client, arguments: Value) -> Claim {
    Claim::from(&client.call("claim_simulator", arguments))
}
