//! A job's result, as JSON.

use std::any::TypeId;

use serde::Serialize;
use serde_json::value::RawValue;

use super::failure::Failure;
use crate::json::LARGEST;

/// What a handler returned, as [middleware](crate::Worker::wrap) sees it.
#[derive(Debug, Clone, Default)]
pub struct Output(pub(super) Option<Box<RawValue>>);

impl Output {
    /// A job's result. The default is none.
    pub fn new<R: Serialize + 'static>(result: &R) -> Result<Self, Failure> {
        if TypeId::of::<R>() == TypeId::of::<()>() {
            return Ok(Self(None));
        }
        let cause = match serde_json::value::to_raw_value(result) {
            Ok(json) if json.get().len() <= LARGEST => return Ok(Self(Some(json))),
            Ok(json) => format!(
                "{} bytes of JSON is over the limit of 32 MiB",
                json.get().len()
            ),
            Err(cause) => cause.to_string(),
        };
        // Fatal, since another attempt would only repeat the effects.
        Err(Failure::fatal(format!(
            "could not encode the job's result: {cause}"
        )))
    }

    /// The result as JSON text.
    pub fn json(&self) -> &str {
        self.0.as_deref().map_or("null", RawValue::get)
    }
}
