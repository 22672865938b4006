//! Signals as one stream.

use std::future::poll_fn;
use std::task::Poll;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use tokio::signal::unix::{self, SignalKind};

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn catch(signals: &[Signal]) -> Result<Self> {
        let catch = |&signal: &Signal| {
            let stream = unix::signal(SignalKind::from_raw(signal as i32));
            let stream = stream.with_context(|| format!("cannot catch {signal}"))?;
            Ok((signal, stream))
        };
        signals.iter().map(catch).collect::<Result<_>>().map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            for (signal, stream) in &mut self.0 {
                if stream.poll_recv(context).is_ready() {
                    return Poll::Ready(*signal);
                }
            }
            Poll::Pending
        })
        .await
    }

    /// Waits for this signal, and ignores the others.
    pub async fn wait_for(&mut self, wanted: Signal) {
        while self.next().await != wanted {}
    }
}
