//! The port: `/run` and `/status` for callers, and `/host/*` for the app in the simulator.

use std::net::TcpListener;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, JsonRejection};
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router, middleware};
use serde_json::{Map, Value, json};

use super::{Sandbox, text_variable};
use crate::error::{Code, Error, Result};
use crate::sandbox::Sdk;
use crate::sandbox::registry::StartedBy;
use crate::sandbox::snippet::{MAX_ANSWER_BYTES, MAX_MESSAGE_BYTES, Snippet};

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
        .layer(middleware::from_fn_with_state(Arc::new(Guard::of(sandbox.listing.started_by)), protect))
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

// Who may use the port. Any web page can send requests to 127.0.0.1, so browsers are the concern.

/// A browser sends one of these, even for an image, and the host app sends none.
const BROWSER_HEADERS: [&str; 3] = ["origin", "referer", "sec-fetch-site"];

struct Guard {
    /// Those that are allowed besides loopback's. With `None`, no web page is.
    origins: Option<String>,
}

impl Guard {
    fn of(started_by: StartedBy) -> Self {
        let origins = text_variable("SDKRUN_ALLOWED_ORIGINS").unwrap_or_default();
        Self { origins: (started_by == StartedBy::Ios).then_some(origins) }
    }

    fn check(&self, path: &str, headers: &HeaderMap) -> Result<()> {
        let text = |name| headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default());
        // A page whose own name has been pointed at 127.0.0.1 sends no foreign origin, but it sends that name.
        if !text(header::HOST).is_some_and(is_loopback) {
            return Err(Code::Usage
                .because("the Host header is not loopback")
                .hint("use 127.0.0.1 or localhost"));
        }
        let is_browser = BROWSER_HEADERS.iter().any(|name| headers.contains_key(*name));
        if is_browser && (path.starts_with("/host/") || self.origins.is_none()) {
            return Err(Code::Usage
                .because("this address is closed to web pages, whatever their origin")
                .hint("use /run of a `simbroker sandbox ios`"));
        }
        match text(header::ORIGIN) {
            Some(origin) if !self.allows(origin) => Err(Code::Usage
                .because(format!("the origin {origin} is not in SDKRUN_ALLOWED_ORIGINS"))
                .hint("add it to SDKRUN_ALLOWED_ORIGINS and restart the sandbox, if that site may run code as you")),
            _ => Ok(()),
        }
    }

    fn allows(&self, origin: &str) -> bool {
        let mut named =
            self.origins.iter().flat_map(|all| all.split(',')).map(|it| it.trim().trim_end_matches('/'));
        named.any(|allowed| !allowed.is_empty() && allowed.eq_ignore_ascii_case(origin))
            || ["http://", "https://"]
                .iter()
                .any(|scheme| origin.strip_prefix(scheme).is_some_and(is_loopback))
    }
}

fn is_loopback(authority: &str) -> bool {
    let names = ["127.0.0.1", "localhost", "[::1]"];
    authority.parse().is_ok_and(|it: Authority| names.iter().any(|name| it.host().eq_ignore_ascii_case(name)))
}

/// Wraps every route.
async fn protect(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    if let Err(error) = guard.check(request.uri().path(), request.headers()) {
        return refusal(StatusCode::FORBIDDEN, &error);
    }
    let origin = request.headers().get(header::ORIGIN).cloned();
    let mut response =
        if request.method() == Method::OPTIONS { preflight() } else { next.run(request).await };
    let headers = response.headers_mut();
    headers.extend(origin.map(|origin| (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin)));
    // The app polls one unchanging URL, and must never be handed a job from a cache.
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::VARY, HeaderValue::from_static("origin"));
    response
}

fn preflight() -> Response {
    let allowed = [
        ("access-control-allow-methods", "GET, POST"),
        ("access-control-allow-headers", "content-type"),
        ("access-control-allow-private-network", "true"),
    ];
    (StatusCode::NO_CONTENT, allowed).into_response()
}

/// Any other code is 503.
const STATUSES: [(Code, StatusCode); 4] = [
    (Code::Usage, StatusCode::BAD_REQUEST),
    (Code::ClaimGone, StatusCode::GONE),
    (Code::Busy, StatusCode::TOO_MANY_REQUESTS),
    (Code::Pending, StatusCode::TOO_MANY_REQUESTS),
];

pub fn refusal(status: StatusCode, error: &Error) -> Response {
    let body = json!({ "ok": false, "error": error.message, "code": error.code, "hint": error.hint });
    (status, Json(body)).into_response()
}

fn status_of(code: Code) -> StatusCode {
    STATUSES.iter().find(|pair| pair.0 == code).map_or(StatusCode::SERVICE_UNAVAILABLE, |pair| pair.1)
}

pub fn code_of(status: StatusCode) -> Code {
    STATUSES.iter().find(|pair| pair.1 == status).map_or(Code::Device, |pair| pair.0)
}
