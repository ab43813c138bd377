//! Starts a private PostgreSQL server for development and tests.
