-- Schedules and subscriptions that follow the code.
--
-- An app owns what it declares, by source: its file or its code. Each worker's latest declaration
-- is remembered, so that one which is only repeated changes nothing, while a worker that starts or
-- is reloaded has its way. What a declaration lacks is marked as dropped. It is removed once no
-- live worker declares it, and only while one lives whose declaration came with the mark or later:
-- so stopping workers removes nothing. Nor does a declaration with a faulty item.
--
-- All of that happens under one lock, which nothing else takes.

CREATE OR REPLACE FUNCTION pgrondo._declared_key(what text, name text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT what || ':' || name
$$;

-- A worker may declare before its first beat, and then has the default lease period.
CREATE OR REPLACE FUNCTION pgrondo._live_declarations() RETURNS SETOF pgrondo.worker_declaration
LANGUAGE sql STABLE AS $$
    SELECT d.* FROM pgrondo.worker_declaration d LEFT JOIN pgrondo.worker w ON w.id = d.worker
    WHERE statement_timestamp() < CASE
        WHEN w.id IS NULL THEN d.declared_at + interval '30 seconds'
        ELSE pgrondo._reachable_since(w.beat_at) + w.lease END
$$;

-- Removes a bounded part of what has been dropped, and returns whether there may be more.
CREATE OR REPLACE FUNCTION pgrondo._remove_dropped() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    most_names CONSTANT int := 200;
    removed int;
BEGIN
    WITH live AS MATERIALIZED (
        SELECT app, source, declared_at, digest, names FROM pgrondo._live_declarations()
    ), declared AS (
        -- Gathered once: a worker's stored names would be read whole for each name that is tested.
        SELECT coalesce(jsonb_object_agg(key, true), '{}') AS names
        FROM (SELECT DISTINCT ON (app, source, digest) names FROM live
              ORDER BY app, source, digest, declared_at DESC) unlike, jsonb_object_keys(names) key
    ), unwanted AS MATERIALIZED (
        SELECT n.what, n.name FROM pgrondo.declared_name n
        WHERE n.dropped_at IS NOT NULL
          AND EXISTS (SELECT FROM live WHERE (app, source) = (n.app, n.source)
                                         AND declared_at >= n.dropped_at)
          AND NOT (SELECT names FROM declared) ? pgrondo._declared_key(n.what, n.name)
        LIMIT most_names
    )
    SELECT count(CASE what WHEN 'schedule' THEN pgrondo.remove_schedule(name)
                           ELSE pgrondo.unsubscribe(name) END)
    INTO removed FROM unwanted;
    RETURN removed = most_names;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._forget_declarations(of_worker uuid) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM pgrondo.worker_declaration WHERE worker = of_worker;
END $$;

-- Upkeep's part. A worker that was taken for dead may come back and repeat itself, so what it
-- declared is kept for a week.
CREATE OR REPLACE FUNCTION pgrondo._sweep_declarations() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    most_workers CONSTANT int := 1000;
BEGIN
    IF NOT pg_try_advisory_xact_lock('pgrondo.declared_name'::regclass::int, 0) THEN
        RETURN false;
    END IF;
    DELETE FROM pgrondo.worker_declaration WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM pgrondo.worker_declaration d
        WHERE declared_at < statement_timestamp() - interval '7 days'
          AND NOT EXISTS (SELECT FROM pgrondo.worker w WHERE w.id = d.worker)
        LIMIT most_workers FOR UPDATE SKIP LOCKED));
    RETURN pgrondo._remove_dropped();
END $$;

-- The schedules and then the subscriptions of a declaration.
CREATE OR REPLACE FUNCTION pgrondo._declared_items(declaration jsonb)
RETURNS TABLE (what text, item jsonb) LANGUAGE sql AS $$
    SELECT what, jsonb_array_elements(pgrondo._array(declaration -> (what || 's'), what || 's'))
    FROM unnest('{schedule, subscription}'::text[]) what
$$;

