//! A pool that teams share: users, diagnosis, history, and the status page's routes.

mod admin_port;
mod clients;
mod diagnosis;
mod history;
mod max_hold;
mod namespaces;
mod rig;
mod users;
