//! What a pool's users may do. `config` reads who they are.

mod login;
mod reach;
mod rights;

pub use login::{anybody, log_in, successor};
pub use reach::{may_use_key, trespass};
pub use rights::{Narrowing, is_unrestricted, objection};
