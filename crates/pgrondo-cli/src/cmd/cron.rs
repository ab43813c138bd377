use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use pgrondo::admin::{RawJson, ScheduleRecord};
use pgrondo::{Client, Missed, NewJob, Overlap, Schedule};
use serde_json::json;

use crate::globals::Globals;
use crate::id::{self, Id};
use crate::job_options::JobOptions;
use crate::words::{self, or_blank};
use crate::{output, values};

/// Keep schedules, which enqueue a job again and again
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pgrondo cron add nightly '30 2 * * *' report --timezone Europe/Berlin
  pgrondo cron list
  pgrondo cron next '0 9 * * mon-fri'")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Add(Box<Add>),
    /// List the schedules
    #[command(after_help = "Examples:\n  pgrondo cron list")]
    List,
    /// Stop a schedule from enqueueing
    #[command(after_help = "Examples:\n  pgrondo cron pause nightly")]
    Pause(Named),
    /// Restart a schedule at its next instant
    #[command(after_help = "Examples:\n  pgrondo cron resume nightly")]
    Resume(Named),
    /// Remove a schedule; its jobs stay
    #[command(after_help = "Examples:\n  pgrondo cron remove nightly")]
    Remove(Named),
    Next(Next),
    /// Enqueue a schedule's job now, and print its id
    #[command(after_help = "Examples:\n  pgrondo cron run nightly")]
    Run {
        #[command(flatten)]
        named: Named,
        /// Only if this is still its latest job, or 0 if it has had none; so a repeat does nothing
        #[arg(long, value_name = "ID")]
        last_job: Option<Id>,
    },
}

#[derive(clap::Args)]
struct Named {
    /// The schedule's name
    name: String,
}

/// Create a schedule, or replace the one of that name
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  pgrondo cron add nightly '30 2 * * *' report '{"full": true}' --timezone Europe/Berlin
  pgrondo cron add poll-feeds '@every 90s' poll --queue feeds --overlap skip"#)]
struct Add {
    /// The schedule's name
    name: String,
    /// Five cron fields, six with the seconds first, a word such as @daily, or "@every 90s"
    spec: String,
    /// The kind of job to enqueue
    kind: String,
    /// The job's args
    #[arg(value_name = "JSON", default_value = "{}", value_parser = values::json)]
    args: RawJson,
    /// The IANA zone whose clock the fields follow [default: UTC]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// For instants that passed while no worker ran: once, skip or all [default: once]
    #[arg(long, value_name = "POLICY")]
    missed: Option<Missed>,
    /// While the last job has not ended: allow or skip [default: allow]
    #[arg(long, value_name = "POLICY")]
    overlap: Option<Overlap>,
    /// Start each job at a random moment within this long of its instant
    #[arg(long, value_name = "D", value_parser = pgrondo::duration::parse)]
    jitter: Option<Duration>,
    #[command(flatten)]
    options: JobOptions,
}

/// Show the next instants of a schedule, or of a spec that is not saved
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pgrondo cron next nightly
  pgrondo cron next '30 2 * * *' --timezone America/New_York --after 2027-03-12")]
struct Next {
    /// A schedule's name, or a spec
    #[arg(value_name = "NAME|SPEC")]
    what: String,
    /// The IANA zone whose clock the fields follow [default: the schedule's, else UTC]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// How many to show
    #[arg(short = 'n', long, default_value = "5", value_name = "N")]
    count: u32,
    /// Begin after this time [default: now]
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    after: Option<Timestamp>,
}

