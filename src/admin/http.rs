//! The routes of `--admin-addr`.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::{Status, prometheus};
use crate::backend::Stream;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PLAIN: &str = "text/plain; charset=utf-8";
const MAX_REQUEST_BYTES: usize = 16 * 1024;

type Reply = Response<Full<Bytes>>;

pub async fn answer(stream: TcpStream, status: Arc<Status>) {
    let mut stream = Stream::Tcp(stream);
    if let Some(tls) = status.tls() {
        match TlsAcceptor::from(tls).accept(stream).await {
            Ok(secured) => stream = Stream::Tls(Box::new(secured.into())),
            Err(error) => return tracing::debug!(%error, "admin handshake failed"),
        }
    }
    let service = service_fn(|request| {
        let reply = route(request.method(), request.uri(), &status);
        async { Ok::<_, Infallible>(reply) }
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

fn route(method: &Method, uri: &Uri, status: &Arc<Status>) -> Reply {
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
        _ => line(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz"),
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

fn line(code: StatusCode, text: &str) -> Reply {
    reply(code, PLAIN, format!("{text}\n"))
}

fn reply(code: StatusCode, content_type: &'static str, body: String) -> Reply {
    let mut reply = Response::new(Full::from(body));
    *reply.status_mut() = code;
    let content_type = HeaderValue::from_static(content_type);
    reply.headers_mut().insert(CONTENT_TYPE, content_type);
    reply
}
