//! The status page: its files, and the JSON that it draws. It can change nothing.

mod access;
mod locks;
mod overview;
mod query;
mod traffic;
mod trends;

use hyper::StatusCode;
use hyper::http::request::Parts;
use serde_json::{Value, json};

use super::Status;
pub use access::{Access, is_addressed_to_loopback};
use query::Query;
pub use trends::{Trends, keep_trends};

const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! files {
    ($($name:literal $kind:expr),*) => {
        &[$((concat!("/", $name), $kind, include_str!(concat!("assets/", $name)))),*]
    };
}

/// Each one's path, type and text.
const FILES: &[(&str, &str, &str)] = files![
    "index.html" HTML,
    "icon.svg" "image/svg+xml",
    "style.css" "text/css; charset=utf-8",
    "views.css" "text/css; charset=utf-8",
    "api.js" SCRIPT,
    "dom.js" SCRIPT,
    "format.js" SCRIPT,
    "frame.js" SCRIPT,
    "lock.js" SCRIPT,
    "locks.js" SCRIPT,
    "main.js" SCRIPT,
    "overview.js" SCRIPT,
    "parts.js" SCRIPT,
    "place.js" SCRIPT,
    "plot.js" SCRIPT,
    "traffic.js" SCRIPT
];

/// Why a request for JSON is not answered.
struct Problem(StatusCode, String);

/// Its type and text.
pub fn file(path: &str) -> Option<(&'static str, &'static str)> {
    let path = if path == "/" { "/index.html" } else { path };
    let found = FILES.iter().find(|(known, ..)| *known == path);
    found.map(|(_, kind, text)| (*kind, *text))
}

/// `route` is what follows `/api/`.
pub async fn api(
    route: &str,
    request: &Parts,
    peer: &str,
    access: Access,
    status: &Status,
) -> (StatusCode, Value) {
    match answer(route, request, peer, access, status).await {
        Ok(value) => (StatusCode::OK, value),
        Err(Problem(code, text)) => (code, json!({ "error": text })),
    }
}

async fn answer(
    route: &str,
    request: &Parts,
    peer: &str,
    access: Access,
    status: &Status,
) -> Result<Value, Problem> {
    if route == "status" {
        return Ok(overview::of(status, access).await);
    }
    let query = Query(request.uri.query().unwrap_or_default());
    let name = query.bytes("pool").unwrap_or_default();
    let pool = status
        .views()
        .into_iter()
        .find(|pool| pool.settings.name.as_bytes() == name);
    let pool = pool.ok_or_else(|| not_found("there is no such pool; name one with ?pool="))?;
    let (user, password) = access.admin(&request.headers, peer, &pool)?;
    match route {
        "session" => Ok(
            json!({ "user": user.name, "token": password.map(|it| access::token(&pool, &user, it)) }),
        ),
        "locks" => locks::held(&pool, &user, &query).await,
        "lock" => locks::one(&pool, &user, &query).await,
        "hot" => Ok(traffic::hot(&pool, &user)),
        "slowlog" => Ok(traffic::slowlog(&pool, &user)),
        "clients" => Ok(traffic::clients(&pool)),
        _ => Err(not_found("there is no such route")),
    }
}

fn not_found(text: &str) -> Problem {
    Problem(StatusCode::NOT_FOUND, text.to_owned())
}
