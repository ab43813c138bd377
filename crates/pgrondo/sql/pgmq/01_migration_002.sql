-- The storage of version 2.

CALL pgmq._migrate(2, $migration$
-- The role that called a function which runs as the owner. The check is made where the value is,
-- under the caller's own identity, so no role can produce another's name.
CREATE DOMAIN pgmq._caller AS name CHECK (VALUE = current_user);

-- These two are in the engine's schema, which a grant on all of pgmq's tables does not reach.
-- They are left over if pgmq's schema was dropped.
DROP TABLE IF EXISTS pgrondo.pgmq_rights, pgrondo.pgmq_dropped;
CREATE TABLE pgrondo.pgmq_rights (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    per_queue boolean NOT NULL
);
INSERT INTO pgrondo.pgmq_rights (per_queue) VALUES (false);

-- What the engine knew of a queue when pgmq dropped it.
CREATE TABLE pgrondo.pgmq_dropped (
    name text COLLATE "C" PRIMARY KEY,
    enqueued bigint NOT NULL,
    uses text[] NOT NULL
);

CREATE TYPE pgmq._read_mark AS (
    stamp xid8, first_id bigint, due float8, horizon xid8, lapses_at float8, is_mixed boolean
);
$migration$);
