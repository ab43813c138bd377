//! `pgrondo doctor`. A check that cannot be made says so, and does not stop the others.

mod health;
mod queue;
mod server;
mod surprises;

use std::time::Duration;

use anyhow::{Result, bail};
use serde::Serialize;

use crate::exit::wrong_call;
use crate::globals::Globals;
use crate::{output, words};

/// A doctor is called when things hang, and must not hang with them.
const PATIENCE: Duration = Duration::from_secs(30);

/// Look for what is wrong with the database or the queue, and say how to fix it
///
/// It fails if it finds a problem, and changes nothing unless --repair is given.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pgrondo doctor
  pgrondo doctor --strict --json
  pgrondo doctor --repair          (after a move by logical replication)")]
pub struct Args {
    /// Move lagging sequences past the data
    #[arg(long)]
    repair: bool,
    /// Fail on a warning too, unless it is of failed jobs or late schedules
    #[arg(long)]
    strict: bool,
    /// How long a transaction may stay open before it is reported
    #[arg(long, default_value = "5m", value_name = "D", value_parser = pgrondo::duration::parse)]
    snapshot_age: Duration,
    /// The direct URL that workers listen on, if --database-url leads to a pooler
    #[arg(
        long,
        value_name = "URL",
        env = "PGRONDO_LISTEN_URL",
        hide_env_values = true
    )]
    listen_url: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    /// The check could not be made.
    Unknown,
    Warning,
    Problem,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    level: Level,
    detail: String,
    fix: Option<String>,
}

impl Finding {
    fn ok(detail: impl Into<String>) -> Self {
        Self {
            check: "",
            level: Level::Ok,
            detail: detail.into(),
            fix: None,
        }
    }

    fn new(level: Level, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            level,
            fix: Some(fix.into()),
            ..Self::ok(detail)
        }
    }
}

/// The findings, or that all is well if there are none.
fn or_ok(findings: Vec<Finding>, all_well: impl Into<String>) -> Result<Vec<Finding>> {
    Ok(if findings.is_empty() {
        vec![Finding::ok(all_well)]
    } else {
        findings
    })
}

struct Examination {
    as_json: bool,
    findings: Vec<Finding>,
}

impl Examination {
    async fn check(
        &mut self,
        name: &'static str,
        check: impl Future<Output = Result<Vec<Finding>>>,
    ) -> Result<()> {
        let findings = match tokio::time::timeout(PATIENCE, check).await {
            Ok(Ok(findings)) => findings,
            Ok(Err(error)) => vec![unknown(&error)],
            Err(_) => vec![Finding::new(
                Level::Warning,
                format!("there was no answer within {}", words::roughly(PATIENCE)),
                "look in pg_stat_activity for a session that holds a lock",
            )],
        };
        for finding in findings {
            let finding = Finding {
                check: name,
                ..finding
            };
            if !self.as_json {
                print(&finding)?;
            }
            self.findings.push(finding);
        }
        Ok(())
    }

    fn count(&self, level: Level) -> usize {
        self.findings
            .iter()
            .filter(|finding| finding.level == level)
            .count()
    }
}

fn unknown(error: &anyhow::Error) -> Finding {
    let cause = error.downcast_ref::<pgrondo::Error>();
    let detail = cause.map_or_else(|| error.to_string(), |cause| cause.message().to_owned());
    if cause.and_then(pgrondo::Error::sqlstate) == Some("42501") {
        return Finding::new(
            Level::Unknown,
            detail,
            "run `pgrondo doctor` as an operator, or as the schema's owner",
        );
    }
    let fix = cause
        .and_then(pgrondo::Error::hint)
        .unwrap_or("see the server's log, and run `pgrondo doctor` again");
    Finding::new(Level::Problem, detail, fix)
}

fn print(finding: &Finding) -> Result<()> {
    let level = match finding.level {
        Level::Ok => "ok",
        Level::Unknown => "unknown",
        Level::Warning => "WARNING",
        Level::Problem => "PROBLEM",
    };
    output::line(format_args!(
        "{level:<9}{:<15}{}",
        finding.check,
        output::escape(&finding.detail)
    ))?;
    match &finding.fix {
        Some(fix) => output::line(format_args!("{:24}fix: {}", "", output::escape(fix))),
        None => Ok(()),
    }
}

pub async fn run(args: Args, globals: &Globals) -> Result<()> {
    let given = args.listen_url.as_deref().filter(|url| !url.is_empty());
    let listen_url = match (globals.named.first(), given) {
        (None, given) => given,
        (Some(database), None) => pgrondo::many::listen_url(database),
        (Some(_), Some(_)) => {
            return Err(wrong_call(
                "--listen-url cannot be used with named databases\n\
                 hint: give each its listen_url under [databases]",
            ));
        }
    };
    let client = &globals.builder()?.build()?;
    let mut exam = Examination {
        as_json: globals.json,
        findings: Vec::new(),
    };
    exam.check("connection", server::connection(client)).await?;
    if client.connection().await.is_ok() {
        let is_usable = client.check_schema().await.is_ok();
        exam.check("schema", queue::schema(client)).await?;
        exam.check("rights", queue::rights(client)).await?;
        exam.check("listen", server::listen(client, listen_url))
            .await?;
        exam.check("notifications", server::notifications(client))
            .await?;
        exam.check("snapshots", server::snapshots(client, args.snapshot_age))
            .await?;
        exam.check("durability", server::durability(client)).await?;
        if is_usable {
            exam.check("standbys", queue::standbys(client)).await?;
            exam.check("prunes", health::prunes(client)).await?;
            exam.check("sequences", queue::sequences(client, args.repair))
                .await?;
            exam.check("workers", health::workers(client)).await?;
            exam.check("failures", health::failures(client)).await?;
            exam.check("schedules", health::schedules(client)).await?;
            exam.check("specs", surprises::specs(client)).await?;
            exam.check("grants", surprises::grants(client)).await?;
        }
    }
    if globals.json {
        output::json(&exam.findings)?;
    }
    output::for_totals(&exam.findings);
    let (problems, warnings) = (exam.count(Level::Problem), exam.count(Level::Warning));
    // A deploy that is gated on --strict must not stop for good over one dead job.
    let fails_strictly =
        |it: &Finding| it.level == Level::Warning && !matches!(it.check, "failures" | "schedules");
    if problems > 0 || (args.strict && exam.findings.iter().any(fails_strictly)) {
        bail!(
            "found {} and {}",
            words::counted(problems, "problem"),
            words::counted(warnings, "warning")
        );
    }
    Ok(())
}
