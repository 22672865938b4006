//! Keys that `locks.adopt` serves as locks, on real masters and shards.

mod basics;
mod differential;
mod faults;
mod order;
mod records;
mod refusals;
mod rig;
mod sandbox;
mod switching;
mod transactions;
mod users;
