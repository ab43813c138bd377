-- Installs or upgrades pgrondo in the schema "{schema}", to version {version}.
-- It is one statement, so it is all or nothing, and it is safe to run again.
DO $pgrondo_migrate$
DECLARE
  target constant text := '{schema}';
  callers_search_path constant text := pg_catalog.current_setting('search_path');
  callers_lock_timeout constant text := pg_catalog.current_setting('lock_timeout');
  installed int := 0;
BEGIN
SET LOCAL search_path = pg_catalog, pg_temp;

-- Migrations take turns. Nothing else wants this lock, so the wait for it holds nobody up.
PERFORM pg_advisory_xact_lock(hashtextextended('pgrondo migrate ' || target, 0));

-- Workers would queue behind any other lock that we wait for, so those waits are short.
SET LOCAL lock_timeout = '500ms';

-- CREATE SCHEMA IF NOT EXISTS would need a right on the database even when the schema is there.
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = target) THEN
  EXECUTE format('CREATE SCHEMA %I', target);
END IF;

IF EXISTS (SELECT FROM pg_tables WHERE schemaname = target AND tablename = 'version') THEN
  EXECUTE format('SELECT coalesce(max(version), 0) FROM %I.version', target) INTO installed;
END IF;

IF installed > {version} THEN
  RAISE NOTICE 'the schema is at version %, which is newer than this script: nothing was changed', installed;
ELSE

{steps}

END IF;

-- The caller's transaction may go on to migrations of its own.
PERFORM set_config('lock_timeout', callers_lock_timeout, true);
PERFORM set_config('search_path', callers_search_path, true);
END
$pgrondo_migrate$;
