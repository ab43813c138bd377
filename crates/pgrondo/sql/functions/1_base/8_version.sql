-- Lets a client that runs inside someone else's transaction check the schema's version in the very
-- statement that does its work.
CREATE OR REPLACE FUNCTION pgrondo.check_version(client_version int)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    installed int;
    oldest_served int;
BEGIN
    SELECT v.version, v.oldest_client INTO installed, oldest_served
    FROM pgrondo.version v ORDER BY v.version DESC LIMIT 1;
    IF installed < client_version THEN
        RAISE EXCEPTION 'the schema is at version %, but version % is needed',
            installed, client_version
            USING ERRCODE = 'RN001', HINT = 'run `pgrondo migrate`';
    ELSIF oldest_served > client_version THEN
        RAISE EXCEPTION 'the schema is at version %, which is too new for a client of version %',
            installed, client_version
            USING ERRCODE = 'RN002', HINT = 'upgrade pgrondo in this program';
    END IF;
    RETURN true;
END $$;
