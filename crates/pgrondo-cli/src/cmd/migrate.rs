use anyhow::Result;
use serde_json::json;

use crate::globals::Globals;
use crate::output;

/// Install the schema, or bring it up to date
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pgrondo migrate --database-url postgres://app@localhost/shop
  pgrondo migrate --database eu=$EU_URL --database us=$US_URL
  pgrondo migrate --sql > migrations/0042_pgrondo.sql")]
pub struct Args {
    /// Print the SQL for psql or a migration tool, and connect to nothing
    #[arg(long)]
    sql: bool,

    /// Also install the functions that pgmq's clients call
    #[arg(long)]
    pgmq: bool,
}

pub async fn run(args: Args, globals: &Globals) -> Result<()> {
    if args.sql {
        globals.refuse_names("migrate --sql", "name the schema with --schema")?;
        let schema = globals.schema()?;
        let sql = if args.pgmq {
            schema.migration_sql_with_pgmq()
        } else {
            schema.migration_sql()
        };
        return if globals.json {
            output::json(&json!({ "sql": sql }))
        } else {
            output::line(sql.trim_end())
        };
    }
    let client = globals.builder()?.connect().await?;
    let migrated = if args.pgmq {
        client.migrate_with_pgmq().await?
    } else {
        client.migrate().await?
    };
    let (schema, to) = (client.schema().name(), migrated.to);
    if globals.json {
        return output::json(&json!({ "schema": schema, "from": migrated.from, "to": to }));
    }
    output::line(match migrated.from {
        None => format!("Installed the schema {schema} at version {to}."),
        Some(from) if from < to => {
            format!("Upgraded the schema {schema} from version {from} to {to}.")
        }
        Some(_) => format!("The schema {schema} is up to date, at version {to}."),
    })
}
