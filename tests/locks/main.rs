//! The lock commands, on real masters.

mod basics;
mod check;
mod contention;
mod groups;
mod guard;
mod interleavings;
mod keepalive;
mod master_faults;
mod operators;
mod order;
mod placement;
mod rig;
mod sentinel;
mod single_master;
mod waiting;
