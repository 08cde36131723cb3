//! Errors, as they travel over HTTP.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::error::{Code, Error};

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

pub fn status_of(code: Code) -> StatusCode {
    STATUSES.iter().find(|pair| pair.0 == code).map_or(StatusCode::SERVICE_UNAVAILABLE, |pair| pair.1)
}

pub fn code_of(status: StatusCode) -> Code {
    STATUSES.iter().find(|pair| pair.1 == status).map_or(Code::Device, |pair| pair.0)
}
