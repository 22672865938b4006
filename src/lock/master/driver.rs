//! The task that keeps a master connected.

use std::future::poll_fn;
use std::rc::Rc;
use std::time::Duration;

use super::Master;
use super::conversation::Conversation;
use crate::backend::{Backend, Backoff, Error};
use crate::lock::host::Link;
use crate::lock::wire::Contact;

/// However many callers are in a hurry, a master is not dialled more often than this.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
/// TCP, TLS, AUTH and SELECT take up to this many round trips, and each may take a timeout.
const HANDSHAKE_ROUND_TRIPS: u32 = 5;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn drive(master: Rc<Master>) {
    let (host, mut backoff) = (&master.context.host, Backoff::default());
    loop {
        let backend = master.backend();
        let moved = backend.moved();
        let ended = tokio::select! {
            biased;
            error = moved => Err(error),
            ended = serve(&master, &backend, &mut backoff) => ended,
        };
        let was_lost = matches!(master.contact(), Contact::Lost(_));
        let Err(error) = ended else {
            if !Rc::ptr_eq(&backend, &master.backend()) {
                master.set_contact(Contact::Expected);
            }
            continue;
        };
        backend.failed(&error);
        if was_lost {
            master.failed_at.set(Some(host.now()));
        }
        master.set_contact(Contact::Lost(error.to_string().into()));
        let pause = backoff.next_pause();
        host.sleep(pause.min(SHORTEST_PAUSE)).await;
        host.within(
            pause.saturating_sub(SHORTEST_PAUSE),
            master.hurry.notified(),
        )
        .await;
    }
}

/// Runs one connection, until it fails or should be replaced.
async fn serve(master: &Master, backend: &Rc<Backend>, backoff: &mut Backoff) -> Result<(), Error> {
    let mut conversation = Conversation::new(master, backend, connect(master, backend).await?);
    let ended = poll_fn(|cx| conversation.poll(cx)).await;
    if conversation.has_worked() {
        backoff.reset();
    }
    ended
}

async fn connect(master: &Master, backend: &Rc<Backend>) -> Result<Box<dyn Link>, Error> {
    let (context, host) = (&master.context, &master.context.host);
    let mut connecting = host.connect(Rc::clone(backend), context.dialect);
    let patience = context.rules.get().timeout * HANDSHAKE_ROUND_TRIPS;
    if let Some(connected) = host.within(patience, &mut connecting).await {
        return connected;
    }
    master.set_contact(Contact::Lost(Error::TimedOut.to_string().into()));
    let connected = host.within(HANDSHAKE_TIMEOUT, connecting).await;
    connected.ok_or(Error::TimedOut)?
}
