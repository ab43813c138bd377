//! The checks on what works as it was set up, but probably not as it was meant.

use anyhow::Result;
use pgrondo::Client;
use tokio_postgres::types::Type;

use super::Level::Warning;
use super::{Finding, or_ok};

/// With schema version 1, a grant of one of our functions also opened the table of the same name.
pub async fn grants(client: &Client) -> Result<Vec<Finding>> {
    const SQL: &str = "SELECT DISTINCT format('%I.%I', n.nspname, c.relname),
            given.grantee::regrole::text
        FROM pg_namespace n
        JOIN pg_class c ON c.relnamespace = n.oid
        JOIN pg_proc p ON p.pronamespace = n.oid AND p.proname = c.relname
        CROSS JOIN aclexplode(c.relacl) given
        WHERE n.nspname = $1 AND obj_description(p.oid, 'pg_proc') = 'Part of the job queue'
            AND given.privilege_type = 'SELECT' AND given.grantee NOT IN (c.relowner, p.proowner)
            AND given.grantee IN (SELECT grantee FROM aclexplode(p.proacl))
        ORDER BY 1, 2";
    let connection = client.connection().await?;
    let schema = client.schema().name();
    let mut findings = Vec::new();
    for row in connection.query(SQL, &[(&schema, Type::TEXT)]).await? {
        let (table, role): (&str, &str) = (row.try_get(0)?, row.try_get(1)?);
        findings.push(Finding::new(
            Warning,
            format!("the role {role} may read your {table}, perhaps by an earlier `pgrondo grant`"),
            format!("unless you meant that, run REVOKE SELECT ON {table} FROM {role}"),
        ));
    }
    or_ok(findings, "no grant has opened a table of yours")
}

/// One finding for each spec, since thousands of schedules may share one.
pub async fn specs(client: &Client) -> Result<Vec<Finding>> {
    const SQL: &str = "SELECT names, warning
        FROM (SELECT spec, array_agg(name ORDER BY name) AS names FROM pgrondo.schedules
              GROUP BY spec) saved, pgrondo.cron_warning(spec) warning
        WHERE warning IS NOT NULL ORDER BY names";
    const MOST_NAMED: usize = 10;
    let mut findings = Vec::new();
    for row in client.connection().await?.query(SQL, &[]).await? {
        let (names, warning): (Vec<&str>, &str) = (row.try_get(0)?, row.try_get(1)?);
        let named = names.iter().take(MOST_NAMED);
        let mut listed = Vec::from_iter(named.map(|name| format!("{name:?}"))).join(", ");
        if let more @ 1.. = names.len().saturating_sub(MOST_NAMED) {
            listed += &format!(" and {more} more");
        }
        findings.push(Finding::new(
            Warning,
            format!("in {listed}, {warning}"),
            "change the spec where it is declared, or with `pgrondo cron add`",
        ));
    }
    or_ok(findings, "no schedule seems to be written for another cron")
}
