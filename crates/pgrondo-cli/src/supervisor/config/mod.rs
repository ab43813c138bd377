//! What to run: pools and schedules, from flags or from pgrondo.toml.

mod file;
mod pool;
mod value;

pub use file::{DEFAULT_FILE, Plan};
pub use pool::{PoolConfig, PoolSettings};
pub use value::Span;
