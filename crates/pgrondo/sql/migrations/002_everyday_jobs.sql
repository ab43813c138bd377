-- An open transaction keeps running the functions of version 1, which build rows by position. So this
-- adds no field to a type or a table of that version.

INSERT INTO pgrondo.version (version, oldest_client) VALUES (2, 1);

-- Functions of this schema that workers call on time, as they fire schedules, for an interface that is
-- built on the engine. Each returns the seconds until it is due again, or null.
CREATE TABLE pgrondo.timed_routine (name text PRIMARY KEY);
