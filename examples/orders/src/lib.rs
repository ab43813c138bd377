//! A shop's orders: axum takes them, sqlx stores them, and a pgrondo workflow fulfils them.

pub mod jobs;
pub mod routes;
