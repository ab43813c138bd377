-- The sample, as a later version might show it: the schema "newer" still serves today's clients,
-- but each record has a field more, and each state, reason, outcome and policy is the word "novel".
CREATE SCHEMA newer;

CREATE VIEW newer.jobs AS
SELECT (jsonb_populate_record(j, '{"state": "novel"}')).*, 'soon' AS novel_at FROM pgrondo.jobs j;

CREATE VIEW newer.batches AS
SELECT (jsonb_populate_record(b, '{"state": "novel"}')).*, 1 AS novel FROM pgrondo.batches b;

CREATE VIEW newer.schedules AS
SELECT (jsonb_populate_record(s, '{"missed": "novel", "overlap": "novel"}')).*, 1 AS novel
FROM pgrondo.schedules s;

CREATE FUNCTION newer.job(bigint) RETURNS SETOF newer.jobs LANGUAGE sql AS
$$ SELECT * FROM newer.jobs WHERE id = $1 $$;

CREATE FUNCTION newer.parents(bigint) RETURNS SETOF newer.jobs LANGUAGE sql AS
$$ SELECT * FROM newer.jobs WHERE id IN (SELECT id FROM pgrondo.parents($1)) $$;

CREATE FUNCTION newer.results(bigint[]) RETURNS SETOF newer.jobs LANGUAGE sql AS
$$ SELECT * FROM newer.jobs WHERE id = ANY ($1) $$;

CREATE FUNCTION newer.list_jobs(jsonb) RETURNS jsonb LANGUAGE sql AS
$$ SELECT jsonb_build_object('jobs', jsonb_agg(j), 'next', NULL, 'novel', 1) FROM newer.jobs j $$;

CREATE FUNCTION newer.explain(bigint) RETURNS TABLE (reason text, detail text, novel int)
LANGUAGE sql AS $$ SELECT 'novel', detail, 1 FROM pgrondo.explain($1) $$;

CREATE FUNCTION newer.attempts(bigint)
RETURNS TABLE (attempt int, outcome text, ended_at timestamptz, novel int)
LANGUAGE sql AS $$ SELECT attempt, 'novel', ended_at, 1 FROM pgrondo.attempts($1) $$;

CREATE TABLE newer.version AS SELECT 1000 AS version, 1 AS oldest_client;
CREATE FUNCTION newer.check_version(int) RETURNS boolean LANGUAGE sql AS 'SELECT true';
