//! The Model Context Protocol on stdio, as both the broker's server and the sandbox's speak it.

use std::cell::Cell;
use std::io;
use std::io::{BufRead, Read};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rmcp::model::{CallToolResult, JsonObject, RequestId};
use rmcp::service::{RxJsonRpcMessage, ServerInitializeError, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor};
use serde::{Deserializer, Serialize};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc};

use crate::error::{Code, Error, Result};
use crate::model::WaiterId;

/// Some clients give up on a call at 60 s. This leaves time to reply within 50.
pub const CALL_LIMIT: Duration = Duration::from_secs(45);

/// Claude Code sends SIGKILL 500 ms after its first signal.
const CLEANUP_LIMIT: Duration = Duration::from_millis(250);
/// For a client that sends its requests and closes at once, as a shell pipeline does.
const LAST_REPLIES: Duration = Duration::from_millis(100);

/// Serves until the client is gone or a signal comes, and then gives `cleanup` a moment.
pub fn serve(
    server: impl ServerHandler,
    max_message_bytes: usize,
    cleanup: impl FnOnce() + Send + 'static,
) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("can't start the server")?;
    let served = runtime.block_on(serve_until_told_to_stop(server, max_message_bytes));
    let (done, wait) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        cleanup();
        done.send(())
    });
    // If the database is locked for longer, the claims end with this process instead.
    let _ = wait.recv_timeout(CLEANUP_LIMIT);
    // Work that is still blocking would hold up the exit.
    runtime.shutdown_background();
    Ok(served?)
}

async fn serve_until_told_to_stop(
    server: impl ServerHandler,
    max_message_bytes: usize,
) -> anyhow::Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let broken = Arc::new(Notify::new());
    let wire = Wire::on_stdio(max_message_bytes, Arc::clone(&broken));
    let serving = async {
        match server.serve(wire).await {
            Ok(service) => service.waiting().await.map(drop).context("the server failed"),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(cause) => Err(cause).context("the client's handshake failed"),
        }
    };
    // Left alone, rmcp would give a waiting call five more seconds.
    let input_ended = async {
        broken.notified().await;
        tokio::time::sleep(LAST_REPLIES).await;
    };
    tokio::select! {
        served = serving => return served,
        () = input_ended => {}
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hang_up.recv() => {}
    }
    Ok(())
}

type Incoming = RxJsonRpcMessage<RoleServer>;
type Outgoing = TxJsonRpcMessage<RoleServer>;

enum InputLine {
    Message(Box<Incoming>),
    /// The answer to a line that is no message.
    Refused(Box<Outgoing>),
}

pub struct Wire {
    input: mpsc::Receiver<InputLine>,
    output: AsyncRwTransport<RoleServer, tokio::io::Empty, tokio::io::Stdout>,
    /// Told when the input ends, or the output can't be written.
    broken: Arc<Notify>,
}

impl Wire {
    fn on_stdio(max_message_bytes: usize, broken: Arc<Notify>) -> Self {
        let (lines, input) = mpsc::channel(1);
        std::thread::spawn(move || {
            let mut stdin = io::stdin().lock();
            std::iter::from_fn(|| read_line(&mut stdin, max_message_bytes))
                .try_for_each(|line| lines.blocking_send(line).ok())
        });
        Self { input, output: AsyncRwTransport::new(tokio::io::empty(), tokio::io::stdout()), broken }
    }
}

impl Transport<RoleServer> for Wire {
    type Error = io::Error;

    fn send(&mut self, message: Outgoing) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let (sending, broken) = (self.output.send(message), Arc::clone(&self.broken));
        async move { sending.await.inspect_err(|_| broken.notify_one()) }
    }

    async fn receive(&mut self) -> Option<Incoming> {
        while let Some(line) = self.input.recv().await {
            match line {
                InputLine::Message(message) => return Some(*message),
                InputLine::Refused(answer) => drop(tokio::spawn(self.send(*answer))),
            }
        }
        self.broken.notify_one();
        None
    }

    fn close(&mut self) -> impl Future<Output = io::Result<()>> + Send {
        self.output.close()
    }
}

/// The next line that is not blank.
fn read_line(input: &mut impl BufRead, limit: usize) -> Option<InputLine> {
    let mut line = Vec::new();
    while line.trim_ascii().is_empty() {
        line.clear();
        input.take(limit as u64 + 1).read_until(b'\n', &mut line).ok().filter(|&length| length > 0)?;
    }
    let fault = if line.len() > limit && !line.ends_with(b"\n") {
        input.skip_until(b'\n').ok()?;
        ErrorData::invalid_request(format!("a message is at most {} MiB; send less", limit >> 20), None)
    } else {
        match serde_json::from_slice(&line) {
            Ok(message) => return Some(InputLine::Message(message)),
            Err(cause) if cause.is_data() => {
                ErrorData::invalid_request("not a JSON-RPC 2.0 message; check its method and params", None)
            }
            Err(cause) => {
                ErrorData::parse_error(format!("not JSON ({cause}); send one message a line, in UTF-8"), None)
            }
        }
    };
    let id = Cell::new(None);
    let _ = serde_json::Deserializer::from_slice(&line).deserialize_map(IdFinder(&id));
    Some(InputLine::Refused(Outgoing::error(fault, id.take()).into()))
}

