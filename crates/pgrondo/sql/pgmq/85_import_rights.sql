-- An import gives each role the rights that it had in pgmq, and no others.

CREATE OR REPLACE FUNCTION pgmq._role(grantee oid) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
$$;

-- Takes away what default privileges gave to a new object, which may be more than the old one had.
CREATE OR REPLACE PROCEDURE pgmq._revoke_all(object text, acl aclitem[]) LANGUAGE plpgsql AS $$
DECLARE
    role text;
BEGIN
    FOR role IN
        SELECT DISTINCT pgmq._role(grantee) FROM aclexplode(acl) WHERE grantee <> grantor
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s', object, role);
    END LOOP;
END $$;

-- Repeats those grants of an old object that are among rights, in a statement that has a place for
-- the right and one for the role. The old owner may pass them on, as it could.
CREATE OR REPLACE PROCEDURE pgmq._grant_as(statement text, acl aclitem[], owner oid, rights text[])
LANGUAGE plpgsql AS $$
DECLARE
    given record;
BEGIN
    FOR given IN
        SELECT * FROM aclexplode(acl)
        WHERE privilege_type = ANY (rights) AND grantee <> quote_ident(current_user)::regrole
    LOOP
        EXECUTE format(statement, given.privilege_type, pgmq._role(given.grantee))
            || CASE WHEN given.is_grantable OR given.grantee = owner THEN ' WITH GRANT OPTION'
                    ELSE '' END;
    END LOOP;
END $$;

-- Text that format leaves as it is.
CREATE OR REPLACE FUNCTION pgmq._verbatim(name text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT replace(name, '%', '%%')
$$;

CREATE OR REPLACE PROCEDURE pgmq._import_table_rights(old_schema regnamespace)
LANGUAGE plpgsql AS $$
DECLARE
    t record;
    c record;
BEGIN
    FOR t IN
        SELECT new.oid, format('pgmq.%I', new.relname) AS name, new.relacl AS default_acl,
               old.oid AS old_oid, old.relowner,
               coalesce(old.relacl, acldefault('r', old.relowner)) AS acl
        FROM pg_class new
        LEFT JOIN pg_class old ON old.relnamespace = old_schema AND old.relname = new.relname
        WHERE new.relnamespace = 'pgmq'::regnamespace AND new.relkind IN ('r', 'v')
    LOOP
        CALL pgmq._revoke_all(t.name, t.default_acl);
        CALL pgmq._grant_as('GRANT %s ON ' || pgmq._verbatim(t.name) || ' TO %s', t.acl, t.relowner,
                            pgmq._table_rights());
        FOR c IN
            SELECT attname, attacl FROM pg_attribute
            WHERE attrelid = t.old_oid AND attacl IS NOT NULL AND attnum > 0
              AND attname IN (SELECT attname FROM pg_attribute WHERE attrelid = t.oid)
        LOOP
            CALL pgmq._grant_as(
                format('GRANT %%s (%I) ON %s TO %%s', c.attname, pgmq._verbatim(t.name)),
                c.attacl, t.relowner, pgmq._table_rights());
        END LOOP;
    END LOOP;
END $$;

-- A function that the old version had with other arguments is open to those who could call every
-- function of that name.
CREATE OR REPLACE PROCEDURE pgmq._import_function_rights(old_schema regnamespace)
LANGUAGE plpgsql AS $$
DECLARE
    f record;
BEGIN
    FOR f IN
        SELECT 'FUNCTION ' || new.oid::regprocedure AS name, new.proacl AS default_acl, ARRAY(
            WITH namesakes AS (
                SELECT rank() OVER (ORDER BY proargtypes <> new.proargtypes) AS place,
                       coalesce(proacl, acldefault('f', proowner)) AS acl
                FROM pg_proc WHERE pronamespace = old_schema AND proname = new.proname)
            SELECT item FROM namesakes, unnest(acl) item WHERE place = 1 AND NOT EXISTS (
                SELECT FROM namesakes other WHERE other.place = 1 AND NOT other.acl @> item)) AS acl
        FROM pg_proc new
        WHERE new.pronamespace = 'pgmq'::regnamespace AND NOT starts_with(new.proname, '_')
    LOOP
        CALL pgmq._revoke_all(f.name, f.default_acl);
        CONTINUE WHEN cardinality(f.acl) = 0;
        CALL pgmq._grant_as('GRANT %s ON ' || f.name || ' TO %s', f.acl, NULL, '{EXECUTE}');
    END LOOP;
END $$;

-- CREATE on the schema is left behind: a role that had it could put an overload where the owner's
-- functions would call it. INSERT on meta, which pgmq also needs, is the right to create queues.
CREATE OR REPLACE PROCEDURE pgmq._import_rights(old_schema regnamespace) LANGUAGE plpgsql AS $$
DECLARE
    s record;
BEGIN
    PERFORM pgrondo.set_pgmq_rights('queue');
    SELECT new.nspacl AS default_acl, coalesce(old.nspacl, acldefault('n', old.nspowner)) AS acl,
           old.nspowner,
           (SELECT defaclacl FROM pg_default_acl
            WHERE defaclnamespace = old_schema AND defaclobjtype = 'r'
              AND defaclrole = quote_ident(current_user)::regrole) AS acl_of_new_tables
    INTO s FROM pg_namespace new, pg_namespace old
    WHERE new.nspname = 'pgmq' AND old.oid = old_schema;
    CALL pgmq._revoke_all('SCHEMA pgmq', s.default_acl);
    CALL pgmq._grant_as('GRANT %s ON SCHEMA pgmq TO %s', s.acl, s.nspowner, '{USAGE}');
    CALL pgmq._grant_as('ALTER DEFAULT PRIVILEGES IN SCHEMA pgmq GRANT %s ON TABLES TO %s',
                        s.acl_of_new_tables, NULL, pgmq._table_rights());
    CALL pgmq._import_table_rights(old_schema);
    CALL pgmq._import_function_rights(old_schema);
END $$;
