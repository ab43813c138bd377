//! Finds a job's handler, and passes the job to it through the middleware.

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::future::ready;
use std::sync::{Mutex, PoisonError};

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::value::RawValue;

use super::context::Context;
use super::failure::Failure;
use super::outcome::Outcome;

/// How many unknown kinds the log names.
const MOST_REPORTED: usize = 100;

pub(super) type Handled = BoxFuture<'static, Result<Output, Failure>>;
pub(super) type Handler = Box<dyn Fn(Context) -> Handled + Send + Sync>;
type Middleware = Box<dyn Fn(Context, Next) -> Handled + Send + Sync>;
type RawHandler = Box<dyn Fn(Context) -> BoxFuture<'static, Outcome> + Send + Sync>;
type Observer = Box<dyn Fn(&Outcome) + Send + Sync>;

#[derive(Default)]
pub(super) struct Handlers {
    pub(super) by_kind: BTreeMap<String, Handler>,
    pub(super) any: Option<Handler>,
    pub(super) raw: Option<RawHandler>,
    pub(super) middleware: Vec<Middleware>,
    pub(super) state: HashMap<TypeId, Box<dyn Any + Send + Sync>>,
    /// Sees every outcome, for the testing module.
    pub(super) observer: Option<Observer>,
    reported: Mutex<HashSet<String>>,
}

impl Handlers {
    pub(super) fn takes_any_kind(&self) -> bool {
        self.any.is_some() || self.raw.is_some()
    }

    pub(super) fn report_unknown(&self, kind: &str) {
        let mut reported = self.reported.lock().unwrap_or_else(PoisonError::into_inner);
        if reported.len() < MOST_REPORTED && reported.insert(kind.to_owned()) {
            tracing::warn!(
                "no handler takes the kind {kind:?}, so its jobs wait for another worker"
            );
        }
    }
}

/// What a handler returned, as [middleware](crate::Worker::wrap) sees it.
#[derive(Debug, Clone, Default)]
pub struct Output(pub(super) Option<Box<RawValue>>);

impl Output {
    /// A job's result. The default is none.
    pub fn new<R: Serialize + 'static>(result: &R) -> Result<Self, Failure> {
        if TypeId::of::<R>() == TypeId::of::<()>() {
            return Ok(Self(None));
        }
        match serde_json::value::to_raw_value(result) {
            Ok(json) => Ok(Self(Some(json))),
            Err(cause) => Err(format!("could not encode the job's result: {cause}").into()),
        }
    }

    /// The result as JSON text.
    pub fn json(&self) -> &str {
        self.0.as_deref().map_or("null", RawValue::get)
    }
}

/// The rest of the [middleware](crate::Worker::wrap), and then the handler.
pub struct Next {
    context: Context,
    depth: usize,
}

impl Next {
    pub(super) fn first(context: Context) -> Self {
        Self { context, depth: 0 }
    }

    /// Runs them.
    pub fn run(self) -> impl Future<Output = Result<Output, Failure>> + Send + 'static {
        let Self { context, depth } = self;
        let engine = std::sync::Arc::clone(&context.engine);
        let handlers = &engine.handlers;
        // Middleware does not see a job that will only be put back.
        let Some(handler) = handlers
            .by_kind
            .get(context.kind())
            .or(handlers.any.as_ref())
        else {
            return Box::pin(ready(Err(Failure::unknown_kind()))) as Handled;
        };
        match handlers.middleware.get(depth) {
            Some(middleware) => middleware(
                context.clone(),
                Self {
                    context,
                    depth: depth + 1,
                },
            ),
            None => handler(context),
        }
    }
}

impl fmt::Debug for Next {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}

/// Boxes a handler's future, and encodes its result.
pub(super) fn erase<R: Serialize + 'static>(
    future: impl Future<Output = Result<R, Failure>> + Send + 'static,
) -> Handled {
    Box::pin(async move { Output::new(&future.await?) })
}
