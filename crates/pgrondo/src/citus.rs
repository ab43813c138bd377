//! A Citus cluster, in which each node has a whole installation of its own.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tokio_postgres::types::Type;

use crate::client::Client;
use crate::databases::Database;
use crate::db::{Session, url_at};
use crate::error::{Error, Result};
use crate::migrate::Migrated;
use crate::worker::Control;

const NODE_SQL: &str = include_str!("../sql/citus/node.sql");
const TENANTS_SQL: &str = include_str!("../sql/citus/tenants.sql");

const LOOK_INTERVAL: Duration = Duration::from_secs(2);
const LOOK_PATIENCE: Duration = Duration::from_secs(15);

const HAS_CITUS: &str = "SELECT FROM pg_catalog.pg_extension WHERE extname = 'citus'";
const OWN_GROUP: &str = "SELECT groupid FROM pg_catalog.pg_dist_local_group";
/// A node that was disabled still has its jobs, so it is listed too.
const NODES: &str = "SELECT groupid, nodename, nodeport FROM pg_catalog.pg_dist_node \
    WHERE noderole = 'primary' AND groupid <> 0 ORDER BY groupid";
/// The table's full name, the type of its tenants if it has any, and whether shards have copies.
const TABLE: &str = "SELECT format('%s.%I', c.relnamespace::regnamespace, c.relname), \
        (SELECT format('%s.%I', t.typnamespace::regnamespace, t.typname) \
         FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid \
         WHERE a.attrelid = c.oid AND a.attname = column_to_column_name(c.oid, p.partkey)), \
        p.repmodel = 'c' \
    FROM pg_class c LEFT JOIN pg_dist_partition p ON p.logicalrelid = c.oid AND p.partmethod = 'h' \
    WHERE c.oid = to_regclass($1)";
/// The first name of each access is a function that tells its holders.
const GRANTS: &str = "SELECT coalesce(json_agg(held), '[]')::text FROM ( \
    SELECT DISTINCT r.rolname AS role, a.access FROM pgrondo._accesses() a \
    JOIN pg_proc f ON f.pronamespace = pgrondo._namespace() AND f.proname = a.names[1] \
    CROSS JOIN aclexplode(f.proacl) given JOIN pg_roles r ON r.oid = given.grantee \
    WHERE a.access <> 'anyone' AND r.oid <> f.proowner) held";

/// A Citus cluster, known by its coordinator.
///
/// Its databases are named `coordinator`, and `node1`, `node2` and so on after Citus's group ids.
/// A node is reached with the coordinator's settings, at the host and port in `pg_dist_node`.
///
/// ```no_run
/// # async fn example() -> pgrondo::Result<()> {
/// use pgrondo::{Citus, Client, Worker};
///
/// let mut citus = Citus::new(Client::from_env().await?);
/// let worker = Worker::over(citus.nodes().await?);
/// tokio::spawn(citus.follow(worker.control()));
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Citus {
    coordinator: Client,
    /// The nodes as they were last given out.
    known: Option<Vec<Address>>,
}

#[derive(Debug, Clone, PartialEq)]
struct Address {
    group: i32,
    host: String,
    port: i32,
}

impl Citus {
    /// This does not connect.
    pub fn new(coordinator: Client) -> Self {
        Self {
            coordinator,
            known: None,
        }
    }

    /// The coordinator and every primary node. Only the coordinator is asked.
    pub async fn nodes(&mut self) -> Result<Vec<Database>> {
        let addresses = self.addresses().await?;
        self.adopt(addresses)
    }

    /// Keeps a worker's databases in step with the cluster, until the worker has stopped. It looks
    /// every 2 s. While the coordinator is away, the nodes that it named last are served.
    pub async fn follow(mut self, worker: Control) {
        while let Some(nodes) = worker.until_stopped(self.changed()).await {
            if let Err(error) = worker.set_databases(nodes) {
                log!(ERROR, "the databases stay as they were: {error}");
            }
        }
    }

    /// Waits until the nodes differ from those that were last given out. For the `pgrondo` binary.
    #[doc(hidden)]
    pub async fn changed(&mut self) -> Vec<Database> {
        let mut trouble = None;
        loop {
            let found = match self.addresses().await {
                Ok(addresses) if self.known.as_ref() == Some(&addresses) => Ok(None),
                Ok(addresses) => self.adopt(addresses).map(Some),
                Err(error) => Err(error),
            };
            match found {
                Ok(Some(nodes)) => return nodes,
                Ok(None) => trouble = None,
                Err(error) => {
                    let said = error.to_string();
                    if trouble.as_ref() != Some(&said) {
                        log!(WARN, "the coordinator does not name its nodes: {said}");
                    }
                    trouble = Some(said);
                }
            }
            sleep(LOOK_INTERVAL).await;
        }
    }

