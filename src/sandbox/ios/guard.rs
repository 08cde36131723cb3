//! Who may use the port. Any web page can send requests to 127.0.0.1, so browsers are the concern.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::refusal::refusal;
use super::settings::text_variable;
use crate::error::{Code, Result};

const PLAYGROUND: &str = "https://sdk.run";
/// A browser sends one of these, even for an image, and the host app sends none.
const BROWSER_HEADERS: [&str; 3] = ["origin", "referer", "sec-fetch-site"];

pub struct Guard {
    origins: Vec<String>,
}

impl Guard {
    pub fn from_env() -> Self {
        let extra = text_variable("SDKRUN_ALLOWED_ORIGINS").unwrap_or_default();
        let origins = extra.split(',').map(|origin| origin.trim().trim_end_matches('/')).chain([PLAYGROUND]);
        Self { origins: origins.filter(|origin| !origin.is_empty()).map(String::from).collect() }
    }

    fn check(&self, path: &str, headers: &HeaderMap) -> Result<()> {
        let text = |name| headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default());
        // A page whose own name has been pointed at 127.0.0.1 sends no foreign origin, but it sends that name.
        if !text(header::HOST).is_some_and(is_loopback) {
            return Err(Code::Usage
                .because("the Host header is not loopback")
                .hint("use 127.0.0.1 or localhost"));
        }
        if path.starts_with("/host/") && BROWSER_HEADERS.iter().any(|name| headers.contains_key(*name)) {
            return Err(Code::Usage
                .because("/host/ is for the host app, and not for browsers")
                .hint("use /run"));
        }
        match text(header::ORIGIN) {
            Some(origin) if !self.allows(origin) => Err(Code::Usage
                .because(format!("the origin {origin} is not allowed"))
                .hint("add it to SDKRUN_ALLOWED_ORIGINS, if it may run code as you")),
            _ => Ok(()),
        }
    }

    fn allows(&self, origin: &str) -> bool {
        self.origins.iter().any(|allowed| allowed.eq_ignore_ascii_case(origin))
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
pub async fn protect(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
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
