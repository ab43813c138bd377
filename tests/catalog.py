"""Describes an installed schema as text that is the same on every version of PostgreSQL.

Run as a program, it refreshes the committed snapshot.
"""

# ruff: noqa: E501
from pathlib import Path

import psycopg
from conftest import install
from kit.server import private_server

SNAPSHOT = Path(__file__).with_name("schema.snapshot")

# Storage, and what other roles can reach.
OUTLINE = """
WITH relation AS (SELECT * FROM pg_class WHERE relnamespace = 'pgrondo'::regnamespace)
SELECT concat_ws(' ', CASE relkind WHEN 'r' THEN 'table' WHEN 'v' THEN 'view' ELSE 'type' END, relname,
        '(' || array_to_string(reloptions, ', ') || ')',
        CASE WHEN relkind = 'r' THEN format('identity=%s persistence=%s', relreplident, relpersistence) END)
    || (SELECT string_agg(concat_ws(' ', E'\\n   ', attname, format_type(atttypid, atttypmod),
            (SELECT 'COLLATE ' || collname FROM pg_collation WHERE oid = attcollation AND collname <> 'default'),
            CASE WHEN attnotnull THEN 'NOT NULL' END, 'DEFAULT ' || pg_get_expr(adbin, adrelid)), '' ORDER BY attnum)
        FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        WHERE attrelid = r.oid AND attnum > 0 AND NOT attisdropped)
FROM relation r WHERE relkind IN ('r', 'c') OR (relkind = 'v' AND NOT starts_with(relname, '_'))
UNION ALL
SELECT replace(pg_get_indexdef(oid), 'CREATE ', '') FROM relation WHERE relkind = 'i'
UNION ALL
SELECT format('constraint on %s: %s', conrelid::regclass, pg_get_constraintdef(oid)) FROM pg_constraint
WHERE connamespace = 'pgrondo'::regnamespace AND contype <> 'n'
UNION ALL
SELECT format('sequence %s %s from %s by %s to %s cache %s', sequencename, data_type, min_value, increment_by, max_value, cache_size)
FROM pg_sequences WHERE schemaname = 'pgrondo'
UNION ALL
SELECT format('enum %s %s', typname, array_agg(enumlabel ORDER BY enumsortorder))
FROM pg_enum JOIN pg_type t ON t.oid = enumtypid WHERE typnamespace = 'pgrondo'::regnamespace GROUP BY typname
UNION ALL
SELECT concat_ws(' ', 'routine', proname || '(' || pg_get_function_arguments(oid) || ')',
    '-> ' || pg_get_function_result(oid), CASE WHEN prosecdef THEN 'SECURITY DEFINER' END)
FROM pg_proc WHERE pronamespace = 'pgrondo'::regnamespace AND NOT starts_with(proname, '_')
"""

# The rest, which the files in sql/functions show better than a snapshot would.
BODIES = """
SELECT format('body of %s: %s', oid::regprocedure, md5(pg_get_functiondef(oid)))
FROM pg_proc WHERE pronamespace = 'pgrondo'::regnamespace
UNION ALL
SELECT format('body of %s: %s', viewname, md5(definition)) FROM pg_views WHERE schemaname = 'pgrondo'
"""


# What roles besides the owner may do. No role needs pgmq's internal tables and functions, or its
# triggers' functions, although a grant on the whole schema includes them.
RIGHTS = """
SELECT format('%s may %s %s', grantee::regrole, privilege_type, oid::regprocedure)
FROM pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner)))
WHERE pronamespace = 'pgrondo'::regnamespace AND grantee <> proowner
  AND (grantee = 0 OR pronamespace::regnamespace::text <> 'pgmq' OR NOT (starts_with(proname, '_') OR prorettype = 'trigger'::regtype))
UNION ALL
SELECT format('%s may %s %s', grantee::regrole, privilege_type, oid::regclass) FROM pg_class, aclexplode(relacl)
WHERE relnamespace = 'pgrondo'::regnamespace AND grantee <> relowner AND NOT starts_with(oid::regclass::text, 'pgmq._')
UNION ALL
SELECT format('%s may %s %s', grantee::regrole, privilege_type, nspname) FROM pg_namespace, aclexplode(nspacl)
WHERE oid = 'pgrondo'::regnamespace AND grantee <> nspowner
"""

# The tables that are not empty: in a fresh install, those that a migration must fill.
SEEDS = """
SELECT 'rows in ' || oid::regclass FROM pg_class WHERE relnamespace = 'pgrondo'::regnamespace
  AND CASE relkind WHEN 'r' THEN query_to_xml(format('SELECT 1 AS one FROM %s LIMIT 1', oid::regclass), false, true, '')::text <> '' END
"""


def describe(url, *queries, schema="pgrondo"):
    queries = [query.replace("'pgrondo'", f"'{schema}'") for query in queries]
    with psycopg.connect(url) as conn:
        return sorted(entry for query in queries for (entry,) in conn.execute(query))


def snapshot(url):
    return "\n".join(["# Written by scripts/prove snapshot.", *describe(url, OUTLINE), ""])


if __name__ == "__main__":
    with private_server() as server:
        install(server.url)
        SNAPSHOT.write_text(snapshot(server.url))
