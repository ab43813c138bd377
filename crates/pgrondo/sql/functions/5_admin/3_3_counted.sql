-- What binds a change to what its operator saw.
--
-- A dry run's step names the jobs that it counted, and the time, in a piece of text:
-- MICROSECONDS-BLOCK.MASK-BLOCK.MASK_ in hexadecimal, where a full mask is left empty. The pieces,
-- joined in their order, are the option counted. The dry run went down the ids, so the change takes
-- the pieces from the end. Nothing is stored, so a count that is never confirmed leaves nothing.

CREATE OR REPLACE FUNCTION pgrondo._write_counted(ids bigint[]) RETURNS text LANGUAGE sql AS $$
    SELECT coalesce(
        to_hex((extract(epoch FROM clock_timestamp()) * 1e6)::bigint)
            || string_agg(concat('-', to_hex(block), '.', to_hex(nullif(mask, -1))), ''
                          ORDER BY block) || '_', '')
    FROM pgrondo._masks(ids)
$$;

CREATE OR REPLACE FUNCTION pgrondo._from_hex(digits text) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT ('x' || lpad(digits, 16, '0'))::bit(64)::bigint
$$;

-- The jobs and the time of the last piece, and the pieces before it.
CREATE OR REPLACE FUNCTION pgrondo._read_counted(
    counted text, OUT ids bigint[], OUT at timestamptz, OUT rest text
) LANGUAGE plpgsql AS $$
DECLARE
    piece CONSTANT text := split_part(counted, '_', -2);
    parts CONSTANT text[] := string_to_array(piece, '-');
BEGIN
    IF counted <> '' AND (
        right(counted, 1) <> '_' OR cardinality(parts) > 2001
        OR piece !~ '^[0-9a-f]{1,14}(-[0-9a-f]{1,14}[.][0-9a-f]{0,16})+$'
    ) THEN
        PERFORM pgrondo._refuse('counted must be what the steps of a dry run returned');
    END IF;
    rest := left(counted, -length(piece) - 1);
    at := to_timestamp(0) + pgrondo._from_hex(parts[1]) * interval '1 microsecond';
    ids := ARRAY(
        SELECT x.id FROM unnest(parts[2:]) part, pgrondo._ids(
            pgrondo._from_hex(split_part(part, '.', 1)),
            coalesce(pgrondo._from_hex(nullif(split_part(part, '.', 2), '')), -1)) x
        ORDER BY x.id);
END $$;

-- Those of these jobs that still meet the filter.
CREATE OR REPLACE FUNCTION pgrondo._still_matching(f pgrondo.job_search, ids bigint[])
RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    matching bigint[] := '{}';
    searched record;
BEGIN
    f.ids := ARRAY(SELECT unnest(ids) INTERSECT SELECT unnest(coalesce(f.ids, ids)));
    f.before := least(f.before, ids[cardinality(ids)] + 1);
    WHILE f.before IS NOT NULL AND cardinality(f.ids) > 0 LOOP
        searched := pgrondo._find_jobs(f, size => cardinality(ids), lowest => ids[1]);
        matching := matching || searched.ids;
        f.before := searched.next;
    END LOOP;
    RETURN matching;
END $$;

-- Those of these jobs that have ended no attempt since a time. A state alone is not enough to
-- expect: between two clicks a job can run, and be completed or dead once more.
CREATE OR REPLACE FUNCTION pgrondo._not_run_since(ids bigint[], moment timestamptz)
RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    blocks CONSTANT bigint[] := ARRAY(SELECT block FROM pgrondo._masks(ids));
BEGIN
    RETURN ARRAY(
        SELECT unnest(ids)
        EXCEPT
        SELECT x.id FROM pgrondo._readable_segments() s, pgrondo._attempt_rows(s, blocks) a,
             pgrondo._ids(a.block, a.mask) x
        WHERE a.ended_at > moment
        ORDER BY 1);
END $$;

-- How many other live jobs would be cancelled if these were cancelled or discarded: those that come
-- after them, their batches' on_success, the jobs that they have called, and so on from those. It
-- stops once it has passed 10,000.
CREATE OR REPLACE FUNCTION pgrondo._count_dependents(ids bigint[]) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
    most CONSTANT int := 10000;
    doomed bigint[] := ids;
    latest bigint[] := ids;
BEGIN
    WHILE cardinality(latest) > 0 AND cardinality(doomed) - cardinality(ids) <= most LOOP
        latest := ARRAY(
            SELECT b.id FROM pgrondo._masks(latest) m, pgrondo._edges_to(m.block, m.mask) e,
                 LATERAL (SELECT * FROM pgrondo.blocked WHERE id = e.id OFFSET 0) b
            WHERE b.why = 'parents' AND b.traits ->> 'on_parent_failure' IS DISTINCT FROM 'run'
            UNION
            SELECT b.id FROM (
                SELECT DISTINCT (t.traits -> 'batch')::bigint AS id
                FROM unnest(latest) job, pgrondo._ticket_of(job) t) joined
            JOIN pgrondo.batch ON batch.id = joined.id
            JOIN pgrondo.blocked b ON b.id = batch.on_success AND b.why = 'batch'
            UNION
            SELECT x.id FROM pgrondo.call_edge e, pgrondo._tickets(e.block, e.block) t,
                 pgrondo._ids(e.block, nullif(e.attached & t.mask, 0)) x
            WHERE e.id = ANY (latest) AND t.place <> 'dead'
              AND NOT EXISTS (SELECT FROM pgrondo.dead WHERE id = e.id)
            EXCEPT
            SELECT unnest(doomed) LIMIT most + 1);
        doomed := doomed || latest;
    END LOOP;
    RETURN cardinality(doomed) - cardinality(ids);
END $$;

-- As run_schedule, unless the schedule's latest job is not last_job, where 0 stands for none. The
-- outcome is enqueued, duplicate, or overtaken; id is the schedule's latest job in each case.
CREATE OR REPLACE FUNCTION pgrondo.run_schedule_once(
    name text, last_job bigint DEFAULT NULL, OUT id bigint, OUT outcome text
) LANGUAGE plpgsql AS $$
DECLARE
    s CONSTANT pgrondo.schedule := pgrondo._lock_schedule(name);
    moment CONSTANT timestamptz := clock_timestamp();
BEGIN
    IF last_job <> coalesce(s.last_job, 0) THEN
        id := s.last_job;
        outcome := 'overtaken';
        RETURN;
    END IF;
    id := pgrondo.run_schedule(name);
    outcome := CASE WHEN EXISTS (
        SELECT FROM pgrondo._look_up(ARRAY[id]) j
        WHERE j.enqueued_at >= moment AND j.meta ->> 'schedule' = name
    ) THEN 'enqueued' ELSE 'duplicate' END;
END $$;