CREATE OR REPLACE FUNCTION pgrondo._save_item(what text, item jsonb, has_room boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    timing CONSTANT text[] := pgrondo._timing_options();
    name text;
    kind text;
    queue text;
BEGIN
    item := pgrondo._given(item, '{name, kind, queue, options}' || CASE what
        WHEN 'schedule' THEN '{spec, args}' || timing ELSE '{topic}' END, 'field');
    name := pgrondo._text(item -> 'name', 'name');
    kind := pgrondo._text(item -> 'kind', 'kind');
    queue := coalesce(pgrondo._text(item -> 'queue', 'queue'), 'default');
    IF what = 'subscription' THEN
        PERFORM pgrondo._subscribe(name, pgrondo._text(item -> 'topic', 'topic'), kind, queue,
                                   item -> 'options', has_room);
    ELSE
        PERFORM pgrondo.set_schedule(
            name, pgrondo._text(item -> 'spec', 'spec'), kind, item -> 'args', queue,
            pgrondo._with(item -> 'options',
                          item - '{name, kind, queue, options, spec, args}'::text[]));
    END IF;
END $$;

-- Saves one item as its app's. Returns what is wrong with it, and then leaves all as it was.
CREATE OR REPLACE FUNCTION pgrondo._try_declare(
    of_app text, of_source text, of_what text, item jsonb, has_room boolean
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    owner pgrondo.declared_name;
BEGIN
    SELECT * INTO owner FROM pgrondo.declared_name WHERE what = of_what AND name = item ->> 'name';
    IF owner.app <> of_app THEN
        RETURN format('it belongs to the app %s: give it another name, or remove that one',
                      to_jsonb(owner.app));
    END IF;
    PERFORM pgrondo._save_item(of_what, item, has_room);
    IF of_app IS NOT NULL AND (owner.source = of_source AND owner.dropped_at IS NULL) IS NOT TRUE
    THEN
        INSERT INTO pgrondo.declared_name (what, name, app, source)
        VALUES (of_what, item ->> 'name', of_app, of_source)
        ON CONFLICT (what, name) DO UPDATE SET source = excluded.source, dropped_at = NULL;
    END IF;
    RETURN NULL;
EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
    RETURN SQLERRM;
END $$;

-- Notes a worker's declaration, and marks what it lacks. Returns false if the worker has only
-- repeated itself.
CREATE OR REPLACE FUNCTION pgrondo._note_declaration(
    of_worker uuid, of_app text, of_source text, declaration jsonb
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    new_digest CONSTANT bytea := sha256(convert_to(declaration::text, 'UTF8'));
    new_names jsonb;
    at timestamptz;
BEGIN
    IF EXISTS (SELECT FROM pgrondo.worker_declaration
               WHERE (worker, app, source, digest) = (of_worker, of_app, of_source, new_digest))
    THEN
        RETURN false;
    END IF;
    PERFORM pgrondo._require_read_committed('declare'),
            pg_advisory_xact_lock('pgrondo.declared_name'::regclass::int, 0);
    at := clock_timestamp();
    SELECT coalesce(jsonb_object_agg(pgrondo._declared_key(what, item ->> 'name'), true), '{}')
    INTO new_names FROM pgrondo._declared_items(declaration) WHERE item ->> 'name' IS NOT NULL;
    INSERT INTO pgrondo.worker_declaration (worker, declared_at, app, source, digest, names)
    VALUES (of_worker, at, of_app, of_source, new_digest, new_names)
    ON CONFLICT (worker, app, source) DO UPDATE SET
        declared_at = excluded.declared_at, digest = excluded.digest, names = excluded.names;
    UPDATE pgrondo.declared_name SET dropped_at = at
    WHERE app = of_app AND source = of_source AND dropped_at IS NULL
      AND NOT new_names ? pgrondo._declared_key(what, name);
    RETURN true;
END $$;

-- A faulty item may be an old one under a new name, so its worker counts as declaring all of them.
CREATE OR REPLACE FUNCTION pgrondo._keep_all_names(of_worker uuid, of_app text, of_source text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pgrondo.worker_declaration SET names = names || (
        SELECT coalesce(jsonb_object_agg(pgrondo._declared_key(n.what, n.name), true), '{}')
        FROM pgrondo.declared_name n WHERE n.app = of_app AND n.source = of_source)
    WHERE (worker, app, source) = (of_worker, of_app, of_source);
END $$;

CREATE OR REPLACE FUNCTION pgrondo.declare(worker uuid, app text, source text, declaration jsonb)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    most_items CONSTANT int := 20000;
    has_room boolean;
    each record;
    subject text;
    problem text;
    problems text[] := '{}';
    warnings text[] := '{}';
BEGIN
    PERFORM pgrondo._check_choice(source, '{file, code}', 'source');
    declaration := pgrondo._given(declaration, '{schedules, subscriptions}', 'declaration');
    IF (SELECT count(*) FROM pgrondo._declared_items(declaration)) > most_items THEN
        PERFORM pgrondo._refuse(
            format('a declaration may have at most %s schedules and subscriptions', most_items));
    END IF;
    IF app IS NOT NULL THEN
        PERFORM pgrondo._check_name(app, 'app''s name');
        IF worker IS NULL THEN
            PERFORM pgrondo._refuse('an app''s declaration needs a worker');
        ELSIF NOT pgrondo._note_declaration(worker, app, source, declaration) THEN
            RETURN '{"problems": [], "warnings": []}';
        END IF;
    END IF;

    has_room := pgrondo._has_room_for(ARRAY(
        SELECT item ->> 'name' FROM pgrondo._declared_items(declaration)
        WHERE what = 'subscription'));
    FOR each IN SELECT * FROM pgrondo._declared_items(declaration) LOOP
        subject := format('the %s %s', each.what, pgrondo._shown(each.item -> 'name'));
        problem := pgrondo._try_declare(app, source, each.what, each.item, has_room);
        IF problem IS NOT NULL THEN
            problems := problems || format('%s was not saved: %s', subject, problem);
        ELSIF each.what = 'schedule' THEN
            warnings := warnings
                || ('in ' || subject || ', ' || pgrondo.cron_warning(each.item ->> 'spec'));
        END IF;
    END LOOP;
    IF app IS NOT NULL AND cardinality(problems) > 0 THEN
        PERFORM pgrondo._keep_all_names(worker, app, source);
    ELSIF app IS NOT NULL THEN
        PERFORM pgrondo._remove_dropped();
    END IF;
    RETURN jsonb_build_object('problems', problems, 'warnings', array_remove(warnings, NULL));
END $$;
