-- The lanes: the separate lines into which each queue's tickets in ready are sorted.
--
--     0         rechecks that must be served before any key starts a job
--     1 to 5    the jobs of that priority
--     6 to 10   the turns of keys, at priority 1 to 5
--     11        all other rechecks: those of waiters, which therefore never hold a key back

CREATE OR REPLACE FUNCTION pgrondo._key_recheck_lane() RETURNS smallint
LANGUAGE sql IMMUTABLE AS $$
    SELECT 0::smallint
$$;

CREATE OR REPLACE FUNCTION pgrondo._waiter_recheck_lane() RETURNS smallint
LANGUAGE sql IMMUTABLE AS $$
    SELECT 11::smallint
$$;

CREATE OR REPLACE FUNCTION pgrondo._turn_lane(priority int) RETURNS smallint
LANGUAGE sql IMMUTABLE AS $$
    SELECT (5 + priority)::smallint
$$;

CREATE OR REPLACE FUNCTION pgrondo._recheck_lanes() RETURNS smallint[] LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY[pgrondo._key_recheck_lane(), pgrondo._waiter_recheck_lane()]
$$;

CREATE OR REPLACE FUNCTION pgrondo._job_lanes() RETURNS smallint[] LANGUAGE sql IMMUTABLE AS $$
    SELECT '{1, 2, 3, 4, 5}'::smallint[]
$$;

CREATE OR REPLACE FUNCTION pgrondo._turn_lanes() RETURNS smallint[] LANGUAGE sql IMMUTABLE AS $$
    SELECT '{6, 7, 8, 9, 10}'::smallint[]
$$;

CREATE OR REPLACE FUNCTION pgrondo._all_lanes() RETURNS smallint[] LANGUAGE sql IMMUTABLE AS $$
    SELECT pgrondo._recheck_lanes() || pgrondo._job_lanes() || pgrondo._turn_lanes()
$$;

CREATE OR REPLACE FUNCTION pgrondo._recheck_lane(note jsonb) RETURNS smallint
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN note ?| '{keys, all_keys}' THEN pgrondo._key_recheck_lane()
                ELSE pgrondo._waiter_recheck_lane() END
$$;
