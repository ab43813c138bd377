//! Databases, proxies and waits for pgrondo's own tests.
