//! Parameters that other tools add to a `DATABASE_URL` that is shared with us.

/// These tune another tool's pool, caches or search path, or are tags that a provider adds.
const IGNORED: &[&str] = &[
    // Prisma
    "schema",
    "pgbouncer",
    "connection_limit",
    "pool_timeout",
    "socket_timeout",
    "statement_cache_size",
    "max_connection_lifetime",
    "max_idle_connection_lifetime",
    // Supabase and Vercel
    "supa",
    "workaround",
    // sqlx, SQLAlchemy, dj-database-url, node-postgres, Ecto and Doctrine
    "statement-cache-capacity",
    "prepared_statement_cache_size",
    "conn_max_age",
    "uselibpqcompat",
    "pool_size",
    "serverVersion",
    "charset",
    // Rails
    "pool",
    "encoding",
    "prepared_statements",
    "checkout_timeout",
    "reaping_frequency",
    "advisory_locks",
    "schema_search_path",
    // pgx and JDBC
    "pool_max_conns",
    "pool_min_conns",
    "pool_max_conn_lifetime",
    "pool_max_conn_idle_time",
    "pool_health_check_period",
    "default_query_exec_mode",
    "statement_cache_capacity",
    "search_path",
    "currentSchema",
    "prepareThreshold",
];

/// Other names for libpq's parameters. Most are about TLS, so to ignore them would be unsafe.
const RENAMED: &[(&str, &str)] = &[
    ("ssl", "sslmode"),
    ("requiressl", "sslmode"),
    ("ssl-mode", "sslmode"),
    ("ssl-root-cert", "sslrootcert"),
    ("ssl-ca", "sslrootcert"),
    ("ssl-cert", "sslcert"),
    ("ssl-key", "sslkey"),
    ("application-name", "application_name"),
    ("ApplicationName", "application_name"),
];

pub(super) fn is_known(name: &str) -> bool {
    IGNORED.contains(&name) || name == "sslaccept" || RENAMED.iter().any(|pair| pair.0 == name)
}

/// The pair in libpq's words, or none if it is to be ignored. What is not known stays as it is.
pub(super) fn translate<'a>(name: &'a str, value: &'a str) -> Option<(&'a str, &'a str)> {
    match (name, value) {
        ("ssl" | "requiressl", "true" | "1") => Some(("sslmode", "require")),
        ("ssl" | "requiressl", "false" | "0") | ("sslaccept", "accept_invalid_certs") => None,
        _ if IGNORED.contains(&name) => None,
        _ => {
            let renamed = RENAMED.iter().find(|pair| pair.0 == name);
            Some((renamed.map_or(name, |pair| pair.1), value))
        }
    }
}
