//! Finds a job's handler, and passes the job to it through the middleware.

use std::any::TypeId;
use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::future::ready;
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::value::RawValue;

use super::context::{Context, State};
use super::core::Outcome;
use super::executor;
use super::failure::Failure;
use super::source::LeasedJob;

/// How many unknown kinds the log names.
const MOST_REPORTED: usize = 100;

pub(super) type Handled = BoxFuture<'static, Result<Output, Failure>>;
pub(super) type Handler = Box<dyn Fn(Context) -> Handled + Send + Sync>;
type Middleware = Box<dyn Fn(Context, Next) -> Handled + Send + Sync>;
type Observer = Box<dyn Fn(&Outcome) + Send + Sync>;

#[derive(Default)]
pub(super) struct Handlers {
    pub(super) by_kind: BTreeMap<String, Handler>,
    pub(super) any: Option<Handler>,
    pub(super) middleware: Vec<Middleware>,
    pub(super) state: Arc<State>,
    /// Sees every outcome, for the testing module.
    pub(super) observer: Option<Observer>,
    reported: Mutex<HashSet<String>>,
}

impl Handlers {
    /// Calls the middleware at this depth or, below the last, the job's handler.
    fn call(self: &Arc<Self>, context: Context, depth: usize) -> Handled {
        // Middleware does not see a job that will only be put back.
        let Some(handler) = self.by_kind.get(context.kind()).or(self.any.as_ref()) else {
            return Box::pin(ready(Err(Failure::unknown_kind())));
        };
        let Some(middleware) = self.middleware.get(depth) else {
            return handler(context);
        };
        let next = Next {
            handlers: Arc::clone(self),
            context: context.clone(),
            depth: depth + 1,
        };
        middleware(context, next)
    }

    fn report_unknown(&self, kind: &str) {
        let mut reported = self.reported.lock().unwrap_or_else(PoisonError::into_inner);
        if reported.len() < MOST_REPORTED && reported.insert(kind.to_owned()) {
            tracing::warn!(
                "no handler takes the kind {kind:?}, so its jobs wait for another worker"
            );
        }
    }
}

impl executor::Handler for Arc<Handlers> {
    async fn handle(&self, job: &LeasedJob) -> Outcome {
        let context = Context {
            job: job.clone(),
            state: Arc::clone(&self.state),
        };
        match self.call(context, 0).await {
            Ok(output) => Outcome::Completed { result: output.0 },
            Err(failure) => failure.0,
        }
    }

    fn ended(&self, job: &LeasedJob, outcome: &Outcome) {
        if let Outcome::UnknownKind { .. } = outcome {
            self.report_unknown(job.kind());
        }
        if let Some(observer) = &self.observer {
            observer(outcome);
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
    handlers: Arc<Handlers>,
    context: Context,
    depth: usize,
}

impl Next {
    /// Runs them.
    pub fn run(self) -> impl Future<Output = Result<Output, Failure>> + Send + 'static {
        self.handlers.call(self.context, self.depth)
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
