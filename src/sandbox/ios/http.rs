//! The port: `/run` and `/status` for callers, and `/host/*` for the app in the simulator.

use std::net::TcpListener;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, JsonRejection};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router, middleware};
use serde_json::json;

use super::Sandbox;
use super::guard::{self, Guard};
use crate::error::{Code, Error};
use crate::sandbox::outcome::MAX_ANSWER_BYTES;
use crate::sandbox::snippet::MAX_MESSAGE_BYTES;
use crate::sandbox::{Sdk, Snippet};

/// How long a snippet may wait for its turn.
pub const QUEUE_LIMIT: Duration = Duration::from_mins(3);
/// The app gives up on a poll after 30 s.
const POLL_LIMIT: Duration = Duration::from_secs(20);
const LAST_REPLIES: Duration = Duration::from_millis(500);
/// Any other code is 503.
const STATUSES: [(Code, StatusCode); 4] = [
    (Code::Usage, StatusCode::BAD_REQUEST),
    (Code::ClaimGone, StatusCode::GONE),
    (Code::Busy, StatusCode::TOO_MANY_REQUESTS),
    (Code::Pending, StatusCode::TOO_MANY_REQUESTS),
];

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
        .layer(middleware::from_fn_with_state(Arc::new(Guard::from_env()), guard::screen))
        .layer(middleware::map_response(close_after_refusal))
        .with_state(Arc::clone(&sandbox));
    std::thread::Builder::new().spawn(move || {
        runtime.block_on(async {
            let watched = Arc::clone(&sandbox);
            let server = axum::serve(listener, routes);
            let server = server.with_graceful_shutdown(async move { watched.relay.closed().await });
            let serving = tokio::spawn(server.into_future());
            sandbox.relay.closed().await;
            let _ = tokio::time::timeout(LAST_REPLIES, serving).await;
        });
        // A first check may still be waiting for npm.
        runtime.shutdown_background();
    })
}

async fn run(State(sandbox): State<Arc<Sandbox>>, body: Result<Json<Snippet>, JsonRejection>) -> Response {
    let outcome = match body {
        Ok(Json(snippet)) if snippet.platform == Sdk::Ios => {
            sandbox.run(snippet, Instant::now() + QUEUE_LIMIT).await
        }
        Ok(_) => Err(Code::Usage
            .because("a macOS snippet never runs over HTTP")
            .hint("use `simbroker sandbox run --platform macos`")),
        Err(rejection) => {
            let status = if matches!(rejection, JsonRejection::JsonDataError(_)) {
                StatusCode::BAD_REQUEST
            } else {
                rejection.status()
            };
            let hint = r#"send application/json such as {"code":"return 1"}, with at most 1 MiB of code"#;
            return refusal(status, &Code::Usage.because(rejection.body_text()).hint(hint));
        }
    };
    outcome
        .map_or_else(|error| refusal(status_of(error.code), &error), |outcome| Json(outcome).into_response())
}

async fn status(State(sandbox): State<Arc<Sandbox>>) -> Response {
    let listing = &sandbox.listing;
    let mut status = json!({ "hostConnected": sandbox.is_host_connected(), "simulator": listing.simulator });
    if let Some(url) = &listing.simdeck_url {
        status["simdeck_url"] = url.as_str().into();
    }
    Json(status).into_response()
}

/// The app polls again the moment that it is answered, so an idle poll is held.
async fn next_job(State(sandbox): State<Arc<Sandbox>>) -> Response {
    match tokio::time::timeout(POLL_LIMIT, sandbox.relay.next_job()).await {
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

/// A refused request's body may be unread, which ends the connection. Untold, a client would reuse it.
async fn close_after_refusal(mut response: Response) -> Response {
    if response.status().is_client_error() {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

pub(super) fn refusal(status: StatusCode, error: &Error) -> Response {
    let body = json!({ "ok": false, "error": error.message, "code": error.code, "hint": error.hint });
    (status, Json(body)).into_response()
}

fn status_of(code: Code) -> StatusCode {
    STATUSES.iter().find(|pair| pair.0 == code).map_or(StatusCode::SERVICE_UNAVAILABLE, |pair| pair.1)
}

pub fn code_of(status: StatusCode) -> Code {
    STATUSES.iter().find(|pair| pair.1 == status).map_or(Code::Device, |pair| pair.0)
}
