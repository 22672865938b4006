//! One relayed connection: a pipe in each direction, each with a reading and a writing thread.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use super::Direction;
use crate::PATIENCE;
use crate::process::locked;

#[derive(Clone, Copy, Default)]
pub(super) struct Rules {
    pub delay: Duration,
    pub hold: bool,
    pub discard: bool,
}

pub(super) struct Link {
    /// By direction.
    pipes: [Arc<Pipe>; 2],
}

impl Link {
    pub fn open(proxy: TcpStream, server: TcpStream, rules: [Rules; 2]) -> Self {
        let (proxy, server) = (Arc::new(proxy), Arc::new(server));
        let requests = Pipe::open(proxy.clone(), server.clone(), rules[0]);
        let replies = Pipe::open(server, proxy, rules[1]);
        Self {
            pipes: [requests, replies],
        }
    }

    pub fn is_open(&self) -> bool {
        self.pipes.iter().any(|pipe| !locked(&pipe.flow).ended)
    }

    pub fn lost_bytes(&self) -> bool {
        self.pipes.iter().any(|pipe| locked(&pipe.flow).lost_bytes)
    }

    pub fn queued(&self, direction: Direction) -> Vec<u8> {
        let flow = locked(&self.pipes[direction as usize].flow);
        let chunks = flow.queue.iter();
        chunks.flat_map(|chunk| chunk.bytes.clone()).collect()
    }

    pub fn change(&self, direction: Direction, change: impl Fn(&mut Rules)) {
        self.pipes[direction as usize].update(|flow| change(&mut flow.rules));
    }

    pub fn hang_up(&self) {
        let _ = self.pipes[Direction::Replies as usize]
            .to
            .shutdown(Shutdown::Write);
    }

    pub fn cut(&self) {
        for pipe in &self.pipes {
            pipe.update(|flow| flow.ended = true);
            let _ = pipe.to.shutdown(Shutdown::Both);
        }
    }
}

struct Pipe {
    to: Arc<TcpStream>,
    flow: Mutex<Flow>,
    changed: Condvar,
}

#[derive(Default)]
struct Flow {
    rules: Rules,
    queue: VecDeque<Chunk>,
    /// The writing thread has taken a chunk and not yet written it.
    writing: bool,
    /// Once set, nothing more is passed on: TCP never delivers what follows a gap.
    lost_bytes: bool,
    ended: bool,
}

struct Chunk {
    due: Instant,
    /// Empty at the end of the stream.
    bytes: Vec<u8>,
}

impl Pipe {
    fn open(from: Arc<TcpStream>, to: Arc<TcpStream>, rules: Rules) -> Arc<Self> {
        let _ = to.set_nodelay(true);
        let pipe = Arc::new(Self {
            to,
            flow: Mutex::new(Flow {
                rules,
                ..Flow::default()
            }),
            changed: Condvar::new(),
        });
        let (reader, writer) = (pipe.clone(), pipe.clone());
        thread::spawn(move || reader.read_all(&from));
        thread::spawn(move || writer.write_queued());
        pipe
    }

    fn update(&self, change: impl FnOnce(&mut Flow)) {
        change(&mut locked(&self.flow));
        self.changed.notify_all();
    }

    fn read_all(&self, mut from: &TcpStream) {
        let mut buffer = vec![0; 64 * 1024];
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            self.receive(&buffer[..length]);
            if length == 0 {
                return;
            }
        }
    }

    fn receive(&self, bytes: &[u8]) {
        let mut flow = locked(&self.flow);
        let rules = flow.rules;
        if rules.discard || flow.lost_bytes || flow.ended {
            flow.lost_bytes = true;
        } else if rules.hold || !rules.delay.is_zero() || flow.writing || !flow.queue.is_empty() {
            let (due, bytes) = (Instant::now() + rules.delay, bytes.to_vec());
            flow.queue.push_back(Chunk { due, bytes });
            self.changed.notify_all();
        } else {
            // With no fault in force, skip the hand-over to the other thread.
            drop(flow);
            self.deliver(bytes);
        }
    }

    fn write_queued(&self) {
        while let Some(chunk) = self.next_due() {
            self.deliver(&chunk.bytes);
        }
    }

    fn next_due(&self) -> Option<Chunk> {
        let mut flow = locked(&self.flow);
        flow.writing = false;
        while !flow.ended {
            let pause = match flow.queue.front() {
                Some(chunk) if !flow.rules.hold => chunk.due - Instant::now(),
                _ => PATIENCE,
            };
            if pause.is_zero() {
                flow.writing = true;
                return flow.queue.pop_front();
            }
            flow = self.changed.wait_timeout(flow, pause).ok()?.0;
        }
        None
    }

    /// A failed write is ignored, so that the other direction can still deliver what it holds.
    fn deliver(&self, bytes: &[u8]) {
        if bytes.is_empty() {
            let _ = self.to.shutdown(Shutdown::Write);
            self.update(|flow| flow.ended = true);
        } else {
            let _ = (&*self.to).write_all(bytes);
        }
    }
}
