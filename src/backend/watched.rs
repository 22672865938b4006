//! A connection with one user, which fails once its server has been replaced.

use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use tokio::sync::watch;

use super::demotion::{self, ROLE_INTERVAL};
use super::{Backend, Connection, Dialect, Error};

pub struct WatchedConnection {
    pub connection: Connection,
    pub dialect: Dialect,
    /// The reply to CLIENT INFO, once that has been asked.
    pub client_info: Option<Bytes>,
    /// When it was opened, or last asked its server for its role.
    pub role_asked_at: Instant,
    /// See [`Backend::master_found`].
    pub master_found: watch::Receiver<()>,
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

    /// Give its reply to [`Self::note_role`].
    pub fn role_question_if_due(&mut self, backend: &Backend) -> Option<Bytes> {
        let is_due = backend.needs_role_checks() && self.role_asked_at.elapsed() >= ROLE_INTERVAL;
        is_due.then(|| {
            self.role_asked_at = Instant::now();
            demotion::role_question(self.dialect.protocol)
        })
    }

    pub fn note_role(backend: &Rc<Backend>, reply: &[u8]) {
        if demotion::is_master(reply) == Some(false) {
            backend.found_replica();
        }
    }

    /// For a connection that would never be told that its server is a replica, as a subscriber's.
    pub fn fail_on_demotion(&mut self) {
        let mut master_found = self.master_found.clone();
        let moved = std::mem::replace(&mut self.moved, Box::pin(std::future::pending()));
        self.moved = Box::pin(async move {
            tokio::select! {
                error = moved => error,
                Ok(()) = master_found.changed() => Error::Demoted,
            }
        });
    }

    /// Whether it is open, has nothing to read, and is not known to be left on a replica.
    pub fn is_quiet(&mut self) -> bool {
        !self.master_found.has_changed().unwrap_or(true)
            && self
                .poll_frame(&mut Context::from_waker(Waker::noop()))
                .is_pending()
    }
}
