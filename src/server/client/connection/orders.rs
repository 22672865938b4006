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
        self.may_use_others_locks = self.work.has_running_locks();
        let (user, caller) = (self.session.user(), self.work.caller().handle());
        match caller.uses_lock(|name| !user.may_lock(name)) {
            true => Err(LOST_RIGHTS),
            false => Ok(()),
        }
    }
}
