//! The two promises of compatibility, tested beside each release in `releases.txt`.
//!
//! 1. A program that was written against a release keeps working: `replies`, `command_line` and
//!    `monitoring`.
//! 2. What a release stored stays valid, and its proxies run beside today's: `locks`, `guard`,
//!    `data` and `upgrade`.

mod builds;
mod command_line;
mod data;
#[path = "../config/folder.rs"]
mod folder;
mod guard;
mod locks;
mod monitoring;
mod replies;
mod upgrade;
