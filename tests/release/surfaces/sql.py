"""The routines and views of pgrondo and of pgmq, and the storage that old functions rely on."""

from catalog import describe

from .. import stored

# An open transaction keeps running the functions of the version before. They build composite
# values, and the rows of these tables, by position, so none of those may gain a field.
BUILT_BY_POSITION = "^(ready|running|timer|blocked|dead|key_state|job_[0-9]+)$"

FACTS = f"""
WITH field AS (
    SELECT CASE relkind WHEN 'r' THEN 'table ' WHEN 'v' THEN 'view ' ELSE 'type ' END
               || c.oid::regclass AS relation,
           relkind = 'c' OR relname ~ '{BUILT_BY_POSITION}' AS is_frozen,
           attnum, attname || ' ' || format_type(atttypid, atttypmod) AS field
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
    WHERE relnamespace = 'pgrondo'::regnamespace
      AND (relkind IN ('r', 'c') OR (relkind = 'v' AND NOT starts_with(relname, '_')))
)
SELECT format('%s has exactly (%s)', relation, string_agg(field, ', ' ORDER BY attnum))
FROM field WHERE is_frozen GROUP BY relation
UNION ALL
SELECT format('%s column %s: %s', relation, attnum, field) FROM field WHERE NOT is_frozen
UNION ALL
SELECT format('routine %s.%s(%s)', pronamespace::regnamespace, proname,
              pg_get_function_arguments(oid)) || coalesce(' -> ' || pg_get_function_result(oid), '')
FROM pg_proc WHERE pronamespace = 'pgrondo'::regnamespace AND NOT starts_with(proname, '_')
UNION ALL
SELECT format('%s may %s %s', grantee::regrole, privilege_type, oid::regprocedure)
FROM pg_proc, aclexplode(proacl)
WHERE pronamespace = 'pgrondo'::regnamespace AND NOT starts_with(proname, '_')
  AND grantee::regrole::text NOT IN ('stored_owner', 'stored_pgmq')
UNION ALL
SELECT format('%s may %s %s', grantee::regrole, privilege_type, oid::regclass)
FROM pg_class, aclexplode(relacl)
WHERE relnamespace = 'pgrondo'::regnamespace
  AND grantee::regrole::text NOT IN ('stored_owner', 'stored_pgmq')
"""


def facts_of(url):
    return {fact for schema in ("pgrondo", "pgmq") for fact in describe(url, FACTS, schema=schema)}


def facts(build, release, server_url):
    with stored.empty_database(server_url) as url:
        stored.install(build.binary, url)
        return facts_of(url)
