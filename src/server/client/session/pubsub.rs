//! A session's side of pub/sub.

use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;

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

    /// The next message, or `None` once some may have been missed.
    #[inline]
    pub fn poll_message(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        match &mut self.subscriber {
            Some(subscriber) => subscriber.poll_message(cx, &self.forwarder),
            None => Poll::Pending,
        }
    }
}
