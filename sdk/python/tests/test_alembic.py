import asyncio
import io

import pgrondo
import pgrondo.alembic
import psycopg
import pytest
import sqlalchemy.ext.asyncio
from alembic.migration import MigrationContext
from alembic.operations import Operations
from conftest import SCHEMA
from kit.database import scratch_database, shared_server_url
from pgrondo import _binary


def upgrade(connection=None, **how):
    with Operations.context(MigrationContext.configure(connection, **how)):
        pgrondo.alembic.migrate(SCHEMA)


@pytest.mark.parametrize("driver", ["psycopg2", "asyncpg"])
def test_one_call_installs_the_schema_in_the_migrations_transaction(driver):
    async def with_asyncpg(address):
        engine = sqlalchemy.ext.asyncio.create_async_engine(address, poolclass=sqlalchemy.NullPool)
        async with engine.begin() as connection:
            await connection.run_sync(upgrade)

    with scratch_database(shared_server_url()) as url:
        address = sqlalchemy.make_url(url).set(drivername=f"postgresql+{driver}")
        if driver == "asyncpg":
            asyncio.run(with_asyncpg(address))
        else:
            with sqlalchemy.create_engine(address, poolclass=sqlalchemy.NullPool).begin() as mine:
                upgrade(mine)
        with psycopg.connect(url) as conn:
            assert pgrondo.App(schema=SCHEMA).enqueue(conn, "greet") == 1
            bodies = conn.execute(
                "SELECT prosrc FROM pg_proc WHERE prosrc ~ '\\[:' AND oid > 16384"
            ).fetchall()
    script = _binary.migration_sql(SCHEMA)
    assert bodies and all(body in script for (body,) in bodies)


def test_offline_mode_prints_the_script_unchanged():
    output = io.StringIO()
    options = {"as_sql": True, "output_buffer": output, "literal_binds": True}
    upgrade(dialect_name="postgresql", dialect_opts={"paramstyle": "named"}, opts=options)
    assert _binary.migration_sql(SCHEMA).strip().rstrip(";") in output.getvalue()


def test_a_missing_program_or_a_bad_schema_is_named(monkeypatch):
    with pytest.raises(RuntimeError, match="cannot be the schema's name"):
        pgrondo.alembic.migrate("it's")
    monkeypatch.setenv("PGRONDO_BIN", "/nowhere/pgrondo")
    with pytest.raises(FileNotFoundError, match="PGRONDO_BIN is '/nowhere/pgrondo'"):
        pgrondo.alembic.migrate()
