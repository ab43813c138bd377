"""pgmq itself, from its Python package, as the oracle; and ours beside it."""

from importlib.resources import files

from conftest import SQL


def install_original(session):
    session.run((files("pgmq") / "sql/pgmq.sql").read_text())


def install_ours(session):
    with session.conn.transaction():
        session.run("SET LOCAL search_path = pg_catalog, pg_temp")
        for path in sorted(SQL.glob("pgmq/*.sql")):
            session.run(path.read_text())
