//! The port: `/run` and `/status` for callers, and `/host/*` for the app in the simulator.

use std::net::TcpListener;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, JsonRejection};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router, middleware};
use serde_json::{Map, Value, json};

use super::guard::{self, Guard};
use super::refusal::{refusal, status_of};
use super::sandbox::Sandbox;
use crate::error::Code;
use crate::sandbox::outcome::MAX_ANSWER_BYTES;
use crate::sandbox::sdk::Sdk;
use crate::sandbox::snippet::{MAX_MESSAGE_BYTES, Snippet};

/// How long a snippet may wait for its turn.
pub const QUEUE_LIMIT: Duration = Duration::from_mins(3);
/// A caller that must answer sooner sends a shorter limit in this header, in milliseconds.
pub const QUEUE_LIMIT_HEADER: &str = "simbroker-queue-limit-ms";
/// The app gives up on a poll after 30 s.
const POLL_LIMIT: Duration = Duration::from_secs(20);
/// How long a closing sandbox may take to send its last replies.
const CLOSE_LIMIT: Duration = Duration::from_millis(500);

/// Serves on a thread of its own, which ends when the sandbox closes.
pub(super) fn serve(listener: TcpListener, sandbox: Arc<Sandbox>) -> std::io::Result<JoinHandle<()>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    let listener = listener.tap_io(|connection| _ = connection.set_nodelay(true));
    let routes = Router::new()
        .route("/run", post(run).layer(DefaultBodyLimit::max(MAX_MESSAGE_BYTES)))
        .route("/status", get(status))
        .route("/host/next", get(next_job).head(StatusCode::METHOD_NOT_ALLOWED))
        .route("/host/result", post(result).layer(DefaultBodyLimit::max(MAX_ANSWER_BYTES)))
        .layer(middleware::from_fn_with_state(Arc::new(Guard::from_env()), guard::protect))
        .layer(middleware::map_response(close_after_refusal))
        .with_state(Arc::clone(&sandbox));
    std::thread::Builder::new().spawn(move || {
        runtime.block_on(async {
            let watched = Arc::clone(&sandbox);
            let server = axum::serve(listener, routes);
            let server = server.with_graceful_shutdown(async move { watched.relay.closed().await });
            let serving = tokio::spawn(server.into_future());
            sandbox.relay.closed().await;
            let _ = tokio::time::timeout(CLOSE_LIMIT, serving).await;
        });
        // A first check may still be waiting for npm.
        runtime.shutdown_background();
    })
}

async fn run(
    State(sandbox): State<Arc<Sandbox>>,
    headers: HeaderMap,
    body: Result<Json<Map<String, Value>>, JsonRejection>,
) -> Response {
    let bad_body = |cause: String| {
        Code::Usage
            .because(cause)
            .hint(r#"send application/json such as {"code":"return 1"}, with at most 1 MiB of code"#)
    };
    let mut fields = match body {
        Ok(Json(fields)) => fields,
        Err(JsonRejection::JsonDataError(cause)) => {
            return refusal(StatusCode::BAD_REQUEST, &bad_body(cause.body_text()));
        }
        Err(rejection) => return refusal(rejection.status(), &bad_body(rejection.body_text())),
    };
    fields.retain(|_, value| !value.is_null());
    let asked_limit = headers.get(QUEUE_LIMIT_HEADER).and_then(|limit| limit.to_str().ok()?.parse().ok());
    let start_by = Instant::now() + asked_limit.map_or(QUEUE_LIMIT, Duration::from_millis).min(QUEUE_LIMIT);
    let outcome = match serde_path_to_error::deserialize::<_, Snippet>(Value::Object(fields)) {
        Ok(snippet) if snippet.platform == Sdk::Ios => sandbox.run(snippet, start_by).await,
        Ok(_) => Err(Code::Usage
            .because("a macOS snippet never runs over HTTP")
            .hint("use `simbroker sandbox run --platform macos`")),
        Err(cause) => Err(bad_body(cause.to_string())),
    };
    outcome
        .map_or_else(|error| refusal(status_of(error.code), &error), |outcome| Json(outcome).into_response())
}

async fn status(State(sandbox): State<Arc<Sandbox>>) -> Response {
    let listing = &sandbox.listing;
    let mut status = json!({ "hostConnected": sandbox.relay.is_connected(), "simulator": listing.simulator });
    if let Some(url) = &listing.simdeck_url {
        status["simdeck_url"] = url.as_str().into();
    }
    Json(status).into_response()
}

/// The app polls again the moment that it is answered, so an idle poll is held.
async fn next_job(State(sandbox): State<Arc<Sandbox>>, uri: Uri) -> Response {
    let version =
        uri.query().unwrap_or_default().split('&').find_map(|pair| pair.strip_prefix("hostVersion="));
    match tokio::time::timeout(POLL_LIMIT, sandbox.relay.next_job(version.map(String::from))).await {
        Ok(Some(job)) => Json(job).into_response(),
        Ok(None) | Err(_) => StatusCode::NO_CONTENT.into_response(),
    }
}

async fn result(State(sandbox): State<Arc<Sandbox>>, body: Result<Bytes, BytesRejection>) -> StatusCode {
    match body.map_err(|rejection| rejection.status()) {
        Ok(answer) => {
            sandbox.relay.accept(&answer);
            StatusCode::NO_CONTENT
        }
        Err(status @ StatusCode::PAYLOAD_TOO_LARGE) => {
            sandbox.relay.reject();
            status
        }
        Err(status) => status,
    }
}

/// A refused request's body may be unread, which ends the connection. Without this header, a client would reuse it.
async fn close_after_refusal(mut response: Response) -> Response {
    if response.status().is_client_error() {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}
