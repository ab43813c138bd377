//! Schedules that pgrondo.toml or a child declares.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use pgrondo::worker::Control;
use pgrondo::{Client, NewJob, Options, Schedule};
use serde_json::value::RawValue;
use tokio::sync::Mutex;

use crate::config::{Declared, bad_config};

impl Declared {
    /// Waits out an outage.
    pub async fn save(&self, client: &Client) -> Result<(), pgrondo::Error> {
        let options = Options::from_json(self.options.as_deref().map_or("{}", RawValue::get))?;
        let job = NewJob::raw(&self.kind, self.args.as_deref().map_or("{}", RawValue::get))
            .options(options)
            .queue(self.queue.as_deref().unwrap_or("default"));
        let schedule = Schedule::new(&self.name, &self.spec, job);
        loop {
            match client.set_schedule(&schedule).await {
                Err(cause) if cause.is_transient() => {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                outcome => return outcome.map(drop),
            }
        }
    }
}

/// Keeps the database in step with the schedules of pgrondo.toml.
pub struct Keeper {
    client: Client,
    control: Control,
    /// The names in the last version of the file. The lock keeps versions in order.
    names: Arc<Mutex<Vec<String>>>,
}

impl Keeper {
    pub fn new(client: &Client, control: &Control) -> Self {
        Self {
            client: client.clone(),
            control: control.clone(),
            names: Arc::default(),
        }
    }

    /// Saves every good one and removes those that have left the file. The error names the bad ones.
    pub fn save(&self, schedules: Vec<(String, Declared)>) -> BoxFuture<'static, Result<()>> {
        let (client, control) = (self.client.clone(), self.control.clone());
        let names = Arc::clone(&self.names);
        async move {
            let mut names = names.lock().await;
            if !control.ready().await {
                return Ok(());
            }
            let mut mistakes = Vec::new();
            for (place, schedule) in &schedules {
                if let Err(cause) = schedule.save(&client).await {
                    mistakes.push(format!("{place}: schedule {}: {cause}", schedule.name));
                }
            }
            let declared = schedules.into_iter().map(|(_, schedule)| schedule.name);
            for name in std::mem::replace(&mut *names, declared.collect()) {
                if !names.contains(&name)
                    && let Err(cause) = client.remove_schedule(&name).await
                {
                    mistakes.push(format!("schedule {name} was not removed: {cause}"));
                }
            }
            match mistakes.is_empty() {
                true => Ok(()),
                false => Err(bad_config(mistakes.join("\n"))),
            }
        }
        .boxed()
    }
}
