//! Metrics, health and the stats port.
