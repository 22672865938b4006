//! The task that keeps a master connected.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::Master;
use super::session::Session;
use crate::backend::{Backend, Backoff, Connection, Error};
use crate::lock::guard::Contact;

/// However many callers are in a hurry, a master is not dialled more often than this.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn drive(master: Rc<Master>) {
    let mut backoff = Backoff::default();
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
            master.set_contact(Contact::Expected);
            continue;
        };
        backend.failed(&error);
        if was_lost {
            master.failed_at.set(Some(Instant::now()));
        }
        master.set_contact(Contact::Lost(error.to_string().into()));
        let pause = backoff.next_pause();
        sleep(pause.min(SHORTEST_PAUSE)).await;
        let _ = timeout(
            pause.saturating_sub(SHORTEST_PAUSE),
            master.hurry.notified(),
        )
        .await;
    }
}

/// Runs one connection, until it fails or a reload replaces its settings.
async fn serve(master: &Master, backend: &Rc<Backend>, backoff: &mut Backoff) -> Result<(), Error> {
    let mut session = Session::new(master, backend, connect(master, backend).await?);
    let ended = poll_fn(|cx| session.poll(cx)).await;
    if session.has_worked() {
        backoff.reset();
    }
    ended
}

async fn connect(master: &Master, backend: &Backend) -> Result<Connection, Error> {
    let mut connecting = pin!(backend.connect(master.context.dialect));
    let patience = master.context.rules.get().timeout;
    if let Ok(connected) = timeout(patience, &mut connecting).await {
        return connected;
    }
    master.set_contact(Contact::Lost(Error::TimedOut.to_string().into()));
    timeout(HANDSHAKE_TIMEOUT, connecting)
        .await
        .map_err(|_| Error::TimedOut)?
}
