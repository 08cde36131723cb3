//! Lines of JSON on stdio. rmcp's own reader passes over a bad one in silence, and its call would never return.

use std::cell::Cell;
use std::io::{self, BufRead, Read};
use std::sync::Arc;

use rmcp::model::RequestId;
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer};
use serde::Deserializer;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use tokio::sync::{Notify, mpsc};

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
    pub fn on_stdio(max_message_bytes: usize, broken: Arc<Notify>) -> Self {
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
