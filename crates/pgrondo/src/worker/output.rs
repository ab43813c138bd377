//! A job's result, as JSON.

use std::any::TypeId;

use serde::Serialize;
use serde_json::value::RawValue;

use super::failure::Failure;
use crate::json::check_size;

/// What a handler returned, as [middleware](crate::Worker::wrap) sees it.
#[derive(Debug, Clone, Default)]
pub struct Output(pub(super) Option<Box<RawValue>>);

impl Output {
    /// A job's result. The default is none.
    pub fn new<R: Serialize + 'static>(result: &R) -> Result<Self, Failure> {
        if TypeId::of::<R>() == TypeId::of::<()>() {
            return Ok(Self(None));
        }
        // Fatal, since another attempt would only repeat the effects.
        let what = "could not encode the job's result";
        let json = serde_json::value::to_raw_value(result)
            .map_err(|cause| Failure::fatal(format!("{what}: {cause}")))?;
        check_size(json.get().as_bytes(), what).map_err(|it| Failure::fatal(it.to_string()))?;
        Ok(Self(Some(json)))
    }

    /// The result as JSON text.
    pub fn json(&self) -> &str {
        self.0.as_deref().map_or("null", RawValue::get)
    }
}