    /// Installs or upgrades pgrondo on every node, turns `notify` off there, and copies the
    /// coordinator's grants. Then it makes the enqueue for the [`tenant`](crate::Options::tenant)
    /// option, which follows the shards of `table` and of all tables that are colocated with it.
    ///
    /// It is safe to call again, and is needed again for a new node. It returns what became of each
    /// node. If one has failed, the others are installed, but the enqueue is left as it was.
    pub async fn install(&mut self, table: &str) -> Result<Vec<(String, Result<Migrated>)>> {
        let nodes = self.nodes().await?;
        let (table, tenant_type) = self.describe(table).await?;
        let migrated = self.coordinator.migrate().await?;
        let grants: String = {
            let connection = self.coordinator.connection().await?;
            connection.query_one(GRANTS, &[]).await?.try_get(0)?
        };
        let install = async |(nth, node): (usize, &Database)| {
            let outcome = async {
                let migrated = match nth {
                    0 => migrated,
                    _ => node.client().migrate().await?,
                };
                let mut connection = node.client().connection().await?;
                run(&mut connection, NODE_SQL, &[("grants", &grants)]).await?;
                Ok(migrated)
            };
            (node.name().to_owned(), outcome.await)
        };
        let installs: Vec<_> = nodes.iter().enumerate().map(install).collect();
        let outcomes = join_all(installs).await;
        if outcomes.iter().all(|(_, outcome)| outcome.is_ok()) {
            let mut connection = self.coordinator.connection().await?;
            let settings = [("table", &*table), ("type", &*tenant_type)];
            (run(&mut connection, TENANTS_SQL, &settings).await)
                .map_err(|error| error.context("the tenants' enqueue was not made"))?;
        }
        Ok(outcomes)
    }

    async fn addresses(&self) -> Result<Vec<Address>> {
        let asked = async {
            let connection = self.coordinator.connection().await?;
            if connection.query_opt(HAS_CITUS, &[]).await?.is_none() {
                return Err(Error::invalid("this database has no extension citus")
                    .with_hint("connect to the cluster's coordinator"));
            }
            let group: i32 = connection.query_one(OWN_GROUP, &[]).await?.try_get(0)?;
            if group != 0 {
                return Err(Error::invalid(format!("this database is node{group}"))
                    .with_hint("connect to the cluster's coordinator"));
            }
            let rows = connection.query(NODES, &[]).await?;
            let address = |row: &tokio_postgres::Row| {
                Ok(Address {
                    group: row.try_get(0)?,
                    host: row.try_get(1)?,
                    port: row.try_get(2)?,
                })
            };
            rows.iter().map(address).collect()
        };
        (timeout(LOOK_PATIENCE, asked).await)
            .unwrap_or_else(|_| Err(Error::unavailable("the coordinator does not answer")))
    }

    fn adopt(&mut self, addresses: Vec<Address>) -> Result<Vec<Database>> {
        let mut nodes = vec![Database::new("coordinator", self.coordinator.clone())?];
        for Address { group, host, port } in &addresses {
            let client = Client::builder()
                .url(url_at(self.coordinator.url(), host, *port)?)
                .schema(self.coordinator.schema().name())
                .pool_size(self.coordinator.pool().max_size())
                .build()?;
            nodes.push(Database::new(&format!("node{group}"), client)?);
        }
        self.known = Some(addresses);
        Ok(nodes)
    }

    /// The full names of a table and of the type of its tenants.
    async fn describe(&self, table: &str) -> Result<(String, String)> {
        let connection = self.coordinator.connection().await?;
        let row = connection.query_opt(TABLE, &[(&table, Type::TEXT)]).await?;
        let row = row.ok_or_else(|| Error::invalid(format!("there is no table {table:?}")))?;
        let name: String = row.try_get(0)?;
        let Some::<String>(tenant_type) = row.try_get(1)? else {
            return Err(
                Error::invalid(format!("the table {name} is not distributed by a column"))
                    .with_hint("name a table that create_distributed_table has split by tenant"),
            );
        };
        if row.try_get(2)? {
            return Err(Error::invalid(format!(
                "the shards of {name} are replicated, so a tenant has no one node"
            )));
        }
        // The name is pasted into the bodies of functions.
        if tenant_type.contains('$') {
            return Err(Error::invalid(format!(
                "the name of the tenants' type, {tenant_type}, may not contain $"
            )));
        }
        Ok((name, tenant_type))
    }
}

/// Runs a file in one transaction. It reads its parameters from the settings `pgrondo_citus.*`.
async fn run(session: &mut Session, file: &str, settings: &[(&str, &str)]) -> Result<()> {
    const SET: &str = "SELECT set_config('pgrondo_citus.' || $1, $2, true)";
    let mut script = session.schema().sql(file).into_owned();
    let transaction = session.transaction().await?;
    for (name, value) in settings {
        (transaction.query_typed(SET, &[(name, Type::TEXT), (value, Type::TEXT)])).await?;
        script = script.replace(&format!("{{{name}}}"), value);
    }
    transaction.batch_execute(&script).await?;
    Ok(transaction.commit().await?)
}
