//! The task behind a link: connects on demand, moves bytes, and fails what cannot be answered.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use tokio::task::yield_now;
use tokio::time::{Instant, Sleep, sleep, sleep_until, timeout};

use super::{Shared, checks};
use crate::backend::{Backoff, Connection, Error, arrival};

/// After handing out this much, the driver lets other tasks run, so that clients can pass it on.
const TURN_BYTES: usize = 512 * 1024;

pub(super) async fn run(link: Rc<Shared>) {
    let mut backoff = Backoff::default();
    while poll_fn(|cx| poll_demand(&link, cx)).await {
        let ended = serve(&link, &mut backoff).await;
        let was_connected = link.is_connected.take();
        link.role.stop();
        if let Some(tracking) = link.tracking.as_ref().filter(|_| was_connected) {
            tracking.listener.connection_lost();
        }
        let Err(mut error) = ended else {
            break;
        };
        if was_connected && link.queue.borrow().has_taken_large_request {
            error = error.after_large_request();
        }
        if error == Error::OutOfMemory {
            tracing::warn!("closed a connection to {}: {error}", link.backend.title());
        }
        link.backend.connection_ended(&error);
        link.checks.take();
        let pause = backoff.next_pause();
        let aborted = {
            let mut queue = link.queue.borrow_mut();
            queue.paused_by = (!pause.is_zero()).then(|| error.clone());
            queue.abort()
        };
        link.queue.borrow_mut().publish(&link.backend.metrics);
        for (reply_to, may_have_run) in aborted {
            reply_to.deliver(Err(link.backend.failure(error.clone(), may_have_run)));
        }
        if !pause.is_zero() {
            if !was_connected && matches!(error, Error::Io(_) | Error::TimedOut) {
                // Once the server serves other clients, these must not be told that it is away.
                let _ = timeout(pause, link.backend.next_connection()).await;
            } else {
                sleep(pause).await;
            }
            link.queue.borrow_mut().paused_by = None;
        }
    }
}

/// True when a connection is needed, false when none ever will be.
fn poll_demand(link: &Shared, cx: &Context<'_>) -> Poll<bool> {
    let mut queue = link.queue.borrow_mut();
    if std::mem::take(&mut queue.wants_connection) || !queue.is_empty() {
        return Poll::Ready(true);
    }
    if queue.abandoned {
        return Poll::Ready(false);
    }
    queue.park(cx, &link.backend.metrics);
    Poll::Pending
}

/// Runs one connection until it fails, or until the link is dropped and has nothing left to do.
async fn serve(link: &Shared, backoff: &mut Backoff) -> Result<(), Error> {
    let mut moved = pin!(link.backend.moved());
    let mut traffic = pin!(async {
        let mut connection = link.backend.connect(link.dialect).await?;
        let mut pushes = None;
        if let Some(tracking) = &link.tracking {
            let enable = tracking.enable(&mut connection, &link.backend, link.dialect.protocol);
            pushes = Box::pin(enable).await?.map(|second| (tracking, second));
        }
        link.is_connected.set(true);
        if link.backend.needs_role_checks() {
            link.role.start();
        }
        poll_fn(|cx| {
            exchange(link, &mut connection, backoff, cx)?;
            if let Some((tracking, second)) = &mut pushes {
                tracking.read_pushes(second, cx)?;
            }
            Poll::Pending
        })
        .await
    });
    let mut timer = None;
    poll_fn(|cx| {
        if let Poll::Ready(error) = moved.as_mut().poll(cx) {
            return Poll::Ready(Err(error));
        }
        if let Poll::Ready(ended) = traffic.as_mut().poll(cx) {
            return Poll::Ready(ended);
        }
        let mut queue = link.queue.borrow_mut();
        queue.park(cx, &link.backend.metrics);
        match queue.deadline() {
            Some(deadline) if has_passed(deadline, &mut timer, cx) => {
                Poll::Ready(Err(Error::TimedOut))
            }
            _ if queue.abandoned && queue.is_empty() => Poll::Ready(Ok(())),
            _ => Poll::Pending,
        }
    })
    .await
}

/// Hands out the replies that have come, then writes all that may be sent at once.
fn exchange(
    link: &Shared,
    connection: &mut Connection,
    backoff: &mut Backoff,
    cx: &mut Context<'_>,
) -> Result<(), Error> {
    let turn_end = link.queue.borrow().reply_bytes() + TURN_BYTES;
    let mut is_first = true;
    let mut hand_out = |reply| {
        if std::mem::take(&mut is_first) {
            arrival::note(&link.backend.name);
        }
        hand_out(link, reply, backoff)
    };
    loop {
        if link.queue.borrow().reply_bytes() > turn_end {
            let _ = pin!(yield_now()).poll(cx);
            break;
        }
        let next = link.queue.borrow().unanswered().start;
        if link.checks.borrow().start_at(next) {
            let Poll::Ready(replies) = checks::poll_stretch(link, connection, cx)? else {
                break;
            };
            for reply in replies.into_iter().flatten() {
                hand_out(reply)?;
            }
            continue;
        }
        match connection.poll_frame(cx)? {
            Poll::Ready(push) if push.starts_with(b">") => {
                link.tracking
                    .iter()
                    .for_each(|it| it.take_push(Some(&push)));
            }
            Poll::Ready(reply) => hand_out(reply)?,
            Poll::Pending => break,
        }
    }
    if link.role.is_demoted() {
        return Err(Error::Demoted);
    }
    let mut queue = link.queue.borrow_mut();
    if queue.is_worth_gathering() {
        // Wakes this task again once the sockets that are ready now have had their turn.
        let _ = pin!(yield_now()).poll(cx);
        return Ok(());
    }
    let first_waiting = link.checks.borrow_mut().admit(queue.timeout);
    let kept = first_waiting.map_or(0, |offset| queue.bytes_from(offset));
    let _ = connection.poll_write(cx, &mut queue.output, kept)?;
    queue.note_written();
    Ok(())
}

#[inline]
fn hand_out(link: &Shared, reply: Bytes, backoff: &mut Backoff) -> Result<(), Error> {
    let reply_to = link.queue.borrow_mut().answer(reply.len());
    // Only a hint, since a script can return these words too.
    if reply.starts_with(b"-READONLY") {
        link.ask_role();
    }
    reply_to
        .ok_or_else(|| Error::unasked(&reply))?
        .deliver(Ok(reply));
    link.backend.succeeded();
    backoff.reset();
    Ok(())
}

/// Deadlines only rise, so one timer serves them all and is moved only when it goes off.
fn has_passed(
    deadline: Instant,
    timer: &mut Option<Pin<Box<Sleep>>>,
    cx: &mut Context<'_>,
) -> bool {
    let timer = timer.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
    while timer.as_mut().poll(cx).is_ready() {
        if timer.deadline() >= deadline {
            return true;
        }
        timer.as_mut().reset(deadline);
    }
    false
}
