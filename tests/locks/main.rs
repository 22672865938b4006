//! The lock commands, on real masters.

mod basics;
mod check;
mod contention;
mod fences;
mod first_quorum;
mod groups;
mod guard;
mod ids;
mod interleavings;
mod keepalive;
mod lists;
mod litter;
mod master_faults;
mod operators;
mod order;
mod overload;
mod placement;
mod rejoin;
mod rig;
mod sentinel;
mod several_names;
mod sharing;
mod single_master;
mod takeover;
mod waiting;
mod watching;
