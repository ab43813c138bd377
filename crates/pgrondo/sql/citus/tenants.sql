-- The enqueue that runs on a tenant's node. The coordinator runs this, and Citus copies the
-- functions to every node, later ones too. {type} is the type of the distribution column.
--
-- They run as their caller. Citus reaches a node as the current user, and refuses a transaction
-- that touches one tenant under two users. They end in enqueue_jobs, which needs the usual grant.

-- For a table whose tenants are of another type than before.
DO $$
DECLARE
    old regprocedure;
BEGIN
    FOR old IN
        SELECT oid FROM pg_proc
        WHERE pronamespace = pgrondo._namespace() AND proargnames[1] = 'tenant'
          AND proname IN ('citus_database', 'citus_enqueue', '_citus_enqueue_here')
          AND proargtypes[0] <> current_setting('pgrondo_citus.type')::regtype
    LOOP
        EXECUTE format('DROP FUNCTION %s', old);
    END LOOP;
END $$;

-- The name under which workers know the node that holds a tenant now.
CREATE OR REPLACE FUNCTION pgrondo.citus_database(tenant {type}) RETURNS text
LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    -- Any table of the colocation group will do, so renaming or dropping one breaks nothing.
    colocated CONSTANT regclass := (
        SELECT min(t.logicalrelid::oid)
        FROM pg_catalog.pg_dist_object f JOIN pg_catalog.pg_dist_partition t USING (colocationid)
        WHERE f.classid = 'pg_catalog.pg_proc'::regclass
          AND f.objid = 'pgrondo._citus_enqueue_here'::regproc);
    -- get_shard_id_for_distribution_column would need the right to read that table.
    hash CONSTANT int := worker_hash(tenant);
BEGIN
    IF colocated IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'no table is colocated with the tenants'' enqueue any more',
            HINT = 'Run `pgrondo citus install` again.';
    END IF;
    RETURN (SELECT CASE groupid WHEN 0 THEN 'coordinator' ELSE 'node' || groupid END
            FROM pg_catalog.pg_dist_shard JOIN pg_catalog.pg_dist_placement USING (shardid)
            WHERE logicalrelid = colocated
              AND hash BETWEEN shardminvalue::int AND shardmaxvalue::int LIMIT 1);
END $$;

-- Citus delegates this call to the tenant's node. A duplicate's id comes negated.
CREATE OR REPLACE FUNCTION pgrondo._citus_enqueue_here(tenant {type}, jobs jsonb) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    here CONSTANT text := (SELECT CASE groupid WHEN 0 THEN 'coordinator' ELSE 'node' || groupid END
                           FROM pg_catalog.pg_dist_local_group);
BEGIN
    -- Where Citus cannot delegate a call, it runs it on the spot without a word. One that it did
    -- delegate is not checked, since the shard may have moved while the call was on its way.
    IF NOT starts_with(current_setting('application_name'), 'citus_internal') THEN
        IF pgrondo.citus_database(tenant) <> here THEN
            RAISE feature_not_supported USING
                MESSAGE = format('Citus did not pass the enqueue from %s to the tenant''s %s',
                                 here, pgrondo.citus_database(tenant)),
                HINT = 'Its shards must not be replicated, and that node must have the metadata. '
                       'With client_min_messages = debug1, Citus gives its reason.';
        END IF;
    END IF;
    IF to_regproc('pgrondo.enqueue_jobs') IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('pgrondo is not installed on %s, which holds this tenant', here),
            HINT = 'Run `pgrondo citus install` again.';
    END IF;
    RETURN ARRAY(SELECT CASE WHEN duplicate THEN -id ELSE id END FROM pgrondo.enqueue_jobs(jobs));
END $$;

SELECT create_distributed_function(
    'pgrondo._citus_enqueue_here'::regproc::oid, 'tenant',
    colocate_with => current_setting('pgrondo_citus.table'), force_delegation => true);

-- Like enqueue_jobs, with the option `tenant`. A job that has none stays where it is enqueued.
--
-- Citus delegates only a statement that is the bare call, with constants. This makes that
-- statement, so that the caller's may have any shape.
CREATE OR REPLACE FUNCTION pgrondo.citus_enqueue_jobs(jobs jsonb)
RETURNS TABLE (id bigint, duplicate boolean) LANGUAGE plpgsql AS $$
DECLARE
    part record;
    tenant {type};
    added bigint[];
    ids bigint[] := '{}';
    places bigint[] := '{}';
BEGIN
    IF jsonb_typeof(jobs) IS DISTINCT FROM 'array' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'jobs must be a JSON array';
    END IF;
    FOR part IN
        SELECT nullif(job #> '{options, tenant}', 'null') AS tenant,
               array_agg(place ORDER BY place) AS places,
               jsonb_agg(CASE WHEN job #> '{options, tenant}' IS NULL THEN job
                              ELSE job #- '{options, tenant}' END ORDER BY place) AS jobs
        FROM jsonb_array_elements(jobs) WITH ORDINALITY given (job, place)
        GROUP BY 1 ORDER BY min(place)
    LOOP
        IF part.tenant IS NULL THEN
            added := ARRAY(SELECT CASE WHEN e.duplicate THEN -e.id ELSE e.id END
                           FROM pgrondo.enqueue_jobs(part.jobs) e);
        ELSIF jsonb_typeof(part.tenant) IN ('number', 'string') THEN
            tenant := part.tenant #>> '{}';
            EXECUTE 'SELECT * FROM pgrondo._citus_enqueue_here($1, $2)'
            INTO added USING tenant, part.jobs;
        ELSE
            RAISE invalid_parameter_value USING MESSAGE = format(
                'tenant must be a number or a string, not a JSON %s', jsonb_typeof(part.tenant));
        END IF;
        ids := ids || added;
        places := places || part.places;
    END LOOP;
    RETURN QUERY SELECT abs(a.id), a.id < 0 FROM unnest(ids, places) a (id, place) ORDER BY place;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.citus_enqueue(
    tenant {type}, kind text, args jsonb DEFAULT '{}', queue text DEFAULT 'default',
    options jsonb DEFAULT '{}'
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    added bigint[];
BEGIN
    IF tenant IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the tenant must not be null';
    END IF;
    EXECUTE 'SELECT * FROM pgrondo._citus_enqueue_here($1, $2)' INTO added
    USING tenant, jsonb_build_array(jsonb_build_object(
        'kind', kind, 'args', coalesce(args, '{}'), 'queue', queue, 'options', options));
    RETURN abs(added[1]);
END $$;
