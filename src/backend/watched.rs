//! A connection with one user, which fails once its server has been replaced.

use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::{Connection, Dialect, Error};

pub struct WatchedConnection {
    pub connection: Connection,
    pub dialect: Dialect,
    /// The reply to CLIENT INFO, once that has been asked.
    pub client_info: Option<Bytes>,
    pub moved: LocalBoxFuture<'static, Error>,
}

impl WatchedConnection {
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Error>> {
        if let Poll::Ready(error) = self.moved.poll_unpin(cx) {
            self.moved = Box::pin(std::future::ready(error.clone()));
            return Poll::Ready(Err(error));
        }
        let _ = self.connection.poll_flush(cx)?;
        self.connection.poll_frame(cx)
    }

    pub fn is_quiet(&mut self) -> bool {
        self.poll_frame(&mut Context::from_waker(Waker::noop()))
            .is_pending()
    }
}
