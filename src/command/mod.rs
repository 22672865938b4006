//! The table of Redis commands.
