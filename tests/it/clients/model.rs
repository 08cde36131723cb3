//! A model's API on loopback, whose answers the test gives one at a time.
//!
//! A prompt names a *role*, as in `ROLE:parent`. The requests of that conversation then wait until the test
//! takes them, so that it can play several conversations side by side.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;

use super::wire::{self, Api, ToolCall};

pub struct Model {
    pub url: String,
    waiting: Arc<Mutex<Vec<Request>>>,
}

pub struct Request {
    role: Option<String>,
    body: Value,
    api: Api,
    connection: TcpStream,
}

impl Model {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let model =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), waiting: Arc::default() };
        let waiting = Arc::clone(&model.waiting);
        thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let waiting = Arc::clone(&waiting);
                thread::spawn(move || match Request::read(connection) {
                    Some(request) if request.role.is_some() => waiting.lock().unwrap().push(request),
                    // The client wants a title or a summary for itself.
                    Some(request) => request.answer(None),
                    None => {}
                });
            }
        });
        model
    }

    pub fn take_request(&self, role: &str) -> Option<Request> {
        let mut waiting = self.waiting.lock().unwrap();
        let at = waiting.iter().position(|request| request.role.as_deref() == Some(role))?;
        Some(waiting.remove(at))
    }
}

impl Request {
    /// Anything but a request for the model's next message is refused.
    fn read(mut connection: TcpStream) -> Option<Self> {
        let mut reader = BufReader::new(&connection);
        let head =
            Vec::from_iter(reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
        let length = |line: &String| line.to_lowercase().strip_prefix("content-length:")?.trim().parse().ok();
        let mut body = vec![0; head.iter().find_map(length).unwrap_or(0)];
        reader.read_exact(&mut body).ok()?;

        let api = Api::at(head.first()?.split(' ').nth(1)?);
        let Some((api, body)) = api.zip(serde_json::from_slice::<Value>(&body).ok()) else {
            respond(&mut connection, "404 Not Found", "");
            return None;
        };
        let has_tools = body["tools"].as_array().is_some_and(|tools| !tools.is_empty());
        let prompts = wire::history(&body).iter().filter(|message| !wire::is_from_model(message));
        let prompts: String = prompts.map(wire::text).collect();
        let role = prompts.rsplit_once("ROLE:").filter(|_| has_tools);
        let role = role.map(|(_, rest)| rest.chars().take_while(char::is_ascii_alphanumeric).collect());
        Some(Self { role, body, api, connection })
    }

    /// Calls a tool, or with none ends the turn.
    pub fn answer(mut self, call: Option<(&str, Value)>) {
        let id = uuid::Uuid::new_v4().simple();
        let call_id = format!("toolu_{id}");
        let call = call.map(|(name, input)| ToolCall { id: &call_id, name, input });
        respond(&mut self.connection, "200 OK", &self.api.answer(&format!("msg_{id}"), call));
    }

    /// What the model has been told since it last spoke: a tool's result, a prompt, or a hook's notice.
    pub fn news(&self) -> String {
        let news = wire::history(&self.body).rsplit(wire::is_from_model).next().unwrap_or_default();
        news.iter().map(wire::text).collect()
    }

    /// With the system prompt and the tools.
    pub fn whole_text(&self) -> String {
        wire::text(&self.body)
    }
}

fn respond(connection: &mut TcpStream, status: &str, body: &str) {
    let head = "content-type: text/event-stream\r\nconnection: close";
    // A client that has exited no longer listens.
    let _ = write!(connection, "HTTP/1.1 {status}\r\n{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
}
