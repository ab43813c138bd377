-- Sets of jobs. (block, mask) stands for the jobs block * 64 + i, for each bit i of mask.
--
-- PostgreSQL inlines the functions that are written in SQL, so their names cost nothing.

CREATE OR REPLACE FUNCTION pgrondo._block_of(id bigint) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT id >> 6
$$;

CREATE OR REPLACE FUNCTION pgrondo._block_start(block bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT block * 64
$$;

CREATE OR REPLACE FUNCTION pgrondo._block_end(block bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT block * 64 + 63
$$;

-- The mask of this job alone.
CREATE OR REPLACE FUNCTION pgrondo._bit(id bigint) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT 1::bigint << (id & 63)::int
$$;

-- The mask of the jobs from low to high, which are of one block.
CREATE OR REPLACE FUNCTION pgrondo._bits_between(low bigint, high bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT (-1::bigint << (low & 63)::int) & ~(-2::bigint << (high & 63)::int)
$$;

-- Whether a mask of this job's block holds it.
CREATE OR REPLACE FUNCTION pgrondo._has(mask bigint, id bigint) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT mask & pgrondo._bit(id) <> 0
$$;

CREATE OR REPLACE FUNCTION pgrondo._overlap(a bigint, b bigint) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT a & b <> 0
$$;

CREATE OR REPLACE FUNCTION pgrondo._minus(mask bigint, unwanted bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT mask & ~unwanted
$$;

CREATE OR REPLACE FUNCTION pgrondo._count(mask bigint) RETURNS int LANGUAGE sql IMMUTABLE AS $$
    SELECT bit_count(mask::bit(64))::int
$$;

-- It counts the zeros below the lowest bit. Subtracting from the top bit alone would overflow.
CREATE OR REPLACE FUNCTION pgrondo._first_id(block bigint, mask bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT block * 64 + CASE WHEN mask = 1::bigint << 63 THEN 63
                             ELSE bit_count((~mask & (mask - 1))::bit(64)) END
$$;

CREATE OR REPLACE FUNCTION pgrondo._last_id(block bigint, mask bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT block * 64 + 64 - position(B'1' IN mask::bit(64))
$$;

CREATE OR REPLACE FUNCTION pgrondo._ids(block bigint, mask bigint) RETURNS TABLE (id bigint)
LANGUAGE sql IMMUTABLE AS $$
    SELECT i FROM generate_series(pgrondo._first_id(block, mask), pgrondo._last_id(block, mask)) i
    WHERE pgrondo._has(mask, i)
$$;

CREATE OR REPLACE FUNCTION pgrondo._id_array(block bigint, mask bigint) RETURNS bigint[]
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF pgrondo._count(mask) = 1 THEN
        RETURN ARRAY[pgrondo._first_id(block, mask)];
    END IF;
    RETURN ARRAY(SELECT id FROM pgrondo._ids(block, mask));
END $$;

CREATE OR REPLACE FUNCTION pgrondo._masks(ids bigint[]) RETURNS TABLE (block bigint, mask bigint)
LANGUAGE sql IMMUTABLE AS $$
    SELECT pgrondo._block_of(id), bit_or(pgrondo._bit(id)) FROM unnest(ids) id GROUP BY 1 ORDER BY 1
$$;

-- The masks of these ids, by block, for a loop to look up.
CREATE OR REPLACE FUNCTION pgrondo._mask_index(ids bigint[]) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN (SELECT jsonb_object_agg(block, mask) FROM pgrondo._masks(ids));
END $$;

CREATE OR REPLACE FUNCTION pgrondo._without(ids bigint[], unwanted bigint[]) RETURNS bigint[]
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    id bigint;
BEGIN
    IF unwanted IS NOT NULL AND cardinality(ids) > 0 THEN
        FOREACH id IN ARRAY unwanted LOOP
            ids := array_remove(ids, id);
        END LOOP;
    END IF;
    RETURN ids;
END $$;
