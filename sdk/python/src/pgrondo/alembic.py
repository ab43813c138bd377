"""Installs or upgrades the queue's schema from an Alembic migration."""

import os

from alembic import op
from sqlalchemy import text

from . import _binary

__all__ = ["migrate"]


def migrate(schema: str | None = None, *, pgmq: bool = False) -> None:
    """Call it in `upgrade()`, and again in a new revision after each upgrade of pgrondo.

    It joins the migration's transaction, and is safe to repeat. `schema` defaults as an app's does.
    """
    schema = schema or os.environ.get("PGRONDO_SCHEMA") or "pgrondo"
    # SQLAlchemy would take the `:room` of `ids[:room]` for a parameter.
    op.execute(text(_binary.migration_sql(schema, pgmq=pgmq).replace(":", "\\:")))
