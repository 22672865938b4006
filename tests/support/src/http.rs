//! Just enough HTTP for the admin port.

use std::fmt::Display;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::{ClientConfig, ClientConnection, StreamOwned};

use crate::PATIENCE;

#[derive(Clone, Debug)]
pub struct HttpResponse {
    pub status: u16,
    /// The status line and the headers.
    pub head: String,
    pub body: String,
}

#[track_caller]
pub fn http_get(addr: impl Display, path: &str) -> HttpResponse {
    http_get_with(addr, path, &["Host: test"])
}

/// `headers` are whole lines, and should have a `Host`.
#[track_caller]
pub fn http_get_with(addr: impl Display, path: &str, headers: &[&str]) -> HttpResponse {
    parse(&exchange(addr, &request(path, headers)))
}

/// From a server named `localhost`.
pub fn https_get(addr: impl Display, path: &str, config: ClientConfig) -> io::Result<HttpResponse> {
    let socket = TcpStream::connect(addr.to_string())?;
    socket.set_read_timeout(Some(PATIENCE))?;
    let name = "localhost".try_into().map_err(io::Error::other)?;
    let tls = ClientConnection::new(Arc::new(config), name).map_err(io::Error::other)?;
    let (mut stream, mut response) = (StreamOwned::new(tls, socket), String::new());
    stream.write_all(request(path, &["Host: localhost"]).as_bytes())?;
    stream.read_to_string(&mut response)?;
    Ok(parse(&response))
}

/// HTTP/1.0 rules out a chunked body, and closes the connection after it.
fn request(path: &str, headers: &[&str]) -> String {
    format!("GET {path} HTTP/1.0\r\n{}\r\n\r\n", headers.join("\r\n"))
}

#[track_caller]
fn parse(response: &str) -> HttpResponse {
    let (head, body) = response.split_once("\r\n\r\n").expect("an HTTP response");
    let status = head.split(' ').nth(1).and_then(|code| code.parse().ok());
    HttpResponse {
        status: status.expect("an HTTP status"),
        head: head.to_owned(),
        body: body.to_owned(),
    }
}

/// Sends `request`, and reads until the other side closes.
#[track_caller]
pub(crate) fn exchange(addr: impl Display, request: &str) -> String {
    let mut stream = TcpStream::connect(addr.to_string()).expect("connect");
    stream.set_read_timeout(Some(PATIENCE)).expect("a timeout");
    stream.write_all(request.as_bytes()).expect("send");
    let mut response = String::new();
    stream.read_to_string(&mut response).expect("a response");
    response
}

/// The sum of the samples of `name` that carry all of `labels`, in a Prometheus text page.
pub fn metric_in(page: &str, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
    let sample = |line: &str| {
        let (label_set, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
        let has_label = |(key, value): &(&str, &str)| {
            let label = |before| format!("{before}{key}=\"{value}\"");
            label_set.contains(&label('{')) || label_set.contains(&label(','))
        };
        let is_whole_name = label_set.is_empty() || label_set.starts_with('{');
        (is_whole_name && labels.iter().all(has_label)).then(|| value.parse::<f64>().ok())?
    };
    page.lines().filter_map(sample).reduce(|a, b| a + b)
}
