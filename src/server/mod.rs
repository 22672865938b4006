//! Listeners, workers and client connections.
