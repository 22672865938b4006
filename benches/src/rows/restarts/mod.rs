//! Masters and proxies that are restarted, added and removed while locks are in use.

mod fleet;
mod rejoin;
mod rolling;
mod users;

pub use rejoin::rejoin;
pub use rolling::{resize, roll_masters, roll_proxies, roll_three_masters};
