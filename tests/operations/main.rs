//! Running in production: listeners, limits, reload, drain, security, metrics and `deploy/`.

mod deploy;
mod drain;
mod limits;
mod listeners;
mod metrics;
mod reload;
mod secured;
mod security;
mod stats;
