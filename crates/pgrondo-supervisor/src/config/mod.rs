//! What to run: pools and schedules, from flags or from pgrondo.toml.

mod databases;
mod error;
mod file;
mod pool;
mod text;
mod value;

pub use databases::Databases;
pub use error::{BadConfig, bad_config};
pub use file::{DEFAULT_FILE, Declarations, Item, Plan, What};
pub use pool::{Mistake, PoolConfig, PoolSettings};
pub use value::Span;
