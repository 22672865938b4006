//! Starts real servers and proxies for the tests and benchmarks.
