//! Lets another thread ask something of what a worker keeps for itself.

use std::rc::{Rc, Weak};
use std::sync::{Mutex, PoisonError};

use futures::future::join_all;
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;

const MAX_QUEUED: usize = 64;

type Errand<P> = Box<dyn FnOnce(Rc<P>) + Send>;

/// Each worker has its own `P`.
pub struct Errands<P>(Mutex<Vec<mpsc::Sender<Errand<P>>>>);

impl<P: 'static> Errands<P> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    /// Takes errands on this thread from now on.
    pub fn serve(&self, own: Weak<P>) {
        let (sender, mut errands) = mpsc::channel::<Errand<P>>(MAX_QUEUED);
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(sender);
        spawn_local(async move {
            while let Some(errand) = errands.recv().await {
                own.upgrade().map(errand);
            }
        });
    }

    /// `None` if the worker's `P` has gone. Dropping the result ends the work.
    pub async fn ask_first<F: Future<Output: Send + 'static> + 'static>(
        &self,
        work: impl FnOnce(Rc<P>) -> F + Send + 'static,
    ) -> Option<F::Output> {
        ask(self.workers().into_iter().next()?, work).await
    }

    pub async fn ask_each<T: Send + 'static>(
        &self,
        read: impl Fn(&P) -> T + Clone + Send + 'static,
    ) -> Vec<T> {
        let ask = |worker| {
            let read = read.clone();
            ask(worker, move |own: Rc<P>| std::future::ready(read(&own)))
        };
        let answers = join_all(self.workers().into_iter().map(ask)).await;
        answers.into_iter().flatten().collect()
    }

    fn workers(&self) -> Vec<mpsc::Sender<Errand<P>>> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }
}

async fn ask<P: 'static, F: Future<Output: Send + 'static> + 'static>(
    worker: mpsc::Sender<Errand<P>>,
    work: impl FnOnce(Rc<P>) -> F + Send + 'static,
) -> Option<F::Output> {
    let (mut reply, answer) = oneshot::channel();
    let errand = move |own| {
        spawn_local(async move {
            tokio::select! {
                output = work(own) => drop(reply.send(output)),
                () = reply.closed() => {}
            }
        });
    };
    worker.send(Box::new(errand)).await.ok()?;
    answer.await.ok()
}
