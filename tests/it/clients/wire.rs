//! The four model APIs that the clients speak, as far as a tool call and a line of text need them.

use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub enum Api {
    AnthropicMessages,
    OpenAiResponses,
    OpenAiChat,
    Gemini,
}

pub struct ToolCall<'a> {
    pub id: &'a str,
    /// For the Responses API, `namespace.name` if the tool is in a namespace.
    pub name: &'a str,
    pub input: Value,
}

pub const TEXT: &str = "That is all.";

impl Api {
    pub fn at(path: &str) -> Option<Self> {
        match path.split('?').next()?.rsplit(['/', ':']).next()? {
            "messages" => Some(Self::AnthropicMessages),
            "responses" => Some(Self::OpenAiResponses),
            "completions" => Some(Self::OpenAiChat),
            "streamGenerateContent" => Some(Self::Gemini),
            _ => None,
        }
    }

    /// The server-sent events of an answer that calls a tool, or with none ends the turn.
    pub fn answer(self, id: &str, call: Option<ToolCall>) -> String {
        let events = match self {
            Self::AnthropicMessages => messages(id, call),
            Self::OpenAiResponses => responses(id, call),
            Self::OpenAiChat => chat(id, call),
            Self::Gemini => gemini(call),
        };
        let mut stream = String::new();
        for event in events {
            if let Some(name) = event["type"].as_str() {
                stream += &format!("event: {name}\n");
            }
            stream += &format!("data: {event}\n\n");
        }
        if matches!(self, Self::OpenAiChat) {
            stream += "data: [DONE]\n\n";
        }
        stream
    }
}

fn messages(id: &str, call: Option<ToolCall>) -> Vec<Value> {
    let (block, delta, stop_reason) = match call {
        Some(ToolCall { id, name, input }) => (
            json!({ "type": "tool_use", "id": id, "name": name, "input": {} }),
            json!({ "type": "input_json_delta", "partial_json": input.to_string() }),
            "tool_use",
        ),
        None => {
            (json!({ "type": "text", "text": "" }), json!({ "type": "text_delta", "text": TEXT }), "end_turn")
        }
    };
    let usage = json!({ "input_tokens": 1, "output_tokens": 1 });
    let message = json!({ "type": "message", "id": id, "role": "assistant", "model": "scripted", "content": [], "usage": usage });
    vec![
        json!({ "type": "message_start", "message": message }),
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": stop_reason }, "usage": usage }),
        json!({ "type": "message_stop" }),
    ]
}

fn responses(id: &str, call: Option<ToolCall>) -> Vec<Value> {
    let item = match call {
        Some(ToolCall { id, name, input }) => {
            let (namespace, name) =
                name.split_once('.').map_or((None, name), |(space, name)| (Some(space), name));
            let arguments = input.to_string();
            json!({ "type": "function_call", "call_id": id, "namespace": namespace, "name": name, "arguments": arguments })
        }
        None => {
            let content = json!([{ "type": "output_text", "text": TEXT }]);
            json!({ "type": "message", "id": id, "role": "assistant", "content": content })
        }
    };
    vec![
        json!({ "type": "response.created", "response": { "id": id } }),
        json!({ "type": "response.output_item.done", "item": item }),
        json!({ "type": "response.completed", "response": { "id": id } }),
    ]
}

fn chat(id: &str, call: Option<ToolCall>) -> Vec<Value> {
    let (delta, finish_reason) = match call {
        Some(ToolCall { id, name, input }) => {
            let function = json!({ "name": name, "arguments": input.to_string() });
            let calls = json!([{ "index": 0, "id": id, "type": "function", "function": function }]);
            (json!({ "role": "assistant", "tool_calls": calls }), "tool_calls")
        }
        None => (json!({ "role": "assistant", "content": TEXT }), "stop"),
    };
    let chunk = |delta: Value, finish_reason: Option<&str>| {
        let choices = json!([{ "index": 0, "delta": delta, "finish_reason": finish_reason }]);
        json!({ "object": "chat.completion.chunk", "id": id, "created": 0, "model": "scripted", "choices": choices })
    };
    vec![chunk(delta, None), chunk(json!({}), Some(finish_reason))]
}

fn gemini(call: Option<ToolCall>) -> Vec<Value> {
    let part = match call {
        Some(ToolCall { id, name, input }) => {
            json!({ "functionCall": { "id": id, "name": name, "args": input } })
        }
        None => json!({ "text": TEXT }),
    };
    vec![
        json!({ "candidates": [{ "content": { "role": "model", "parts": [part] }, "finishReason": "STOP" }] }),
    ]
}

/// The messages of a request, oldest first.
pub fn history(request: &Value) -> &[Value] {
    let list = ["messages", "input", "contents"].iter().find_map(|field| request[field].as_array());
    list.map_or(&[], Vec::as_slice)
}

pub fn is_from_model(message: &Value) -> bool {
    message["role"] == "assistant" || message["role"] == "model" || message["type"] == "function_call"
}

/// All the text in a message, at any depth.
pub fn text(value: &Value) -> String {
    match value {
        Value::String(text) => format!("{text}\n"),
        Value::Array(items) => items.iter().map(text).collect(),
        Value::Object(fields) => fields.values().map(text).collect(),
        _ => String::new(),
    }
}
