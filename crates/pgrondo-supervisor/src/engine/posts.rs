//! The children of a pool with a `url`. Each is a place for one request at a time.

use std::sync::Arc;
use std::time::Instant;

use pgrondo::worker::executor::{LeasedJob, Outcome, RunId};
use tokio_util::sync::CancellationToken;

use super::{Engine, Input};
use crate::http;
use crate::state::{ChildId, JobId};

impl Engine {
    pub(super) fn post(&mut self, id: ChildId, job: JobId) {
        let child = self.children.get_mut(&id).expect("a child sent a job");
        let (config, inbox) = (Arc::clone(&child.config), self.around.inbox.clone());
        let (run, closed) = (&self.runs[&job], CancellationToken::new());
        let (job, timeout) = (LeasedJob::clone(&run.slot), run.timeout);
        // The receiver has the lease, and may complete the job in a transaction of its own.
        job.keep_running();
        child.request = Some(closed.clone().drop_guard());
        self.around.runtime.spawn(async move {
            let endpoint = config.endpoint.as_ref().expect("a pool with a url");
            let sent = Instant::now();
            let outcome = closed.run_until_cancelled(http::post(endpoint, &job, timeout));
            let stopped =
                || Outcome::failed(format!("the request to {} was closed", endpoint.host()));
            let outcome = outcome.await.unwrap_or_else(stopped);
            // The receiver times the job too, and its failure may overtake our own timer.
            let is_late = timeout.is_some_and(|timeout| sent.elapsed() >= timeout);
            if is_late && matches!(outcome, Outcome::Failed { .. }) {
                closed.cancelled().await;
            }
            let _ = inbox.send(Input::Posted(id, job.run_id(), outcome));
        });
    }

    pub(super) fn end_post(&mut self, id: ChildId, run: RunId, outcome: Outcome) {
        if self.current(run).is_some_and(|run| run.child == Some(id))
            && let Some(child) = self.children.get_mut(&id)
        {
            (child.request, child.done) = (None, child.done + 1);
            self.answer(id, self.key_of(run), outcome);
        }
    }
}
