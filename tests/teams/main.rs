//! A pool that teams share: users, diagnosis, history, and the status page's routes.

mod admin_port;
mod clients;
mod diagnosis;
mod namespaces;
mod rig;
mod users;
