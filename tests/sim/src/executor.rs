//! Virtual time, and the threads that run in it. Nothing here knows of locks.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use futures::future::LocalBoxFuture;

/// True time since the start of the run. No machine's clock ticks more slowly.
pub type Micros = u64;
pub const MS: Micros = 1000;

/// More than any run needs: the code under test is going round in circles.
const MAX_POLLS: u64 = 5_000_000;

#[derive(Default)]
pub struct Executor {
    now: Cell<Micros>,
    events: RefCell<BTreeMap<(Micros, u64), Event>>,
    events_made: Cell<u64>,
    tasks: RefCell<Vec<Option<Task>>>,
    ready: Arc<Mutex<VecDeque<usize>>>,
    polls: Cell<u64>,
}

enum Event {
    Wake(Waker),
    Run(Box<dyn FnOnce()>),
}

struct Task {
    future: LocalBoxFuture<'static, ()>,
    waker: Waker,
    thread: Rc<Thread>,
}

#[derive(Default)]
pub struct Thread {
    paused_until: Cell<Micros>,
    /// It stands still in the middle of a step.
    is_interrupted: Cell<bool>,
    parked: RefCell<Vec<Waker>>,
    is_dead: Cell<bool>,
}

impl Thread {
    pub fn pause_until(&self, end: Micros) {
        self.paused_until.update(|earlier| earlier.max(end));
    }

    pub fn is_dead(&self) -> bool {
        self.is_dead.get()
    }
}

struct TaskWaker(usize, Arc<Mutex<VecDeque<usize>>>);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.1.lock().unwrap().push_back(self.0);
    }
}

impl Executor {
    pub fn now(&self) -> Micros {
        self.now.get()
    }

    pub fn at(&self, time: Micros, action: impl FnOnce() + 'static) {
        self.schedule(time, Event::Run(Box::new(action)));
    }

    pub fn sleep(self: &Rc<Self>, length: Micros) -> Sleep {
        self.sleep_until(self.now() + length)
    }

    pub fn sleep_until(self: &Rc<Self>, due: Micros) -> Sleep {
        Sleep {
            executor: Rc::clone(self),
            due,
            event: None,
        }
    }

    pub fn spawn(&self, thread: &Rc<Thread>, future: LocalBoxFuture<'static, ()>) {
        if thread.is_dead() {
            return;
        }
        let mut tasks = self.tasks.borrow_mut();
        let waker = Waker::from(Arc::new(TaskWaker(tasks.len(), Arc::clone(&self.ready))));
        waker.wake_by_ref();
        tasks.push(Some(Task {
            future,
            waker,
            thread: Rc::clone(thread),
        }));
    }

    /// Runs until `is_over`, or until nothing is left to happen.
    pub fn run(&self, is_over: impl Fn() -> bool) {
        while !is_over() {
            let ready = self.ready.lock().unwrap().pop_front();
            if let Some(id) = ready {
                self.poll(id);
                continue;
            }
            let Some(((time, _), event)) = self.events.borrow_mut().pop_first() else {
                return;
            };
            self.now.set(time);
            match event {
                Event::Wake(waker) => waker.wake(),
                Event::Run(action) => action(),
            }
        }
    }

    /// Called from inside one of the thread's tasks: the rest of the world goes on meanwhile.
    pub fn interrupt(&self, thread: &Thread, length: Micros) {
        let end = self.now() + length;
        thread.is_interrupted.set(true);
        thread.pause_until(end);
        // A fault may lengthen the pause meanwhile.
        while self.now() < thread.paused_until.get() {
            let end = thread.paused_until.get();
            self.at(end, || {});
            self.run(|| self.now() >= end);
        }
        thread.is_interrupted.set(false);
        thread.parked.take().into_iter().for_each(Waker::wake);
    }

    pub fn kill(&self, thread: &Rc<Thread>) {
        thread.is_dead.set(true);
        let tasks = self.tasks.borrow();
        let own = tasks
            .iter()
            .flatten()
            .filter(|task| Rc::ptr_eq(&task.thread, thread));
        own.for_each(|task| task.waker.wake_by_ref());
    }

    /// Tasks and events refer to the executor, so it is not freed without this.
    pub fn shut_down(&self) {
        loop {
            let (tasks, events) = (self.tasks.take(), self.events.take());
            if tasks.is_empty() && events.is_empty() {
                return;
            }
            tasks
                .iter()
                .flatten()
                .for_each(|task| task.thread.is_dead.set(true));
        }
    }

    fn poll(&self, id: usize) {
        self.polls.update(|polls| polls + 1);
        assert!(self.polls.get() < MAX_POLLS, "the tasks never come to rest");
        let Some(mut task) = self.tasks.borrow_mut()[id].take() else {
            return;
        };
        let thread = &task.thread;
        if thread.is_interrupted.get() {
            thread.parked.borrow_mut().push(task.waker.clone());
        } else if thread.is_dead() {
            return;
        } else if thread.paused_until.get() > self.now() {
            self.schedule(thread.paused_until.get(), Event::Wake(task.waker.clone()));
        } else {
            // An interruption swallows the task's own wake-ups, since it is out of the list.
            let before = self.now();
            let mut cx = Context::from_waker(&task.waker);
            if task.future.as_mut().poll(&mut cx).is_ready() {
                return;
            }
            if self.now() > before {
                task.waker.wake_by_ref();
            }
        }
        self.tasks.borrow_mut()[id] = Some(task);
    }

    fn schedule(&self, time: Micros, event: Event) -> (Micros, u64) {
        self.events_made.update(|count| count + 1);
        let key = (time.max(self.now()), self.events_made.get());
        self.events.borrow_mut().insert(key, event);
        key
    }
}

pub struct Sleep {
    executor: Rc<Executor>,
    due: Micros,
    event: Option<(Micros, u64)>,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if self.executor.now() >= self.due {
            return Poll::Ready(());
        }
        if self.event.is_none() {
            let wake = Event::Wake(cx.waker().clone());
            self.event = Some(self.executor.schedule(self.due, wake));
        }
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if let Some(key) = self.event {
            self.executor.events.borrow_mut().remove(&key);
        }
    }
}
