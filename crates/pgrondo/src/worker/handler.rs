//! Finds a job's handler, and passes the job to it through the middleware.

use std::collections::BTreeMap;
use std::fmt;
use std::future::ready;
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::Serialize;

use super::contain::{contain, overdue};
use super::context::{Context, State};
use super::failure::{Failure, JobError};
use super::flow::drive;
use super::output::Output;

pub(super) type Handled = BoxFuture<'static, Result<Output, Failure>>;
pub(super) type Handler = Box<dyn Fn(Context) -> Handled + Send + Sync>;
type Middleware = Box<dyn Fn(Context, Next) -> Handled + Send + Sync>;
type Hook = Box<dyn Fn(&Context, Result<&Output, &Failure>) + Send + Sync>;

#[derive(Default)]
pub(super) struct Handlers {
    pub(super) by_kind: BTreeMap<String, Handler>,
    pub(super) any: Option<Handler>,
    pub(super) middleware: Vec<Middleware>,
    pub(super) state: Arc<State>,
    pub(super) hooks: Vec<Hook>,
}

impl Handlers {
    /// Calls the middleware at this depth or, below the last, the job's handler.
    pub(super) fn call(self: &Arc<Self>, context: Context, depth: usize) -> Handled {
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

    pub(super) fn report_unknown(&self, kind: &str) {
        if self.state.is_first_put_back(kind) {
            log!(
                WARN,
                "no handler takes the kind {kind:?}, so its jobs wait for another worker"
            );
        }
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
        let Self {
            handlers,
            context,
            depth,
        } = self;
        if depth < handlers.middleware.len() {
            return handlers.call(context, depth);
        }
        // Here, so that the middleware outlives a handler that panics or is dropped.
        async move { contain(|| handlers.call(context.clone(), depth), overdue(&context)).await }
            .boxed()
    }
}

impl fmt::Debug for Next {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}

/// Boxes a handler's future, and encodes its result.
pub(super) fn erase<R: Serialize + 'static, E: JobError>(
    context: Context,
    future: impl Future<Output = Result<R, E>> + Send + 'static,
) -> Handled {
    let future = future.map(|ended| Output::new(&ended.map_err(E::into_failure)?));
    Box::pin(async move { drive(context.line(), context.leased(), pin!(future)).await })
}
