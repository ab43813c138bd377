"""The child. What a run saw, in its journal, is the database that its job came from."""

import json
import os
import time
import uuid
from pathlib import Path

import pgrondo
import psycopg

app = pgrondo.App()
journal = os.open("citus.runs", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def note(event: str, n: int, ctx: pgrondo.Context, run: str) -> None:
    line = f"{event} {n} {ctx.id} {run} {time.time()} {json.dumps(ctx.database)}\n"
    os.write(journal, line.encode())


@app.task("work")
def work(ctx: pgrondo.Context, tenant: int, n: int) -> str:
    note("start", n, ctx, run := uuid.uuid4().hex)
    time.sleep(0.005)
    note("end", n, ctx, run)
    return run


@app.task("effect")
def effect(ctx: pgrondo.Context, tenant: int, n: int) -> None:
    """Writes on the job's node, which after a move is no longer the tenant's."""
    note("start", n, ctx, run := uuid.uuid4().hex)
    url = json.loads(Path("urls.json").read_text())[ctx.database]
    with psycopg.connect(url) as conn:
        conn.execute("INSERT INTO app.effect VALUES (%s, %s, %s)", [tenant, n, run])
        note("end", n, ctx, run)
        ctx.complete(conn, run)


if __name__ == "__main__":
    app.serve()