/// Keeps the id of a message that turns out to be broken further on.
struct IdFinder<'a>(&'a Cell<Option<RequestId>>);

impl<'de> Visitor<'de> for IdFinder<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(key) = fields.next_key::<String>()? {
            match key.as_str() {
                "id" => self.0.set(fields.next_value()?),
                _ => _ = fields.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }
}

/// Done here and not by rmcp, so that bad arguments get the same form of refusal as all else.
pub fn arguments<T: DeserializeOwned + JsonSchema>(mut given: JsonObject) -> Result<T> {
    let schema = Value::Object(input_schema::<T>().as_ref().clone());
    let is_required =
        |name: &str| schema["required"].as_array().is_some_and(|all| all.contains(&name.into()));
    // Models fill in what they mean to leave out.
    given.retain(|name, value| !value.is_null() && (is_required(name) || !is_blank(value)));
    for (name, value) in &mut given {
        convert(value, &schema["properties"][name]);
    }
    serde_path_to_error::deserialize(Value::Object(given)).map_err(bad_arguments)
}

pub fn bad_arguments(cause: impl std::fmt::Display) -> Error {
    Code::Usage.because(format!("bad arguments: {cause}")).hint("see the tool's input schema")
}

fn is_blank(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.trim().is_empty())
}

/// Gives a value the type that its schema asks for, where its meaning is plain: `18` for `"18"`,
/// `"30"` for `30`, or `"ios"` for `["ios"]`. Anything else is left to be refused.
fn convert(value: &mut Value, schema: &Value) {
    let wanted = schema["type"].as_str().or(schema["anyOf"][0]["type"].as_str());
    match (wanted, &mut *value) {
        (Some("string"), Value::Number(number)) => *value = number.to_string().into(),
        (Some("number" | "integer" | "boolean"), Value::String(text)) => {
            if let Ok(parsed @ (Value::Number(_) | Value::Bool(_))) = serde_json::from_str(text) {
                *value = parsed;
            }
        }
        (Some("array"), Value::String(text)) => {
            *value = Value::Array(serde_json::from_str(text).unwrap_or_else(|_| vec![text.as_str().into()]));
        }
        (Some("array"), Value::Array(items)) => items.retain(|item| !is_blank(item)),
        _ => {}
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Refusal {
    #[serde(flatten)]
    pub error: Error,
    /// With the code `pending`: pass it to the next call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ticket: Option<WaiterId>,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { error, ticket: None }
    }
}

/// `notices` go inside the structure, because some clients show a model nothing else.
pub fn reply(outcome: Result<impl Serialize, Refusal>, notices: Vec<String>) -> CallToolResult {
    let (mut content, wrap): (_, fn(Value) -> CallToolResult) = match outcome {
        Ok(result) => (json!(result), CallToolResult::structured),
        Err(refusal) => (json!({ "error": refusal }), CallToolResult::structured_error),
    };
    if !notices.is_empty() {
        content["notices"] = notices.into();
    }
    wrap(content)
}

/// Clients check a refusal against the output schema too, so it must describe both.
pub fn output_schema<T: JsonSchema>() -> Arc<JsonObject> {
    let notices = json!({
        "description": "Warnings, and news of your claims and their devices.",
        "type": "array",
        "items": { "type": "string" },
    });
    let of_output = || SchemaSettings::draft2020_12().for_serialize();
    let result = generate::<T>(of_output(), spell_out_types);
    let refusal = generate::<Refusal>(of_output(), spell_out_types);
    let schema = [
        ("type", json!("object")),
        ("properties", json!({ "notices": notices })),
        ("anyOf", json!([result, { "properties": { "error": refusal }, "required": ["error"] }])),
    ];
    Arc::new(schema.into_iter().map(|(key, value)| (key.to_owned(), value)).collect())
}

pub fn input_schema<T: JsonSchema>() -> Arc<JsonObject> {
    Arc::new(generate::<T>(SchemaSettings::draft2020_12(), leave_out_null))
}

fn generate<T: JsonSchema>(mut settings: SchemaSettings, simplify: fn(&mut Schema)) -> JsonObject {
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    let settings = settings.with_transform(RecursiveTransform(move |schema: &mut Schema| {
        // These are Rust's names, such as `uint`, which are no part of JSON Schema.
        if schema.get("format").is_some_and(Value::is_string) {
            schema.remove("format");
        }
        simplify(schema);
    }));
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    std::mem::take(schema.ensure_object())
}

/// Turns `"type": ["string", "null"]`, which some clients can't read, into `anyOf`.
fn spell_out_types(schema: &mut Schema) {
    if let Some(Value::Array(types)) = schema.get("type").cloned() {
        schema.remove("type");
        schema.insert("anyOf".to_owned(), types.iter().map(|name| json!({ "type": name })).collect());
    }
}

/// An optional argument is simply left out. `arguments` still takes null for it.
fn leave_out_null(schema: &mut Schema) {
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(Value::Array(choices)) = schema.get_mut("anyOf") {
        choices.retain(|choice| choice["type"] != "null");
    }
    if let Some(Value::Array(types)) = schema.get_mut("type") {
        types.retain(|name| name != "null");
        if let [only] = types.clone().as_slice() {
            schema.insert("type".to_owned(), only.clone());
        }
    }
    spell_out_types(schema);
}
