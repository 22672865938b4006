//! Clients' TLS handshakes, paced so that a burst of them holds up nothing else on the thread.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures::{pending, poll};
use tokio::sync::Semaphore;
use tokio::task::yield_now;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::backend::Stream;

const MAX_TIME: Duration = Duration::from_secs(10);
/// A step may sign or verify, which costs as much as hundreds of requests.
const STEPS_PER_ROUND: usize = 2;

thread_local! {
    static STEPS: Arc<Semaphore> = Arc::new(Semaphore::new(STEPS_PER_ROUND));
}

pub async fn accept(stream: Stream, tls: Arc<rustls::ServerConfig>) -> io::Result<Stream> {
    let secured = timeout(MAX_TIME, paced(TlsAcceptor::from(tls).accept(stream))).await??;
    Ok(Stream::Tls(Box::new(secured.into())))
}

/// Waits for its turn before each poll of `work`. It holds no turn while `work` waits, so a client
/// that falls silent delays nobody.
async fn paced<F: Future>(work: F) -> F::Output {
    let (mut work, steps) = (pin!(work), STEPS.with(Arc::clone));
    loop {
        let turn = steps.acquire().await;
        // Returns once the sockets that are ready now have been served.
        yield_now().await;
        drop(turn);
        match poll!(&mut work) {
            Poll::Ready(output) => return output,
            Poll::Pending => pending!(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[tokio::test]
    async fn other_tasks_run_between_steps_and_silent_clients_delay_nobody() {
        for _ in 0..10 {
            tokio::spawn(paced(std::future::pending::<()>()));
        }
        let done = Arc::new(AtomicUsize::new(0));
        for done in std::iter::repeat_n(Arc::clone(&done), 1000) {
            tokio::spawn(paced(async move { done.fetch_add(1, Relaxed) }));
        }
        while let before @ ..1000 = done.load(Relaxed) {
            yield_now().await;
            assert!(done.load(Relaxed) - before <= STEPS_PER_ROUND * 2);
        }
    }
}
