-- A ticket's traits: the options that the engine acts on, and what it notes of the job itself.
-- They are null for a plain job, and only jobs with the same traits share a ticket. It notes:
--
--     adopted   a job has called it, other than by enqueueing it
--     alone     it never shares a ticket
--     awaits    the batch that it follows
--     bytes     about the size of each job's args, unless they are small
--     caller    the id and queue of the job whose call enqueued it
--     calls     the calls that it waits for
--     calling   it has made a call
--     cancel    it was asked to stop while it ran
--     crashes   how many crashes it has been present at, beside other jobs
--     notice    an on_dead enqueued it or a caller of it, so its queue's does not apply
--     put_back  its last worker lacked its kind
--     signal    the name that it waits for; signals, if there are several
--     spent     the attempts that it used before its replay
--     started   it has a key or a unique key, has run, and will run again
--     step      how many attempts its present step has left
--     unique    the digest of its unique key
--     watched   a child may be waiting for it
--     watchers  the first 16 queues of such children

CREATE OR REPLACE FUNCTION pgrondo._traits(options jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT nullif(options - pgrondo._options_not_traits(), '{}')
$$;

CREATE OR REPLACE FUNCTION pgrondo._with(traits jsonb, more jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT nullif(coalesce(traits, '{}') || coalesce(more, '{}'), '{}')
$$;

-- Rounded up to a power of two, so that jobs of a like size still share tickets.
CREATE OR REPLACE FUNCTION pgrondo._size_trait(bytes int) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN NOT pgrondo._is_small(bytes) THEN jsonb_build_object(
        'bytes', 1::bigint << (33 - position(B'1' IN (bytes - 1)::bit(32)))) END
$$;

-- Whether the traits only say how to run the job, so that no feature needs to hear of it.
CREATE OR REPLACE FUNCTION pgrondo._is_ordinary(traits jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(traits - '{max_attempts, backoff, timeout}'::text[] = '{}', true)
$$;

-- A transaction may hold a lock for one of these jobs, which would block its neighbours.
CREATE OR REPLACE FUNCTION pgrondo._needs_own_ticket(traits jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(traits ?| '{key, unique, alone}', false)
$$;

CREATE OR REPLACE FUNCTION pgrondo._has_expired(traits jsonb) RETURNS boolean LANGUAGE sql AS $$
    SELECT coalesce((traits ->> 'expires_at')::timestamptz <= clock_timestamp(), false)
$$;

CREATE OR REPLACE FUNCTION pgrondo._max_attempts(traits jsonb) RETURNS int
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(
        (traits #> '{step, last}')::int,
        coalesce((traits -> 'spent')::int, 0)
            + coalesce((traits -> 'step_attempts')::int, (traits -> 'max_attempts')::int, 20))
$$;
