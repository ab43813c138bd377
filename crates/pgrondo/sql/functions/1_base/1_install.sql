-- What the installation of these files needs.

-- An application's own migration may share our transaction and our schema. The routines and views
-- that it has written must not be taken for ours, so their row versions are noted before we write.
DO $$ BEGIN
    PERFORM set_config('pgrondo_migrate.earlier',
                       ARRAY(SELECT ctid FROM pg_proc WHERE age(xmin) <= 0)::text, true);
    PERFORM set_config('pgrondo_migrate.views',
                       ARRAY(SELECT ctid FROM pg_rewrite WHERE age(xmin) <= 0)::text, true);
END $$;

CREATE OR REPLACE FUNCTION pgrondo._namespace() RETURNS regnamespace LANGUAGE sql STABLE AS $$
    SELECT relnamespace::regnamespace FROM pg_class WHERE oid = 'pgrondo.ready'::regclass
$$;

-- Whether this migration wrote a row of pg_proc.
CREATE OR REPLACE FUNCTION pgrondo._is_just_written(writer xid, address tid) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT age(writer) <= 0 AND address <> ALL (current_setting('pgrondo_migrate.earlier')::tid[])
$$;

CREATE OR REPLACE FUNCTION pgrondo._dispatch(variable text, statements text, low int, high int)
RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF low = high THEN
        statements := replace(statements, '.job_N', '.job_' || low);
        RETURN replace(statements, '.attempt_N', '.attempt_' || low);
    END IF;
    RETURN format('IF %s <= %s THEN %s ELSE %s END IF;', variable, (low + high) / 2,
        pgrondo._dispatch(variable, statements, low, (low + high) / 2),
        pgrondo._dispatch(variable, statements, (low + high) / 2 + 1, high));
END $$;

-- A query on all segments would lock all segments, and EXECUTE would plan at every call. So this
-- installs a function with one static copy of a statement per segment. In its text,
--
--     IN SEGMENT variable: ... job_N ... attempt_N ... END IN SEGMENT;
--
-- becomes a tree of IFs on that variable.
CREATE OR REPLACE PROCEDURE pgrondo._define(definition text) LANGUAGE plpgsql AS $$
DECLARE
    part text[] := regexp_match(definition, 'IN SEGMENT ([a-z_.]+):(.*)END IN SEGMENT;');
BEGIN
    EXECUTE replace(definition, 'IN SEGMENT ' || part[1] || ':' || part[2] || 'END IN SEGMENT;',
        pgrondo._dispatch(part[1], part[2], 0, 16));
END $$;
