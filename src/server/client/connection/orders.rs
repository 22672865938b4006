//! What operators do to a connection: by a reload, CLIENT KILL or CLIENT UNBLOCK.

use super::Connection;

const LOST_RIGHTS: &str = "a reload took away rights that it was using";

impl Connection {
    /// The error is why it must be closed.
    #[inline]
    pub(super) fn obey_operators(&mut self) -> Result<(), &'static str> {
        let lost = (self.session.follow_reload()).ok_or("a reload removed its user")?;
        let has_backlog = || self.work.has_queued() || self.later.is_some();
        self.work
            .caller()
            .set_max_hold(self.session.user().max_hold);
        self.may_use_others_locks |= lost.of_locks;
        if lost.of_commands
            && (has_backlog() || self.work.is_blocked() || self.session.is_listening())
            || lost.of_locks && has_backlog()
        {
            return Err(LOST_RIGHTS);
        }
        // Where each of these goes was decided when it was read.
        if lost.of_keys && (self.work.has_queued_data() || self.later.is_some()) {
            return Err("a reload changed locks.adopt while it had commands queued");
        }
        if self.session.listed().is_killed() {
            return Err("CLIENT KILL named it");
        }
        if let Some((number, how)) = self.session.listed().take_unblocking() {
            self.work.unblock(number, how, self.session.protocol());
        }
        Ok(())
    }

    #[cold]
    pub(super) fn check_locks(&mut self) -> Result<(), &'static str> {
        let (user, adopted) = (self.session.user(), self.session.adopted_caller());
        self.may_use_others_locks =
            self.work.has_running_locks() || adopted.is_some() && self.work.running_data() > 0;
        let mut callers = adopted.into_iter().chain([self.work.caller().handle()]);
        match callers.any(|caller| caller.uses_lock(|name| !user.may_lock(name))) {
            true => Err(LOST_RIGHTS),
            false => Ok(()),
        }
    }
}
