//! Listeners, workers, reload and drain, and the conversation with each client.
//!
//! The main thread runs the `Supervisor`, which owns the listeners. It hands each client that it
//! accepts to a worker thread, which has its own `Pool`s and shares nothing with the others.

mod acceptor;
mod client;
mod dispatcher;
mod errands;
mod handshake;
mod inspection;
mod listener;
mod pool;
mod supervisor;
mod trial;
mod worker;

pub use supervisor::{Options, Supervisor};
