-- An application's own migration may share our transaction and our schema. 90_access.sql must not take
-- the routines that it has written for ours, so their row versions are noted before we write any.
DO $$ BEGIN
    PERFORM set_config('pgrondo_migrate.earlier', ARRAY(SELECT ctid FROM pg_proc WHERE age(xmin) <= 0)::text, true);
END $$;
