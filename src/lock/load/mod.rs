//! Lets only so much work go to a group's masters at once. The rest waits here, before any timeout
//! has begun, so that time in the proxy's own queue is never blamed on a master.

mod fair_queue;
mod window;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::names::NoQuorum;
use super::simulation::narrowed;
use fair_queue::FairQueue;
pub use fair_queue::{Claim, Class};
use window::Window;

#[derive(Default)]
pub struct Throttle(RefCell<State>);

#[derive(Default)]
struct State {
    window: Window,
    in_use: usize,
    queue: FairQueue<oneshot::Sender<Result<Slot, NoQuorum>>>,
}

impl State {
    fn has_room(&self) -> bool {
        let size = match self.queue.has_renewals() {
            true => self.window.size(),
            false => self.window.for_clients(),
        };
        self.in_use < narrowed(size)
    }
}

/// The right to have one operation with the masters. Dropping it passes it on.
pub struct Slot(Rc<Throttle>);

pub type Queued = oneshot::Receiver<Result<Slot, NoQuorum>>;

impl Throttle {
    pub fn try_slot(self: &Rc<Self>) -> Option<Slot> {
        let state = &mut *self.0.borrow_mut();
        (state.has_room() && state.queue.is_empty()).then(|| {
            state.in_use += 1;
            Slot(Rc::clone(self))
        })
    }

    /// `None` when the queue is full, and this client has more than its share of it.
    pub fn enqueue(&self, claim: Claim) -> Option<Queued> {
        let (sender, queued) = oneshot::channel();
        self.0
            .borrow_mut()
            .queue
            .push(claim, sender)
            .then_some(queued)
    }

    pub fn is_idle(&self) -> bool {
        self.0.borrow().in_use == 0
    }

    pub fn has_queue(&self) -> bool {
        !self.0.borrow().queue.is_empty()
    }

    pub fn observe(&self, took: Duration, timeout: Duration) {
        self.0.borrow_mut().window.observe(took, timeout);
    }

    /// While they are, other work gets fewer turns among them.
    pub fn set_renewals_late(&self, are_late: bool) {
        self.0.borrow_mut().queue.are_renewals_late = are_late;
    }

    /// With no quorum, waiting for a turn would only add up the timeouts.
    pub fn fail_all(&self, cause: &NoQuorum) {
        let mut queue = std::mem::take(&mut self.0.borrow_mut().queue);
        while let Some(waiting) = queue.pop() {
            let _ = waiting.send(Err(cause.clone()));
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let state = &mut *self.0.0.borrow_mut();
        state.in_use -= 1;
        while state.has_room()
            && let Some(waiting) = state.queue.pop()
        {
            if !waiting.is_closed() {
                state.in_use += 1;
                // Its receiver is on this thread, so it is still open.
                let _ = waiting.send(Ok(Self(Rc::clone(&self.0))));
            }
        }
    }
}
