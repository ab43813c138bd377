//! The library's way to write to the application's log.

/// Like [`tracing::event`], with the level's name first, and it outlives a subscriber that panics.
///
/// tracing-subscriber's usual one does when stdout and stderr cannot be written, as on a full disk.
/// The panic would end one task of a worker that goes on beating, and whose jobs nobody rescues.
macro_rules! log {
    ($level:ident, $($record:tt)+) => {{
        let write = || tracing::event!(tracing::Level::$level, $($record)+);
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(write));
    }};
}
