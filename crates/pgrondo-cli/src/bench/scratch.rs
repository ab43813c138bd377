//! The schema that one cell works in.

use std::borrow::Cow;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use anyhow::{Context, Result, anyhow};
use indicatif::ProgressBar;
use pgrondo::db::Session;
use pgrondo::{Client, ClientBuilder};

use crate::globals::Globals;
use crate::signals::StopSignals;

const DEADLOCK: &str = "40P01";

pub struct Scratch {
    /// For producers, and for reading what the database shows.
    pub client: Client,
    builder: ClientBuilder,
    queues: AtomicU32,
    progress: ProgressBar,
}

impl Scratch {
    pub async fn create(globals: &Globals, progress: ProgressBar) -> Result<Self> {
        let name = format!("pgrondo_bench_{:012x}", fastrand::u64(..1 << 48));
        let builder = globals.builder()?.schema(name);
        let client = builder.clone().connect().await?;
        client
            .migrate()
            .await
            .context("could not create a scratch schema")?;
        Ok(Self {
            client,
            builder,
            queues: AtomicU32::new(0),
            progress,
        })
    }

    /// For a client with a pool of its own, as another process would have.
    pub fn builder(&self) -> ClientBuilder {
        self.builder.clone()
    }

    /// A connection outside any pool.
    pub async fn session(&self) -> Result<Session> {
        Ok(self.client.pool().connector().connect().await?)
    }

    /// Each measurement has queues of its own, so that their tally accounts for it alone.
    pub fn new_queue(&self) -> String {
        format!("q{:06}", self.queues.fetch_add(1, Relaxed))
    }

    pub fn say(&self, doing: impl Into<Cow<'static, str>>) {
        self.progress.set_message(doing);
    }

    pub async fn remove(self, signals: &mut StopSignals) -> Result<()> {
        self.say("removing the scratch schema");
        let statement = format!("DROP SCHEMA {} CASCADE", self.client.schema().quoted());
        let remove = async {
            let session = self.session().await?;
            loop {
                // After Ctrl-C, the statements that we gave up on may still be running.
                match session.batch(&statement).await {
                    Err(error) if error.sqlstate() == Some(DEADLOCK) => {}
                    outcome => return anyhow::Ok(outcome?),
                }
            }
        };
        tokio::pin!(remove);
        // One more signal is let pass, so that an impatient double Ctrl-C leaves nothing behind.
        let insisted = async {
            signals.next().await;
            signals.next().await;
        };
        let outcome = tokio::select! {
            outcome = remove => outcome,
            () = insisted => Err(anyhow!("stopped")),
        };
        outcome.with_context(|| format!("the scratch schema is left behind; run `{statement}`"))
    }
}
