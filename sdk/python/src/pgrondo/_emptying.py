"""Empties an installation between two tests, in a small part of the time that a new one takes."""

from typing import Any

# A new installation has rows in these, and no job leaves anything there.
KEPT = ["segment", "setting", "upkeep", "upkeep_round", "version"]

# A schema on the search path may hold the application's tables too, and is left alone.
_DELETES = """
SELECT array_agg('DELETE FROM ' || quote_ident(schemaname) || '.' || quote_ident(tablename))
FROM pg_tables
WHERE schemaname = %s AND schemaname <> ALL (current_schemas(false)) AND tablename <> ALL (%s)
"""


def empty(cursor: Any, schema: str) -> None:
    cursor.execute(_DELETES, (schema, KEPT))
    for delete in cursor.fetchone()[0] or ():
        cursor.execute(delete)
