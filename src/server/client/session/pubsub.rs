//! A session's side of pub/sub.

use std::rc::Rc;

use super::{Passing, Session, Step};
use crate::command::Subscription;
use crate::resp::Request;

impl Session {
    pub(super) fn subscribe(
        &mut self,
        change: Subscription,
        verb: &'static str,
        request: Request,
    ) -> Step {
        let request = request.detached();
        // Messages go on flowing until the earlier requests are answered.
        Step::later(async {}, move |session, ()| {
            session.change_subscriptions(change, verb, request)
        })
        .passed_by(Passing::Nothing)
    }

    fn change_subscriptions(
        &mut self,
        change: Subscription,
        verb: &'static str,
        request: Request,
    ) -> Step {
        let forwarder = Rc::clone(&self.forwarder);
        let mut subscriber = self.subscriber.take().unwrap_or_default();
        let change = async move {
            let answer = subscriber.change(&forwarder, change, verb, &request).await;
            (subscriber, answer)
        };
        Step::later(change, |session, (subscriber, answer)| {
            session.subscriber = subscriber.is_subscribed().then_some(subscriber);
            session.is_reply_a_push = answer.is_ok();
            answer.into()
        })
        .passed_by(Passing::Nothing)
    }
}
