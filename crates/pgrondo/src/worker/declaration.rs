//! The schedules and subscriptions that a worker saves as it starts.

use serde::Deserialize;
use tokio_postgres::types::Type;

use super::source::{JsonText, Source};
use crate::error::{Error, Result};
use crate::json::quote;
use crate::{Schedule, Subscription};

#[derive(Default)]
pub(super) struct Declaration {
    pub(super) app: Option<String>,
    pub(super) schedules: Vec<Schedule>,
    pub(super) subscriptions: Vec<Subscription>,
}

#[derive(Deserialize)]
struct Answer {
    problems: Vec<String>,
    warnings: Vec<String>,
}

impl Declaration {
    pub(super) async fn save(&self, source: &Source) -> Result<()> {
        if self.app.is_none() && self.subscriptions.is_empty() {
            for schedule in self.schedules_of(source) {
                let saved = source.client.set_schedule(schedule).await;
                saved.map_err(|error| {
                    error.context(format!("the schedule {:?}", schedule.name()))
                })?;
            }
            return Ok(());
        }
        let sql = "SELECT pgrondo.declare($1::uuid, $2, 'code', $3::jsonb)";
        let texts = [
            Some(source.worker.clone()),
            self.app.clone(),
            Some(self.to_json(source)?),
        ];
        let params = texts.each_ref().map(|text| (text as _, Type::TEXT));
        let row = source
            .client
            .connection()
            .await?
            .query_one(sql, &params)
            .await?;
        let answer: Answer =
            (row.try_get::<_, JsonText<'_>>(0)?).parse("the answer to a declaration")?;
        for warning in answer.warnings {
            log!(WARN, database = source.name(), "{warning}");
        }
        match answer.problems.is_empty() {
            true => Ok(()),
            false => Err(Error::invalid(answer.problems.join("\n"))),
        }
    }

    fn schedules_of(&self, source: &Source) -> Vec<&Schedule> {
        (self.schedules.iter())
            .filter(|it| source.takes_schedule_for(it.database.as_deref()))
            .collect()
    }

    fn to_json(&self, source: &Source) -> Result<String> {
        let schedule = |schedule: &Schedule| {
            let [name, spec, kind, args, queue, options] = schedule.arguments()?;
            let [name, spec, kind, queue] = [name, spec, kind, queue].map(|text| quote(&text));
            Ok(format!(
                r#"{{"name":{name},"spec":{spec},"kind":{kind},"args":{args},"queue":{queue},"options":{options}}}"#
            ))
        };
        let subscription = |subscription: &Subscription| {
            let [name, topic, kind, queue, options] = subscription.arguments()?;
            let [name, topic, kind, queue] = [name, topic, kind, queue].map(|text| quote(&text));
            Ok(format!(
                r#"{{"name":{name},"topic":{topic},"kind":{kind},"queue":{queue},"options":{options}}}"#
            ))
        };
        let schedules: Result<Vec<_>> = self
            .schedules_of(source)
            .into_iter()
            .map(schedule)
            .collect();
        let subscriptions: Result<Vec<_>> = self.subscriptions.iter().map(subscription).collect();
        Ok(format!(
            r#"{{"schedules":[{}],"subscriptions":[{}]}}"#,
            schedules?.join(","),
            subscriptions?.join(",")
        ))
    }
}
