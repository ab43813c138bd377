-- The data that an import would open because pgrondo is already in use here.
WITH queue AS (
    SELECT DISTINCT lower(queue_name) COLLATE "C" AS name, relation
    FROM pgmq.meta, to_regclass('pgmq.' || quote_ident('q_' || lower(queue_name))) relation
    WHERE relation IS NOT NULL
)
SELECT format('queue %I', name) AS object,
       'the job queue has one of this name too, whose jobs would become its messages' AS problem,
       true AS opens_data
FROM queue WHERE name IN (SELECT queue FROM pgrondo.queues)
UNION ALL
-- Each kind of access may read any job by its id.
SELECT 'role ' || grantee::regrole,
       'its access to the job queue would let it read the messages of '
           || string_agg(quote_ident(name), ', ' ORDER BY name), true
FROM pg_proc p, aclexplode(p.proacl), queue
WHERE p.oid = 'pgrondo.job(bigint)'::regprocedure AND grantee NOT IN (0, p.proowner)
  AND has_schema_privilege(grantee, p.pronamespace, 'USAGE')
  AND NOT (has_schema_privilege(grantee, 'pgmq', 'USAGE')
           AND has_table_privilege(grantee, relation, 'SELECT'))
GROUP BY grantee
ORDER BY 1
