//! Progress bars on stderr. They show only on a terminal, and leave nothing behind.

use std::ops::Deref;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::many::scope;

pub struct Progress(ProgressBar);

impl Progress {
    /// For work of unknown length.
    pub fn spinner() -> Self {
        Self::new(None, "{spinner} {prefix} {wide_msg}")
    }

    pub fn bar(length: u64) -> Self {
        Self::new(Some(length), "{bar:30} {percent}% {wide_msg}")
    }

    /// For lines that are redrawn in place.
    pub fn panel() -> Self {
        Self::new(None, "{msg}")
    }

    fn new(length: Option<u64>, template: &str) -> Self {
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = length
            .map_or_else(ProgressBar::no_length, ProgressBar::new)
            .with_style(style);
        if scope::is_one_of_several() {
            bar.set_draw_target(ProgressDrawTarget::hidden());
        }
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        Self(bar)
    }

    /// For another task to move it with.
    pub fn handle(&self) -> ProgressBar {
        self.0.clone()
    }
}

impl Deref for Progress {
    type Target = ProgressBar;

    fn deref(&self) -> &ProgressBar {
        &self.0
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
