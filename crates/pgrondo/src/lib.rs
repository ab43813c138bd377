//! A transactional job queue on PostgreSQL.
