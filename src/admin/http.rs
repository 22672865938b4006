//! The routes of `--admin-addr`.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::{Access, Status, page, prometheus};
use crate::backend::Stream;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PLAIN: &str = "text/plain; charset=utf-8";
const MAX_REQUEST_BYTES: usize = 16 * 1024;
/// The page may load nothing from elsewhere, and no other site may show it or use its answers.
const PAGE_HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

type Reply = Response<Full<Bytes>>;

pub async fn answer(stream: TcpStream, access: Access, status: Arc<Status>) {
    let peer = stream
        .peer_addr()
        .map(|it| it.to_string())
        .unwrap_or_default();
    let mut stream = Stream::Tcp(stream);
    if let Some(tls) = status.tls() {
        match TlsAcceptor::from(tls).accept(stream).await {
            Ok(secured) => stream = Stream::Tls(Box::new(secured.into())),
            Err(error) => return tracing::debug!(%error, "admin handshake failed"),
        }
    }
    let service = service_fn(|request: Request<_>| {
        let (request, peer, status) = (request.into_parts().0, &peer, &status);
        async move { Ok::<_, Infallible>(route(&request, peer, access, status).await) }
    });
    let served = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    if let Err(error) = served.await {
        tracing::debug!(%error, "admin request failed");
    }
}

async fn route(request: &Parts, peer: &str, access: Access, status: &Arc<Status>) -> Reply {
    let Parts {
        method,
        uri,
        headers,
        ..
    } = request;
    if access == Access::Open && !page::is_addressed_to_loopback(headers) {
        return line(StatusCode::FORBIDDEN, "ask for 127.0.0.1 or localhost");
    }
    if method != Method::GET && method != Method::HEAD {
        let mut refusal = line(StatusCode::METHOD_NOT_ALLOWED, "use GET");
        let allowed = HeaderValue::from_static("GET, HEAD");
        refusal.headers_mut().insert(ALLOW, allowed);
        return refusal;
    }
    match uri.path() {
        "/metrics" => match prometheus::render(status) {
            Ok(text) => reply(StatusCode::OK, OPENMETRICS, text),
            Err(error) => line(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
        },
        "/healthz" => line(StatusCode::OK, "ok"),
        "/readyz" => readiness(uri.query().unwrap_or_default(), status),
        path if let Some((kind, text)) = page::file(path) => {
            for_page(reply(StatusCode::OK, kind, text))
        }
        path if let Some(route) = path.strip_prefix("/api/") => {
            let (code, value) = page::api(route, request, peer, access, status).await;
            for_page(reply(code, "application/json", value.to_string()))
        }
        _ => line(
            StatusCode::NOT_FOUND,
            "try /, /metrics, /healthz or /readyz",
        ),
    }
}

/// For the pools that the query names, or else for all.
fn readiness(query: &str, status: &Status) -> Reply {
    let names = query
        .split('&')
        .filter_map(|pair| pair.strip_prefix("pool="));
    let names: Vec<_> = names
        .map(|name| percent_decode_str(name).decode_utf8_lossy())
        .collect();
    if let Some(name) = names.iter().find(|name| status.lacks_pool(name)) {
        return line(StatusCode::NOT_FOUND, &format!("there is no pool {name:?}"));
    }
    match status.why_not_ready_among(|pool| names.is_empty() || names.iter().any(|it| it == pool)) {
        None => line(StatusCode::OK, "ready"),
        Some(reason) => line(StatusCode::SERVICE_UNAVAILABLE, &reason),
    }
}

fn for_page(mut reply: Reply) -> Reply {
    for (name, value) in PAGE_HEADERS {
        reply
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    reply
}

fn line(code: StatusCode, text: &str) -> Reply {
    reply(code, PLAIN, format!("{text}\n"))
}

fn reply(code: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()));
    *reply.status_mut() = code;
    let content_type = HeaderValue::from_static(content_type);
    reply.headers_mut().insert(CONTENT_TYPE, content_type);
    reply
}