pub async fn run(args: Args, globals: &Globals) -> Result<()> {
    let (client, as_json) = (globals.client().await?, globals.json);
    let switched = |name: &str, paused, changed| {
        let facts = json!({ "name": name, "paused": paused, "changed": changed });
        output::outcome(
            as_json,
            &facts,
            words::switched("schedule", name, paused, changed),
        )
    };
    if let Command::Pause(named) | Command::Resume(named) | Command::Run { named, .. } =
        &args.command
    {
        find(&client, &named.name).await?;
    }
    match args.command {
        Command::Add(add) => add.run(&client, as_json).await,
        Command::List => list(&client, as_json).await,
        Command::Next(next) => next.run(&client, as_json).await,
        Command::Pause(Named { name }) => {
            switched(&name, true, client.pause_schedule(&name).await?)
        }
        Command::Resume(Named { name }) => {
            switched(&name, false, client.resume_schedule(&name).await?)
        }
        Command::Remove(Named { name }) => {
            let removed = find(&client, &name).await?;
            client.remove_schedule(&name).await?;
            output::outcome(
                as_json,
                &json!({ "removed": name }),
                words::removed("schedule", &name, removed.app.as_deref()),
            )
        }
        Command::Run { named, last_job } => {
            let last_job = last_job.as_ref().map(Id::number);
            let run = client.run_schedule_once(&named.name, last_job).await?;
            let id = run.id.unwrap_or(0);
            let name = id::named(id);
            match run.outcome.as_str() {
                "overtaken" => anyhow::bail!("nothing was enqueued: the latest job is now {name}"),
                "duplicate" => output::remark("Nothing was enqueued: this job has the unique key."),
                _ => {}
            }
            output::outcome(as_json, &json!({ "id": id }), name)
        }
    }
}

async fn find(client: &Client, name: &str) -> Result<ScheduleRecord> {
    words::find("schedule", name, client.schedules().await?, |it| &it.name)
}

/// The instant on the schedule's own clock.
fn in_zone(instant: Timestamp, zone: &str) -> String {
    let zone = TimeZone::get(zone).unwrap_or(TimeZone::UTC);
    format!(
        "{} ({})",
        instant.to_zoned_datetime(zone).strftime("%a %F %T %Z"),
        words::from_now(instant)
    )
}

impl Add {
    async fn run(self, client: &Client, as_json: bool) -> Result<()> {
        let job = NewJob::raw(self.kind, self.args.get()).options(self.options.into_options()?);
        let mut schedule = Schedule::new(&self.name, self.spec, job);
        if let Some(zone) = &self.timezone {
            schedule = schedule.timezone(zone);
        }
        schedule = self.missed.into_iter().fold(schedule, Schedule::missed);
        schedule = self.overlap.into_iter().fold(schedule, Schedule::overlap);
        schedule = self.jitter.into_iter().fold(schedule, Schedule::jitter);
        client.set_schedule(&schedule).await?;
        let saved = find(client, &self.name).await?;
        let next = match saved.next_at {
            Some(instant) => format!("It next runs on {}.", in_zone(instant, &saved.timezone)),
            None => "It is paused.".to_owned(),
        };
        output::outcome(
            as_json,
            &saved,
            format_args!("Saved the schedule {:?}. {next}", saved.name),
        )
    }
}

impl Next {
    async fn run(self, client: &Client, as_json: bool) -> Result<()> {
        let could_be_spec = self.what.starts_with('@') || self.what.contains([' ', '*']);
        let (spec, own_zone) = match find(client, &self.what).await {
            Ok(schedule) => (schedule.spec, schedule.timezone),
            Err(_) if could_be_spec => (self.what, "UTC".to_owned()),
            Err(error) => return Err(error),
        };
        let zone = self.timezone.unwrap_or(own_zone);
        let instants = client
            .next_instants(&spec, &zone, self.count, self.after)
            .await?;
        if as_json {
            return output::json(&instants);
        }
        instants
            .into_iter()
            .try_for_each(|instant| output::line(in_zone(instant, &zone)))
    }
}

async fn list(client: &Client, as_json: bool) -> Result<()> {
    let headings = [
        "NAME", "SPEC", "ZONE", "KIND", "QUEUE", "NEXT", "LAST", "LAST JOB", "APP", "ERROR",
    ];
    output::list(
        as_json,
        &client.schedules().await?,
        "schedules",
        headings,
        |schedule| {
            [
                schedule.name.clone(),
                schedule.spec.clone(),
                schedule.timezone.clone(),
                schedule.kind.clone(),
                schedule.queue.clone(),
                if schedule.paused {
                    "paused".to_owned()
                } else {
                    or_blank(schedule.next_at.map(words::from_now))
                },
                or_blank(schedule.last_at.map(words::from_now)),
                or_blank(schedule.last_job.map(id::named)),
                or_blank(schedule.app.as_ref()),
                words::headline(schedule.error.as_deref(), 60),
            ]
        },
    )
}
