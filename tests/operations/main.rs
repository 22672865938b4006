//! Running in production: listeners, limits, reload, drain, security, metrics and `deploy/`.

mod deploy;
mod drain;
mod drain_holders;
mod fairness;
mod limits;
mod listeners;
mod memory;
mod metrics;
mod reload;
mod reload_trial;
mod reuseport;
mod roll_out;
mod secured;
mod security;
mod stats;
