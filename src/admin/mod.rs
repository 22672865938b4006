//! What the proxy tells operators: a status page, Prometheus metrics, health, and twemproxy's stats port.

mod catalog;
mod http;
mod page;
mod process;
mod prometheus;
mod stats;
mod status;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

pub use page::Access;
pub use stats::describe_stats;
pub use status::{Inspector, PoolView, Status};

const MAX_VISITORS: usize = 16;
const MAX_VISIT: Duration = Duration::from_secs(10);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

/// Serves the status page, `/metrics`, `/healthz` and `/readyz`.
pub async fn serve_http(listener: TcpListener, access: Access, status: Arc<Status>) {
    let answer = |stream| http::answer(stream, access, Arc::clone(&status));
    tokio::join!(accept(listener, answer), page::keep_trends(&status));
}

/// Serves twemproxy's line of JSON.
pub async fn serve_stats(listener: TcpListener, status: Arc<Status>) {
    accept(listener, |stream| {
        stats::answer(stream, Arc::clone(&status))
    })
    .await;
}

/// At the limit the oldest visitor goes, so that idle ones cannot shut a health check out.
async fn accept<F>(listener: TcpListener, answer: impl Fn(TcpStream) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let mut visitors = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            continue;
        };
        visitors.retain(|visitor| !visitor.is_finished());
        if visitors.len() == MAX_VISITORS
            && let Some(oldest) = visitors.pop_front()
        {
            oldest.abort();
        }
        visitors.push_back(tokio::spawn(timeout(MAX_VISIT, answer(stream))));
        // A burst of visitors gets its answers before it is judged idle.
        tokio::task::yield_now().await;
    }
}
