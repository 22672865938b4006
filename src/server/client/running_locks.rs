//! A connection's lock commands that have started and not ended.

use std::cell::Cell;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::task::unconstrained;

/// With this many running, a worker has enough to keep its masters busy.
const PLENTY_IN_WORKER: usize = 1024;
/// Once it has this many, more would only wait for the masters, and starting them would keep
/// it from those that can go.
const MANY_IN_WORKER: usize = 2048;
/// Even then, each connection may have this many.
const SHARE: usize = 16;

thread_local! {
    static IN_WORKER: Cell<usize> = const { Cell::new(0) };
}

pub fn is_worker_busy() -> bool {
    IN_WORKER.get() >= PLENTY_IN_WORKER
}

/// Commands are polled in the order in which they were added or woken. The lock service counts on
/// that when it holds back an UNLOCK and the LOCK after it, and wakes them in turn.
pub struct RunningLocks<T> {
    /// Most connections have one at a time. The set would wake the task once more for each poll of it.
    only: Option<Numbered<T>>,
    several: FuturesUnordered<Numbered<T>>,
}

struct Numbered<T>(u64, LocalBoxFuture<'static, T>);

impl<T> Drop for Numbered<T> {
    fn drop(&mut self) {
        IN_WORKER.set(IN_WORKER.get() - 1);
    }
}

impl<T> Future for Numbered<T> {
    type Output = (u64, T);

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.1.poll_unpin(cx).map(|output| (self.0, output))
    }
}

impl<T> RunningLocks<T> {
    pub fn new() -> Self {
        Self {
            only: None,
            several: FuturesUnordered::new(),
        }
    }

    pub fn add(&mut self, number: u64, command: impl Future<Output = T> + 'static) {
        IN_WORKER.set(IN_WORKER.get() + 1);
        let command = Numbered(number, Box::pin(command));
        if self.count() == 0 {
            self.only = Some(command);
        } else {
            self.several.extend(self.only.take());
            self.several.push(command);
        }
    }

    pub fn count(&self) -> usize {
        usize::from(self.only.is_some()) + self.several.len()
    }

    /// Without room, the connection has commands of its own whose ends will wake it.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.count() < SHARE || IN_WORKER.get() < MANY_IN_WORKER
    }

    /// Polls commands until one ends.
    #[inline]
    pub fn next_ended(&mut self, cx: &mut Context<'_>) -> Option<(u64, T)> {
        if self.count() == 0 {
            return None;
        }
        // Tokio would otherwise put some commands off when the task has done much, in any order.
        let polled = match &mut self.only {
            Some(only) => pin!(unconstrained(only)).poll(cx).map(Some),
            None => pin!(unconstrained(self.several.next())).poll(cx),
        };
        let Poll::Ready(ended) = polled else {
            return None;
        };
        self.only = None;
        ended
    }

    /// Drops the commands whose numbers match. The others are polled next in request order.
    pub fn cancel(&mut self, matches: impl Fn(u64) -> bool) {
        self.only.take_if(|command| matches(command.0));
        let mut commands = Vec::from_iter(std::mem::take(&mut self.several));
        commands.sort_unstable_by_key(|command| command.0);
        commands.retain(|command| !matches(command.0));
        self.several.extend(commands);
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use futures::channel::oneshot;

    use super::*;

    #[test]
    fn a_crowded_worker_leaves_each_connection_only_its_share() {
        let fill = || {
            let mut running = RunningLocks::<()>::new();
            while running.has_room() {
                running.add(running.count() as u64, std::future::pending());
            }
            running
        };
        let (mut first, second) = (fill(), fill());
        assert_eq!([first.count(), second.count()], [MANY_IN_WORKER, SHARE]);
        first.cancel(|number| number >= 100);
        assert!(second.has_room());
        drop((first, second));
        assert_eq!(fill().count(), MANY_IN_WORKER);
    }

    #[test]
    fn commands_are_polled_in_the_order_of_their_wakes() {
        let cx = &mut Context::from_waker(Waker::noop());
        let mut running = RunningLocks::new();
        let mut wakes = [0, 1, 2, 3].map(|number| {
            let (wake, woken) = oneshot::channel::<()>();
            running.add(number, woken);
            assert!(running.next_ended(cx).is_none());
            Some(wake)
        });
        for number in [2, 0, 3, 1] {
            wakes[number] = None;
        }
        let ended = std::iter::from_fn(|| running.next_ended(cx));
        assert_eq!(
            Vec::from_iter(ended.map(|(number, _)| number)),
            [2, 0, 3, 1]
        );
    }
}
