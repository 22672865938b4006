//! Reads a copy of the input behind a `Later`, to find the EXTENDs and UNLOCKs that need not wait
//! for it. So a slow shard costs no lease. The connection still takes each request in its turn.

use bytes::BytesMut;

use super::scheduler::{Rule, Unstarted};
use super::session::{Preview, Session};
use super::work::{Work, rule_of};
use crate::resp::RequestScanner;

/// Past this many started commands, or names that must wait, the rest wait for their turn.
const MAX_COMMANDS: usize = 4096;

#[derive(Default)]
pub struct Lookahead {
    /// The number of the last request that it has read.
    last: u64,
    /// How much of all that the client has sent is copied.
    copied_bytes: u64,
    input: BytesMut,
    scanner: RequestScanner,
    is_stopped: bool,
    is_in_multi: bool,
    /// The requests that it left for their turn.
    passed: Unstarted,
}

impl Lookahead {
    /// `input` follows the `Later`, and ends at byte `received`. `may_unlock` says that the `Later`
    /// and what the client knows hold no UNLOCK back.
    pub fn read(
        &mut self,
        session: &Session,
        work: &mut Work,
        input: &[u8],
        received: u64,
        may_unlock: bool,
    ) {
        // The `Later` gets its number when it ends.
        let (later, start) = (work.next_number(), received - input.len() as u64);
        if self.copied_bytes == 0 || self.is_spent(later) || self.last == later && self.is_stopped {
            *self = Self {
                last: later,
                copied_bytes: start,
                is_in_multi: session.is_in_multi(),
                ..Self::default()
            };
        }
        if self.is_stopped {
            return;
        }
        self.input
            .extend_from_slice(&input[(self.copied_bytes - start) as usize..]);
        self.copied_bytes = received;
        while !self.is_stopped && work.started_early() + self.passed.names() < MAX_COMMANDS {
            let Ok(Some(request)) = self.scanner.next(&mut self.input, session.limits()) else {
                return;
            };
            self.last += 1;
            match session.preview(&request, &mut self.is_in_multi) {
                Preview::Chat => {}
                Preview::Data => self.passed.add(self.last, Rule::DATA),
                Preview::Barrier => self.is_stopped = true,
                Preview::Lease(command) => {
                    let rule = rule_of(&command);
                    let must_wait =
                        rule.is_unlock() && !may_unlock || self.passed.holds_back(rule, later + 1);
                    if must_wait || !work.try_start_early(self.last, command) {
                        self.passed.add(self.last, rule);
                    }
                }
            }
        }
    }

    pub fn kept_bytes(&self) -> usize {
        self.input.capacity()
    }

    /// Whether the connection has taken all that it has read. `next` is the next one's number.
    pub fn is_spent(&self, next: u64) -> bool {
        self.last < next
    }
}
